// A NumPy array as the kernels see it: any strides, any alignment, either byte order.
#pragma once

#include <cstdint>
#include <cstring>

namespace tfnb::summary {

// In the order of `_TYPES` in tfnb/stats/compiled.py. A float holds every value of the types up to
// kFloat32; the others are read as double.
enum Type : int64_t {
  kBool,
  kInt8,
  kUint8,
  kInt16,
  kUint16,
  kFloat16,
  kBfloat16,
  kFloat32,
  kInt32,
  kUint32,
  kInt64,
  kUint64,
  kFloat64,
};

struct Tensor {
  const char* data;
  int64_t size;
  Type type;
  int64_t swapped;  // The byte order is not the processor's.
  int64_t rank;     // Zero if the elements lie side by side in row-major order, whatever the true rank.
  const int64_t* shape;
  const int64_t* strides;  // In bytes.
};

constexpr int ItemBytes(Type type) {
  return type <= kUint8 ? 1 : type <= kBfloat16 ? 2 : type <= kUint32 ? 4 : 8;
}

// Puts `count` elements from row-major position `begin` on side by side, in the processor's byte order.
void Gather(const Tensor& tensor, int64_t begin, int count, char* out);

// Reads from an address of any alignment.
template <class T>
[[gnu::always_inline]] inline T Load(const char* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

}  // namespace tfnb::summary
