// The values of a PrintIdentity line.

#include <type_traits>

#include "text/decimal.h"
#include "text/text.h"
#include "text/values.h"

using namespace tfnb::text;

size_t tfnb_format_capacity(int type, size_t count) {
  return visit(type, [=](auto element) {
    using Number = Wide<decltype(element)>;
    const size_t longest = std::is_integral_v<Number>       ? kLongestInteger
                           : std::is_same_v<Number, double> ? kLongestGeneral
                                                            : 2 * kLongestGeneral + 3;
    return count * (longest + 1) + kSlack;
  });
}

size_t tfnb_format(int type, const void* data, size_t count, char* out) {
  return visit(type, [=](auto element) {
    char* end = out;
    for (size_t i = 0; i < count; ++i) {
      end = write<write_general>(load<decltype(element)>(data, i), end);
      *end++ = ' ';
    }
    return end - out;
  });
}
