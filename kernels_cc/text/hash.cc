// The hash of a PrintIdentity line: MurmurHash64A of each value's text, combined in order.
//
// The text of a number of everyday size fits two words. It is built and hashed in registers with no branch,
// so the compiler vectorises a block of them. Other values are written out and hashed one by one.

#include <algorithm>
#include <cmath>
#include <cstdlib>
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
    const uint64_t has_tail = mask<uint64_t>(tail != 0);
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

template <typename Number>
__attribute__((noinline)) uint64_t hash_any(Number value) {
  char text[2 * kLongestFixed + 3 + kSlack];
  char* end = write<write_fixed>(value, text);
  std::memset(end, 0, 8);
  const size_t length = end - text;
  Murmur murmur(length);
  for (size_t i = 0; i < length / 8; ++i) murmur.add_word(load<uint64_t>(text, i));
  return murmur.finish(load<uint64_t>(text, length / 8));
}

// Stands for a value that is left to `hash_any`. A true hash of 0 is merely worked out twice.
constexpr uint64_t kDeclined = 0;

// Below this, an integer and its sign are shorter than a word.
constexpr int32_t kIntegerLimit = 1'000'000;

// The digits of a number below 10^7, right-aligned in a word, and how many bytes come before its text.
struct Whole {
  uint64_t digits, unused;
};

template <bool kOneDigit>
TFNB_INLINE Whole whole_text(int32_t number, uint32_t negative) {
  if constexpr (kOneDigit) return {0x3030303030303030 | static_cast<uint64_t>(number) << 56, 7 - negative};
  const uint32_t zeros = 1 + (number < 10) + (number < 100) + (number < 1000) + (number < 10'000) +
                         (number < 100'000) + (number < 1'000'000);
  return {eight_digits(number), zeros - negative};
}

// Turns the leading zero that `whole_text` left in front of a negative number into its sign.
TFNB_INLINE uint64_t with_sign(uint64_t word, uint32_t negative) { return word - ('0' - '-') * negative; }

// Compares by bits, which is false for NaN and, as it can't trap, lets the compiler vectorise.
TFNB_INLINE bool below(double value, double limit) {
  return bit_cast<int64_t>(std::fabs(value)) < bit_cast<int64_t>(limit);
}

constexpr size_t kBlock = 256;

// Every type passes through one of two blocks, so that each loop is compiled only once for each path.
struct Floats {
  double values[kBlock];
  // A value whose millionths round by this much is declined. For a double that is 0.5, as its product may
  // itself have been rounded on to a half. The product of a narrower type is exact.
  double tie;

  // In stages: a single loop is too long a chain for the processor to overlap one value with the next.
  TFNB_INLINE void hash(size_t size, uint64_t* __restrict hashes) const {
    Parts parts;
    int32_t millionths[kBlock], largest = 0;
    for (size_t i = 0; i < size; ++i) {
      const uint64_t fits = mask<uint64_t>(below(values[i], 9'999'999));
      const auto magnitude = bit_cast<double>(bit_cast<uint64_t>(std::fabs(values[i])) & fits);
      const auto truncated = static_cast<int32_t>(magnitude);
      const double product = (magnitude - truncated) * 1e6, rounded = nearest(product);
      millionths[i] = static_cast<int32_t>(rounded);
      parts.accepted[i] = fits & mask<uint64_t>(below(product - rounded, tie));
      parts.whole[i] = truncated + (millionths[i] == 1'000'000);
      largest = std::max(largest, parts.whole[i]);
    }
    for (size_t i = 0; i < size; ++i) parts.fraction[i] = (eight_digits(millionths[i]) >> 16) << 8 | '.';
    // One digit before the point is enough for most weights, gradients and activations.
    largest < 10 ? hash_parts<true>(parts, size, hashes) : hash_parts<false>(parts, size, hashes);
  }

 private:
  struct Parts {
    int32_t whole[kBlock];
    uint64_t fraction[kBlock];  // ".dddddd"
    uint64_t accepted[kBlock];  // A mask.
  };

  template <bool kOneDigit>
  TFNB_INLINE void hash_parts(const Parts& parts, size_t size, uint64_t* __restrict hashes) const {
    for (size_t i = 0; i < size; ++i) {
      const uint32_t negative = bit_cast<uint64_t>(values[i]) >> 63;
      const Whole whole = whole_text<kOneDigit>(parts.whole[i], negative);
      const uint64_t fraction = parts.fraction[i], shift = 8 * whole.unused;
      Murmur murmur(15 - whole.unused);
      murmur.add_word(with_sign(whole.digits >> shift | fraction << 1 << (63 - shift), negative));
      hashes[i] = murmur.finish(fraction >> shift) & parts.accepted[i];
    }
  }
};

struct Integers {
  int32_t values[kBlock];

  TFNB_INLINE void hash(size_t size, uint64_t* __restrict hashes) const {
    for (size_t i = 0; i < size; ++i) {
      const uint32_t negative = values[i] < 0;
      const int32_t magnitude = std::abs(values[i]);
      const Whole whole = whole_text<false>(magnitude, negative);
      const uint64_t text = with_sign(whole.digits >> 8 * whole.unused, negative);
      hashes[i] = Murmur(8 - whole.unused).finish(text) & mask<uint64_t>(magnitude < kIntegerLimit);
    }
  }
};

template <typename Integer>
TFNB_INLINE int32_t clamped(Integer value) {
  if constexpr (std::is_signed_v<Integer>) return std::clamp<int64_t>(value, -kIntegerLimit, kIntegerLimit);
  return std::min<uint64_t>(value, kIntegerLimit);
}

enum Path { kPortable, kAvx2, kAvx512 };

#ifdef __x86_64__
template <typename Block>
__attribute__((target("avx2"))) void hash_avx2(const Block& block, size_t size, uint64_t* hashes) {
  block.hash(size, hashes);
}

template <typename Block>
__attribute__((target("avx512f,avx512dq,avx512bw,avx512vl"))) void hash_avx512(const Block& block,
                                                                               size_t size,
                                                                               uint64_t* hashes) {
  block.hash(size, hashes);
}
#endif

template <typename Block>
__attribute__((noinline)) void hash_block(const Block& block, size_t size, uint64_t* hashes,
                                          [[maybe_unused]] int path) {
#ifdef __x86_64__
  if (path == kAvx512) return hash_avx512(block, size, hashes);
  if (path == kAvx2) return hash_avx2(block, size, hashes);
#endif
  block.hash(size, hashes);
}

template <typename T>
uint64_t hash_all(const void* data, size_t count, int path) {
  uint64_t hash = 0, hashes[kBlock];
  for (size_t start = 0; start < count; start += kBlock) {
    const size_t size = std::min(kBlock, count - start);
    if constexpr (std::is_floating_point_v<Wide<T>>) {
      Floats block;
      block.tie = std::is_same_v<T, double> ? 0.5 : 1;
      for (size_t i = 0; i < size; ++i) block.values[i] = load<T>(data, start + i);
      hash_block(block, size, hashes, path);
    } else if constexpr (std::is_integral_v<Wide<T>>) {
      Integers block;
      for (size_t i = 0; i < size; ++i) block.values[i] = clamped(load<T>(data, start + i));
      hash_block(block, size, hashes, path);
    } else {
      std::fill_n(hashes, size, kDeclined);
    }
    for (size_t i = 0; i < size; ++i) {
      if (__builtin_expect(hashes[i] == kDeclined, 0)) hashes[i] = hash_any(load<T>(data, start + i));
      hash = combine(hash, hashes[i]);
    }
  }
  return hash;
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
