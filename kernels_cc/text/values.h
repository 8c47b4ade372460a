// The element types of a tensor, and how each is read as a number that can be written.

#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "Text is assembled in little-endian words.");

// The vectorised loops are compiled once for each instruction set, and need all they call inside them.
#define TFNB_INLINE inline __attribute__((always_inline))

namespace tfnb::text {

enum class Bool : uint8_t {};
enum class Half : uint16_t {};
enum class BFloat16 : uint16_t {};

template <typename Part>
struct Complex {
  Part real, imag;
};

template <typename To, typename From>
TFNB_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

// All ones or all zeros. Selecting by a mask keeps a loop free of branches, so that it can be vectorised.
template <typename Word>
TFNB_INLINE Word mask(bool condition) {
  return -static_cast<Word>(condition);
}

// Integers and doubles are written as they are.
template <typename T>
TFNB_INLINE T widen(T value) {
  return value;
}

TFNB_INLINE int widen(Bool value) { return value != Bool{0}; }

// A denormal float32 is a signed zero, because TensorFlow's threads make it one when they widen it.
TFNB_INLINE double widen(float value) {
  const auto bits = bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffffff & mask<uint32_t>((bits & 0x7f800000) != 0);
  // Not every processor keeps the sign of a NaN through a conversion.
  const double wide = bit_cast<float>(magnitude);
  return bit_cast<double>(bit_cast<uint64_t>(wide) | uint64_t{bits >> 31} << 63);
}

TFNB_INLINE double widen(BFloat16 value) {
  return widen(bit_cast<float>(static_cast<uint32_t>(value) << 16));
}

TFNB_INLINE double widen(Half value) {
  const auto bits = static_cast<uint32_t>(value);
  const int32_t magnitude = bits & 0x7fff;
  const uint32_t normal =
      ((magnitude << 13) + ((127 - 15) << 23)) | (0xff << 23 & mask<uint32_t>(magnitude >= 0x7c00));
  const auto denormal = bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24f);
  const uint32_t is_denormal = mask<uint32_t>(magnitude < 0x400);
  return widen(bit_cast<float>((denormal & is_denormal) | (normal & ~is_denormal) | (bits >> 15) << 31));
}

template <typename Part>
TFNB_INLINE Complex<double> widen(Complex<Part> value) {
  return {widen(value.real), widen(value.imag)};
}

template <typename T>
using Wide = decltype(widen(T{}));

template <typename T>
TFNB_INLINE Wide<T> load(const void* data, size_t index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(data) + index * sizeof value, sizeof value);
  return widen(value);
}

// Calls `visitor` with a value of the type that TensorFlow's DataType numbers `type`. Gives 0 for any other.
template <typename Visitor>
uint64_t visit(int type, Visitor visitor) {
  // clang-format off
  switch (type) {
    case 1: return visitor(float{});
    case 2: return visitor(double{});
    case 3: return visitor(int32_t{});
    case 4: return visitor(uint8_t{});
    case 5: return visitor(int16_t{});
    case 6: return visitor(int8_t{});
    case 8: return visitor(Complex<float>{});
    case 9: return visitor(int64_t{});
    case 10: return visitor(Bool{});
    case 14: return visitor(BFloat16{});
    case 17: return visitor(uint16_t{});
    case 18: return visitor(Complex<double>{});
    case 19: return visitor(Half{});
    case 22: return visitor(uint32_t{});
    case 23: return visitor(uint64_t{});
    default: return 0;
  }
  // clang-format on
}

}  // namespace tfnb::text
