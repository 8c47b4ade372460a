// Recovers the counts on both grids of a sketch from the counts of its cells.
#pragma once

#include <cstdint>

#include "summary/grids.h"

namespace tfnb::summary {

// Neither bin number ever falls as a value rises, so their sum, the cell, tells both. Adds the count of
// each cell to that of its linear bin and to that of its logarithmic bin.
void SplitCells(const int64_t* cells, const Grid& grid, const LogGrid& log_grid, int64_t* counts,
                int64_t* log_counts);

}  // namespace tfnb::summary
