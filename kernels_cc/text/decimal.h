// Numbers as decimal text, exactly as printf gives them in the C locale, and many times faster.
//
// Each writer gives the end of its text. It stores whole words, so it may touch `kSlack` bytes beyond that.

#pragma once

#include <charconv>
#include <cstdint>

#include "text/values.h"

namespace tfnb::text {

constexpr size_t kSlack = 32;
constexpr size_t kLongestGeneral = sizeof "-1.797693135e+308" - 1;
constexpr size_t kLongestInteger = sizeof "-9223372036854775808" - 1;
constexpr size_t kLongestFixed = sizeof "-.000000" - 1 + 309;

char* write_general(double value, char* out);  // %.10g
char* write_fixed(double value, char* out);    // %.6f

// The four characters of a number below 10^4, with leading zeros. Both pairs are split by one product.
TFNB_INLINE uint32_t four_digits(uint32_t number) {
  const uint32_t hundreds = number * 5243 >> 19;
  const uint32_t pairs = hundreds | (number - hundreds * 100) << 16;
  const uint32_t tens = (pairs * 103 >> 10) & 0x000f000f;
  return tens | (pairs - tens * 10) << 8 | 0x30303030;
}

// The eight characters of a number below 10^8, with leading zeros.
TFNB_INLINE uint64_t eight_digits(uint32_t number) {
  return four_digits(number / 10000) | uint64_t{four_digits(number % 10000)} << 32;
}

// The nearest integer to a number in [0, 2^52), halves to even. Unlike `nearbyint`, this is never a call.
TFNB_INLINE double nearest(double value) { return (value + 0x1p52) - 0x1p52; }

using FloatWriter = char* (*)(double, char*);

template <FloatWriter, typename Integer>
char* write(Integer value, char* out) {
  return std::to_chars(out, out + kLongestInteger, value).ptr;
}

template <FloatWriter write_float>
char* write(double value, char* out) {
  return write_float(value, out);
}

// As iostreams write it.
template <FloatWriter write_float>
char* write(Complex<double> value, char* out) {
  *out++ = '(';
  out = write_float(value.real, out);
  *out++ = ',';
  out = write_float(value.imag, out);
  *out++ = ')';
  return out;
}

}  // namespace tfnb::text
