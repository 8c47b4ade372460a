// A number is scaled by a power of ten in double arithmetic and rounded to an integer, whose digits are the
// text. That can go wrong only beside a half-way point, so only there is more care taken.

#include "text/decimal.h"

#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace tfnb::text {
namespace {

constexpr int kMaxPower = 290;
constexpr int kMaxExactPower = 22;

// Each step adds at most 2^-53 of relative error, so a ten-digit product is within 4e-4 of the truth.
constexpr double kScalingError = 1e-3;
constexpr auto kPowers = [] {
  std::array<double, 2 * kMaxPower + 1> powers{};
  double power = 1;
  for (int i = 0; i <= kMaxPower; ++i, power *= 10) {
    powers[kMaxPower + i] = power;
    powers[kMaxPower - i] = 1 / power;
  }
  return powers;
}();

double power_of_ten(int exponent) { return kPowers[kMaxPower + exponent]; }

// The integer nearest to the exact product, halves to even. Rounding the product can't carry it past a
// half-way point, only on to one, and then the fused remainder tells which side it came from.
uint64_t round_product(double value, double power) {
  const double product = value * power;
  double rounded = nearest(product);
  if (std::fabs(product - rounded) == 0.5) {
    const double remainder = std::fma(value, power, -product);
    if (remainder != 0) rounded = product + std::copysign(0.5, remainder);
  }
  return static_cast<int64_t>(rounded);
}

// Ten significant digits, and the power of ten of the first.
struct Decimal {
  uint64_t digits;
  int exponent;
};

Decimal decimal_by_printf(double magnitude) {
  char text[64];
  std::snprintf(text, sizeof text, "%.9e", magnitude);
  const char* mark = std::strrchr(text, 'e');
  // The decimal point is the locale's and of any length, so count from the ends.
  const uint64_t first = text[0] - '0';
  return {first * 1'000'000'000 + std::strtoull(mark - 9, nullptr, 10), std::atoi(mark + 1)};
}

Decimal decimal(double magnitude) {
  const int binary_exponent = static_cast<int>(bit_cast<uint64_t>(magnitude) >> 52) - 1023;
  int exponent = binary_exponent * 78913 >> 18;  // Times log10(2): right, or one too low.
  if (std::abs(exponent) > kMaxPower - 10) return decimal_by_printf(magnitude);
  exponent += magnitude * power_of_ten(9 - exponent) >= 1e10;

  const int scale = 9 - exponent;
  if (scale < 0 || scale > kMaxExactPower) {
    const double product = magnitude * power_of_ten(scale);
    if (std::fabs(product - nearest(product)) > 0.5 - kScalingError) return decimal_by_printf(magnitude);
  }
  const uint64_t digits = round_product(magnitude, power_of_ten(scale));
  return digits == 10'000'000'000 ? Decimal{digits / 10, exponent + 1} : Decimal{digits, exponent};
}

char* write_sign(double value, char* out) {
  *out = '-';
  return out + std::signbit(value);
}

char* write_nonfinite(double value, char* out) {
  std::memcpy(out, std::isnan(value) ? "nan" : "inf", 3);
  return out + 3;
}

char* write_exponent(int exponent, char* out) {
  *out++ = 'e';
  *out++ = exponent < 0 ? '-' : '+';
  const int length = std::abs(exponent) < 100 ? 2 : 3;
  const uint32_t digits = four_digits(std::abs(exponent)) >> 8 * (4 - length);
  std::memcpy(out, &digits, sizeof digits);
  return out + length;
}

// Ten digits in two words: kept in registers, as reading them back from memory at an offset would stall.
class Digits {
 public:
  explicit Digits(uint64_t number)
      : head_(eight_digits(number / 100)), tail_(four_digits(number % 100) >> 16) {}

  int without_trailing_zeros() const {
    const uint64_t head = head_ ^ 0x3030303030303030, tail = tail_ ^ 0x3030;
    return tail ? 9 + (tail > 0xff) : 8 - __builtin_clzll(head) / 8;
  }

  // Stores the digits from the `first` on, and what happens to follow them.
  void store(int first, char* out) const {
    const uint64_t head =
        first < 8 ? head_ >> 8 * first | tail_ << 8 << 8 * (7 - first) : tail_ >> 8 * (first - 8);
    const uint64_t tail = first < 2 ? tail_ >> 8 * first : 0;
    std::memcpy(out, &head, 8);
    std::memcpy(out + 8, &tail, 8);
  }

 private:
  uint64_t head_, tail_;
};

}  // namespace

char* write_general(double value, char* out) {
  out = write_sign(value, out);
  if (!std::isfinite(value)) return write_nonfinite(value, out);
  if (bit_cast<uint64_t>(value) << 1 == 0) {  // By its bits: this thread may compare denormals as zero.
    *out = '0';
    return out + 1;
  }
  const auto [number, exponent] = decimal(std::fabs(value));
  const Digits digits(number);
  const int length = digits.without_trailing_zeros();
  const bool scientific = exponent < -4 || exponent >= 10;

  if (exponent < 0 && !scientific) {
    std::memcpy(out, "0.000000", 8);
    out += 1 - exponent;
    digits.store(0, out);
    return out + length;
  }
  const int whole = scientific ? 1 : exponent + 1;
  digits.store(0, out);
  out[whole] = '.';
  digits.store(whole, out + whole + 1);
  out += length > whole ? length + 1 : whole;
  return scientific ? write_exponent(exponent, out) : out;
}

char* write_fixed(double value, char* out) {
  out = write_sign(value, out);
  if (!std::isfinite(value)) return write_nonfinite(value, out);
  const double magnitude = std::fabs(value);
  uint64_t millionths = 0;
  if (magnitude < 0x1p63) {
    int64_t whole = static_cast<int64_t>(magnitude);
    millionths = round_product(magnitude - static_cast<double>(whole), 1e6);
    whole += millionths / 1'000'000;
    out = std::to_chars(out, out + kLongestInteger, whole).ptr;
  } else {
    out += std::snprintf(out, kLongestFixed, "%.0f", magnitude);  // No decimal point, so no locale.
  }
  *out++ = '.';
  const uint64_t digits = eight_digits(millionths) >> 16;
  std::memcpy(out, &digits, sizeof digits);
  return out + 6;
}

}  // namespace tfnb::text
