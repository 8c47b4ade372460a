// The hash of a PrintIdentity line: MurmurHash64A of each value's text, combined in order.
//
// The text of a float below 10^7 fits two words. It is built and hashed in registers with no branch, so the
// compiler vectorises a block of them. The few other values are written out and hashed one by one.

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "text/decimal.h"
#include "text/text.h"
#include "text/values.h"

namespace tfnb::text {
namespace {

// MurmurHash64A, with the seed that libstdc++ gives it in std::hash<std::string>.
class Murmur {
 public:
  TFNB_INLINE explicit Murmur(uint64_t length) : state_(0xc70f6907 ^ length * kMultiplier) {}

  TFNB_INLINE void add_word(uint64_t word) {
    state_ = (state_ ^ shift_mix(word * kMultiplier) * kMultiplier) * kMultiplier;
  }

  // `tail` is the last length % 8 bytes. Text holds no NUL, so zero means that there are none.
  TFNB_INLINE uint64_t finish(uint64_t tail) const {
    const uint64_t has_tail = -static_cast<uint64_t>(tail != 0);
    const uint64_t state = ((state_ ^ tail) * kMultiplier & has_tail) | (state_ & ~has_tail);
    return shift_mix(shift_mix(state) * kMultiplier);
  }

 private:
  static constexpr uint64_t kMultiplier = 0xc6a4a7935bd1e995;
  static TFNB_INLINE uint64_t shift_mix(uint64_t word) { return word ^ word >> 47; }
  uint64_t state_;
};

TFNB_INLINE uint64_t combine(uint64_t hash, uint64_t next) {
  return hash ^ (next + 0x9e3779b9 + (hash << 6) + (hash >> 2));
}

template <typename Wide>
uint64_t hash_any(Wide value) {
  char text[2 * kLongestFixed + 3 + kSlack];
  char* end = write<write_fixed>(value, text);
  std::memset(end, 0, 8);
  const size_t length = end - text;
  Murmur murmur(length);
  for (size_t i = 0; i < length / 8; ++i) murmur.add_word(load<uint64_t>(text, i));
  return murmur.finish(load<uint64_t>(text, length / 8));
}

// Stands for a value that `hash_short` leaves to `hash_any`. A true hash of 0 is merely worked out twice.
constexpr uint64_t kDeclined = 0;

// With `kExact`, the value has so few bits that a million times its fraction is not rounded.
template <bool kExact>
TFNB_INLINE uint64_t hash_short(double value) {
  const uint64_t negative = bit_cast<uint64_t>(value) >> 63;
  const int64_t bits = bit_cast<int64_t>(std::fabs(value));
  int64_t accepted = -static_cast<int64_t>(bits < bit_cast<int64_t>(9'999'999.0));
  const auto magnitude = bit_cast<double>(bits & accepted);

  int32_t whole = static_cast<int32_t>(magnitude);
  const double product = (magnitude - whole) * 1e6, rounded = nearest(product);
  if (!kExact)
    accepted &=
        -static_cast<int64_t>(bit_cast<int64_t>(std::fabs(product - rounded)) < bit_cast<int64_t>(0.5));
  const auto millionths = static_cast<int32_t>(rounded);
  whole += millionths == 1'000'000;

  // Fifteen characters, "0ddddddd" and ".dddddd", less the leading zeros. One of those becomes the sign.
  const uint64_t left = eight_digits(whole), right = (eight_digits(millionths) >> 16) << 8 | '.';
  const uint32_t zeros = 1 + (whole < 10) + (whole < 100) + (whole < 1000) + (whole < 10'000) +
                         (whole < 100'000) + (whole < 1'000'000);
  const uint64_t dropped = zeros - negative, shift = 8 * dropped;
  Murmur murmur(15 - dropped);
  murmur.add_word((left >> shift | right << 1 << (63 - shift)) - ('0' - '-') * negative);
  return murmur.finish(right >> shift) & accepted;
}

constexpr size_t kBlock = 256;

template <typename T>
TFNB_INLINE uint64_t hash_floats(const void* data, size_t count) {
  uint64_t hash = 0, hashes[kBlock];
  for (size_t start = 0; start < count; start += kBlock) {
    const size_t size = std::min(kBlock, count - start);
    for (size_t i = 0; i < size; ++i) {
      hashes[i] = hash_short<!std::is_same_v<T, double>>(load<T>(data, start + i));
    }
    for (size_t i = 0; i < size; ++i) {
      hash = combine(hash, hashes[i] != kDeclined ? hashes[i] : hash_any(load<T>(data, start + i)));
    }
  }
  return hash;
}

enum Path { kPortable, kAvx2, kAvx512 };

#ifdef __x86_64__
template <typename T>
__attribute__((target("avx2"))) uint64_t hash_floats_avx2(const void* data, size_t count) {
  return hash_floats<T>(data, count);
}

template <typename T>
__attribute__((target("avx512f,avx512dq,avx512bw,avx512vl"))) uint64_t hash_floats_avx512(const void* data,
                                                                                          size_t count) {
  return hash_floats<T>(data, count);
}
#endif

template <typename T>
uint64_t hash_all(const void* data, size_t count, [[maybe_unused]] int path) {
  if constexpr (std::is_same_v<decltype(widen(T{})), double>) {
#ifdef __x86_64__
    if (path == kAvx512) return hash_floats_avx512<T>(data, count);
    if (path == kAvx2) return hash_floats_avx2<T>(data, count);
#endif
    return hash_floats<T>(data, count);
  } else {
    uint64_t hash = 0;
    for (size_t i = 0; i < count; ++i) hash = combine(hash, hash_any(load<T>(data, i)));
    return hash;
  }
}

}  // namespace
}  // namespace tfnb::text

using namespace tfnb::text;

int tfnb_hash_widest_path() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl")) {
    return kAvx512;
  }
  if (__builtin_cpu_supports("avx2")) return kAvx2;
#endif
  return kPortable;
}

uint64_t tfnb_hash(int type, const void* data, size_t count, int path) {
  return visit(type, [=](auto element) { return hash_all<decltype(element)>(data, count, path); });
}
