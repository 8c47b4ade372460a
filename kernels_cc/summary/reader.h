// Feeds a tensor of any type and layout to the loops, block by block.
#pragma once

#include <algorithm>
#include <cmath>

#include "summary/loops.h"
#include "summary/tensor.h"
#include "summary/threads.h"

namespace tfnb::summary {

// Contiguous float32 and float64 are read where they lie. All else is converted into a buffer small enough
// for the first-level cache, so no tensor is ever copied whole.
template <class F>
struct Reader {
  static constexpr int kBuffered = 2048;

  const Tensor& tensor;
  const LoopsOf<F>& loops;

  // Calls visit(block, position of its first element, its size without padding) over one piece. Blocks
  // have up to `longest` values, which must be at least kBuffered.
  template <class Visit>
  void Read(int64_t piece, int longest, Visit visit) const {
    const bool contiguous = tensor.rank == 0 && !tensor.swapped;
    const bool in_place = contiguous && (tensor.type == kFloat32 || tensor.type == kFloat64);
    const int64_t end = std::min(tensor.size, (piece + 1) * kPiece);
    alignas(64) char gathered[kBuffered * sizeof(F)];
    alignas(64) F converted[kBuffered];
    for (int64_t at = piece * kPiece, size; at < end; at += size) {
      const char* items = contiguous ? tensor.data + at * ItemBytes(tensor.type) : gathered;
      Block block;
      if (in_place && end - at >= kGranule) {
        size = std::min<int64_t>(longest, (end - at) / kGranule * kGranule);
        block = {items, static_cast<int>(size)};
      } else {
        size = std::min<int64_t>(kBuffered, end - at);
        if (!contiguous) Gather(tensor, at, size, gathered);
        loops.convert(tensor.type, items, size, converted);
        block = {reinterpret_cast<const char*>(converted), static_cast<int>(size + kGranule - 1) & -kGranule};
        std::fill(converted + size, converted + block.size, F{NAN});
      }
      visit(block, at, size);
    }
  }
};

}  // namespace tfnb::summary
