// Formats and hashes the bytes of standard input as each type that is named, for a run under the sanitizers.
// The buffers are unaligned and not a byte larger than promised. The locale is the environment's.

#include <clocale>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "text/text.h"

int main(int count, char** arguments) {
  std::setlocale(LC_ALL, "");
  std::printf("%.1f\n", 0.5);
  std::string bytes;
  for (int byte; (byte = std::getchar()) != EOF;) bytes += static_cast<char>(byte);
  for (int i = 1; i + 1 < count; i += 2) {
    const int type = std::atoi(arguments[i]);
    const size_t width = std::atoi(arguments[i + 1]), size = bytes.size() / width;
    std::vector<char> data(1 + size * width);
    bytes.copy(data.data() + 1, size * width);
    for (int path = 0; path <= tfnb_hash_widest_path(); ++path) {
      std::printf("%s ", std::to_string(tfnb_hash(type, data.data() + 1, size, path)).c_str());
    }
    std::puts("");
    for (size_t at = 0; at < size; ++at) {  // One by one, so that each value meets the end of the buffer.
      std::vector<char> text(tfnb_format_capacity(type, 1));
      std::fwrite(text.data(), 1, tfnb_format(type, data.data() + 1 + at * width, 1, text.data()), stdout);
    }
    std::puts("");
  }
}
