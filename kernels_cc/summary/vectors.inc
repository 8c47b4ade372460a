// Vector types of `kBytes` bytes, in the notation that GCC and Clang share, and helpers on them.
// A comparison gives a lane of all ones or all zeros, and `mask ? a : b` chooses lane by lane.

using Floats [[gnu::vector_size(kBytes)]] = float;
using Doubles [[gnu::vector_size(kBytes)]] = double;
using Ints [[gnu::vector_size(kBytes)]] = int32_t;
using Bits [[gnu::vector_size(kBytes)]] = uint32_t;
using Longs [[gnu::vector_size(kBytes)]] = int64_t;

// As many doubles as `Floats` has lanes.
struct Pair {
  Doubles first, second;
};

constexpr int kLanes = kBytes / sizeof(float);

template <class F>
struct VectorsOf;

template <>
struct VectorsOf<float> {
  using Values = Floats;
  using Integers = Ints;
  using Batch = Floats;
};

template <>
struct VectorsOf<double> {
  using Values = Doubles;
  using Integers = Longs;
  using Batch = Pair;
};

// Helpers are always inlined: in these loops a call would spill every register.
#define TFNB_INLINE [[gnu::always_inline]] inline

// Also asks for the memory a few kilobytes on, as the processor's own prefetching stops at each page.
template <class V>
TFNB_INLINE V Stream(const char* address) {
  constexpr uintptr_t kAhead = 3072;
  for (unsigned line = 0; line < sizeof(V); line += 64) {
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(address) + kAhead + line));
  }
  V vector;
  std::memcpy(&vector, address, sizeof vector);
  return vector;
}

// If `a` is NaN these give `b`.
template <class V>
TFNB_INLINE V Min(V a, V b) {
  return a < b ? a : b;
}

template <class V>
TFNB_INLINE V Max(V a, V b) {
  return a > b ? a : b;
}

// Not inlined: picking out lanes makes GCC keep the vector in memory, all through the loop that fills it.
template <class V>
[[gnu::noinline]] auto Sum(V vector) {
  auto sum = vector[0];
  for (unsigned lane = 1; lane < sizeof vector / sizeof sum; ++lane) sum += vector[lane];
  return sum;
}

TFNB_INLINE Floats Abs(Floats x) { return Floats(Ints(x) & INT32_MAX); }
TFNB_INLINE Doubles Abs(Doubles x) { return Doubles(Longs(x) & INT64_MAX); }

// Adds one where the mask is set. AVX-512 has masked addition; elsewhere a set lane is -1.
template <class V>
TFNB_INLINE void Count(V& counts, V mask) {
  if constexpr (kBytes == 64) {
    counts = mask ? counts + 1 : counts;
  } else {
    counts -= mask;
  }
}

TFNB_INLINE Ints LaneNumbers() {
  Ints numbers{};
  for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}
