// The inner loops, as a table of functions. loops.inc writes them once, in vectors of any width; portable.cc,
// avx2.cc and avx512.cc each compile it for one instruction set. All else in this folder is compiled once.
#pragma once

#include <cstdint>

#include "summary/grids.h"
#include "summary/moments.h"
#include "summary/tensor.h"

namespace tfnb::summary {

// Values of float or double that lie side by side, at any alignment. NaN pads `size` to a multiple of
// kGranule. Every loop has to pass over NaN anyway, so none needs code for a remainder.
struct Block {
  const char* data;
  int size;
};

constexpr int kGranule = 16;  // Floats in the widest vector.
constexpr int kLongestBlock = 1 << 16;
constexpr int kFewBins = 32;      // The bits of a float's lane.
constexpr int kLimitsAtOnce = 6;  // `count_below` takes a multiple of this many limits.

// Increments of one counter wait for each other, so where many values may share a bin, lanes get counters
// of their own. Lane i counts bin b in slots[b * copies + i % copies]; non-finite values get bin `size`.
struct Counters {
  uint32_t* slots;
  int copies;  // A power of two, at most kGranule.
};

// A sketch has two grids but takes one increment for each value, in the cell whose number is the sum of its
// two bins. After the cells come kGranule slots for values equal to the centre, and as many for non-finite.
inline int64_t CellCount(const Grid& grid, const LogGrid& log_grid) {
  return grid.size + log_grid.size() - 1;
}

template <class F>
struct LoopsOf {
  int lanes;
  void (*convert)(Type type, const char* items, int count, F* out);
  Extremes (*extremes)(Block);
  Moments (*moments)(Block, bool& careful);  // All but `first_nonfinite`.
  void (*count_bins)(Block, const Guess&, Counters);
  void (*count_cells)(Block, const Guess&, const LogGrid&, uint32_t* cells);
  void (*count_below)(Block, const F* limits, int64_t limit_count, uint32_t* counts);
};

struct Loops {
  LoopsOf<float> floats;
  LoopsOf<double> doubles;
  Shift (*shift)(const char* before, const char* after, int size);  // Of float, with no padding.
};

extern const Loops kPortable;
#ifdef __x86_64__
extern const Loops kAvx2;
extern const Loops kAvx512;
#endif

}  // namespace tfnb::summary
