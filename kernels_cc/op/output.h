// Writes whole lines, unbuffered, among other threads and processes that do the same.
// tfnb/ops/printing.py takes the same locks. Both functions give 0, or the `errno` of the failure.

#pragma once

#include <string>
#include <string_view>

namespace tfnb::op {

int append_to_file(const std::string& path, std::string_view line);
int write_to_stdout(std::string_view line);

}  // namespace tfnb::op
