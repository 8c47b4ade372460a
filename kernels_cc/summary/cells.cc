#include "summary/cells.h"

#include <cfloat>

namespace tfnb::summary {
namespace {

// The least double in logarithmic bin `bin` or above; infinity if there is none.
double FirstIn(const LogGrid& log_grid, int64_t bin) {
  const int64_t steps = bin - log_grid.side;
  if (steps == 0) return log_grid.center;
  if (steps == 1) return std::nextafter(log_grid.center, INFINITY);
  const int64_t level = log_grid.base + (steps > 0 ? steps : 1 - steps);
  const int64_t bits = level << LogGrid::kShift;
  // The offset of a value in the bin rounds to `least` or more. So the boundary is half-way from the double
  // before `least`, and a sum in two steps comes within a few doubles of it.
  const double least = steps > 0 ? BitCast<double>(bits) : -BitCast<double>(bits - 1);
  if (log_grid.center == 0) return least;
  const double gap = least - (steps > 0 ? BitCast<double>(bits - 1) : -BitCast<double>(bits));
  double value = std::clamp(log_grid.center + least - gap / 2, -DBL_MAX, DBL_MAX);
  while (value > -DBL_MAX && log_grid.Index(value) >= bin) value = std::nextafter(value, -INFINITY);
  while (value < INFINITY && log_grid.Index(value) < bin) value = std::nextafter(value, INFINITY);
  return value;
}

}  // namespace

void SplitCells(const int64_t* cells, const Grid& grid, const LogGrid& log_grid, int64_t* counts,
                int64_t* log_counts) {
  int64_t cell = 0;
  for (int64_t log_bin = 0; log_bin < log_grid.size(); ++log_bin) {
    const int64_t next = log_bin + 1;
    const int64_t end = next + (next < log_grid.size() ? grid.Index(FirstIn(log_grid, next)) : grid.size - 1);
    for (; cell < end; ++cell) {
      counts[cell - log_bin] += cells[cell];
      log_counts[log_bin] += cells[cell];
    }
  }
}

}  // namespace tfnb::summary
