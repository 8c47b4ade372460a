// PrintIdentity's hash and text in the plainest C++: the benchmark's peer, and an oracle for the tests.

#include <cstdint>
#include <functional>
#include <iomanip>
#include <sstream>
#include <string>

namespace {

template <typename T>
uint64_t hash(const T* values, size_t count) {
  std::stringstream text;  // One for the whole loop, which is faster than one for each value.
  text << std::fixed << std::setprecision(6);
  uint64_t hash = 0;
  for (size_t i = 0; i < count; ++i) {
    text.str("");
    text << values[i];
    hash ^= std::hash<std::string>{}(text.str()) + 0x9e3779b9 + (hash << 6) + (hash >> 2);
  }
  return hash;
}

}  // namespace

extern "C" {

uint64_t hash_float32(const float* values, size_t count) { return hash(values, count); }
uint64_t hash_float64(const double* values, size_t count) { return hash(values, count); }
uint64_t hash_int32(const int32_t* values, size_t count) { return hash(values, count); }

uint64_t format_float32(const float* values, size_t count) {
  std::stringstream text;
  text << std::setprecision(10);
  for (size_t i = 0; i < count; ++i) text << values[i] << ' ';
  return text.str().size();
}
}
