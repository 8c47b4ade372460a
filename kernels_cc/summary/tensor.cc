#include "summary/tensor.h"

#include <algorithm>

namespace tfnb::summary {
namespace {

constexpr int kMostAxes = 64;  // NumPy's limit.

uint8_t Swapped(uint8_t item) { return item; }
uint16_t Swapped(uint16_t item) { return __builtin_bswap16(item); }
uint32_t Swapped(uint32_t item) { return __builtin_bswap32(item); }
uint64_t Swapped(uint64_t item) { return __builtin_bswap64(item); }

template <class T>
void CopyRun(const char* from, int64_t stride, int64_t count, bool swapped, char* out) {
  for (int64_t i = 0; i < count; ++i) {
    const T item = Load<T>(from + i * stride), native = swapped ? Swapped(item) : item;
    std::memcpy(out + i * sizeof(T), &native, sizeof(T));
  }
}

template <class T>
void GatherAs(const Tensor& tensor, int64_t begin, int64_t count, char* out) {
  if (tensor.rank == 0) {
    return CopyRun<T>(tensor.data + begin * sizeof(T), sizeof(T), count, tensor.swapped, out);
  }
  const int64_t *shape = tensor.shape, *strides = tensor.strides, last = tensor.rank - 1;
  int64_t index[kMostAxes], offset = 0;
  for (int64_t axis = last; axis >= 0; begin /= shape[axis--]) {
    index[axis] = begin % shape[axis];
    offset += index[axis] * strides[axis];
  }
  while (count > 0) {
    const int64_t run = std::min(count, shape[last] - index[last]);
    CopyRun<T>(tensor.data + offset, strides[last], run, tensor.swapped, out);
    out += run * sizeof(T);
    count -= run;
    index[last] += run;
    offset += run * strides[last];
    for (int64_t axis = last; axis > 0 && index[axis] == shape[axis]; --axis) {
      offset += strides[axis - 1] - shape[axis] * strides[axis];
      index[axis] = 0;
      ++index[axis - 1];
    }
  }
}

}  // namespace

void Gather(const Tensor& tensor, int64_t begin, int count, char* out) {
  switch (ItemBytes(tensor.type)) {
    case 1:
      return GatherAs<uint8_t>(tensor, begin, count, out);
    case 2:
      return GatherAs<uint16_t>(tensor, begin, count, out);
    case 4:
      return GatherAs<uint32_t>(tensor, begin, count, out);
    default:
      return GatherAs<uint64_t>(tensor, begin, count, out);
  }
}

}  // namespace tfnb::summary
