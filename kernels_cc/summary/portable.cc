// The loops in 16-byte vectors, which the compiler maps to SSE2, NEON or whatever the processor has.
#include "summary/loops.h"

namespace tfnb::summary {
namespace {

constexpr int kBytes = 16;

#include "summary/vectors.inc"

TFNB_INLINE Pair Widen(Floats x) { return {Doubles{x[0], x[1]}, Doubles{x[2], x[3]}}; }

TFNB_INLINE Pair WidenFrom(const char* items) { return Widen(Load<Floats>(items)); }

TFNB_INLINE Floats Narrow(Pair x) {
  return Floats{float(x.first[0]), float(x.first[1]), float(x.second[0]), float(x.second[1])};
}

TFNB_INLINE Ints Truncate(Pair x) {
  return Ints{int(x.first[0]), int(x.first[1]), int(x.second[0]), int(x.second[1])};
}

TFNB_INLINE Ints HighWords(Pair x) {
  constexpr int kHigh = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__;
  const Ints first = Ints(x.first), second = Ints(x.second);
  return Ints{first[kHigh], first[kHigh + 2], second[kHigh], second[kHigh + 2]};
}

TFNB_INLINE Floats FromHalves(const char* items) {
  using Halves [[gnu::vector_size(8)]] = uint16_t;
  const Bits half = __builtin_convertvector(Load<Halves>(items), Bits), magnitude = half & 0x7fff;
  const Bits denormal = Bits(__builtin_convertvector(Ints(magnitude), Floats) * 0x1p-24f);
  const Bits normal = (magnitude << 13) + ((127 - 15) << 23), special = normal | 0x7f800000;
  return Floats((magnitude < 0x400 ? denormal : magnitude < 0x7c00 ? normal : special) | (half >> 15 << 31));
}

template <class V>
TFNB_INLINE V MulAdd(V a, V b, V c) {
  return a * b + c;
}

TFNB_INLINE bool AnyLacks(Ints x, Ints bits) {
  const Longs lacks = Longs((x & bits) == 0);
  return lacks[0] | lacks[1];
}

#include "summary/loops.inc"

}  // namespace

const Loops kPortable = {kLoopsOf<float>, kLoopsOf<double>, FindShift};

}  // namespace tfnb::summary
