// One pass over a whole tensor for each thing that Python asks.
#pragma once

#include <numeric>
#include <vector>

#include "summary/cells.h"
#include "summary/reader.h"
#include "summary/search.h"

namespace tfnb::summary {

// The fewest elements that repay starting a thread, for loops that wait on memory and for those that count.
constexpr int64_t kWorthAThread = 400'000;
constexpr int64_t kWorthACountingThread = 200'000;

// The length of a block that may be read several times, and so should stay in the first-level cache.
template <class F>
constexpr int kCachedBlock = 16384 / sizeof(F);

// Pieces are added up in order, so the result does not depend on how many threads there were.
template <class Result, class OfPiece>
Result Fold(int64_t size, const OfPiece& of_piece) {
  if (size <= kPiece) return of_piece(0);
  std::vector<Result> parts(PieceCount(size));
  Share(WorkerCount(size, kWorthAThread), 0, parts.size(),
        [&](int, int64_t piece) { parts[piece] = of_piece(piece); });
  Result whole;
  for (const Result& part : parts) whole.Add(part);
  return whole;
}

template <class F>
Extremes ExtremesOf(const Reader<F>& reader) {
  return Fold<Extremes>(reader.tensor.size, [&](int64_t piece) {
    Extremes extremes;
    reader.Read(piece, kLongestBlock,
                [&](Block block, int64_t, int) { extremes.Add(reader.loops.extremes(block)); });
    return extremes;
  });
}

template <class F>
Moments MomentsOf(const Reader<F>& reader) {
  return Fold<Moments>(reader.tensor.size, [&](int64_t piece) {
    Moments moments;
    bool careful = reader.tensor.size < 256;
    reader.Read(piece, kCachedBlock<F>, [&](Block block, int64_t at, int size) {
      Moments next = reader.loops.moments(block, careful);
      if (next.finite < size && moments.first_nonfinite < 0) {
        int i = 0;
        while (i < size - 1 && std::isfinite(Load<F>(block.data + i * sizeof(F)))) ++i;
        next.first_nonfinite = at + i;
      }
      moments.Add(next);
    });
    return moments;
  });
}

inline Shift ShiftOf(const Loops& loops, const char* before, const char* after, int64_t size) {
  return Fold<Shift>(size, [&](int64_t piece) {
    const int64_t first = piece * kPiece, at = first * sizeof(float);
    return loops.shift(before + at, after + at, std::min(kPiece, size - first));
  });
}

// Has count(block, counters) run over the tensor, each thread with `slots` counters of its own, and gives
// their totals. Counters have 32 bits to spare the cache, and are emptied before they can overflow.
template <class F>
std::vector<int64_t> Totals(const Reader<F>& reader, int64_t slots,
                            const std::function<void(Block, uint32_t*)>& count, int longest = kLongestBlock) {
  constexpr int64_t kPiecesAtOnce = UINT32_MAX / kPiece;
  const int64_t size = reader.tensor.size, pieces = PieceCount(size);
  const int64_t stride = slots + 32;  // Threads share no cache line.
  const int workers = WorkerCount(size, std::max(kWorthACountingThread, 4 * slots));
  std::vector<int64_t> totals(slots);
  for (int64_t first = 0; first < pieces; first += kPiecesAtOnce) {
    std::vector<uint32_t> counters(workers * stride);
    Share(workers, first, std::min(pieces, first + kPiecesAtOnce), [&](int worker, int64_t piece) {
      reader.Read(piece, longest,
                  [&](Block block, int64_t, int) { count(block, &counters[worker * stride]); });
    });
    for (int worker = 0; worker < workers; ++worker) {
      for (int64_t slot = 0; slot < slots; ++slot) totals[slot] += counters[worker * stride + slot];
    }
  }
  return totals;
}

template <class F>
void CountBins(const Reader<F>& reader, const Grid& grid, int64_t* counts) {
  const Guess guess(grid, sizeof(F) == sizeof(float));
  const int copies = grid.size <= 512 ? 8 : grid.size <= 2048 ? 2 : 1;
  const std::vector<int64_t> totals =
      Totals(reader, (grid.size + 1) * copies,
             [&](Block block, uint32_t* slots) { reader.loops.count_bins(block, guess, {slots, copies}); });
  for (int64_t bin = 0; bin < grid.size; ++bin) {
    for (int copy = 0; copy < copies; ++copy) counts[bin] += totals[bin * copies + copy];
  }
}

template <class F>
void CountBoth(const Reader<F>& reader, const Grid& grid, const LogGrid& log_grid, int64_t* counts,
               int64_t* log_counts) {
  const Guess guess(grid, sizeof(F) == sizeof(float));
  const int64_t cells = CellCount(grid, log_grid);
  std::vector<int64_t> totals = Totals(reader, cells + 2 * kGranule, [&](Block block, uint32_t* slots) {
    reader.loops.count_cells(block, guess, log_grid, slots);
  });
  const int64_t center_cell = grid.Index(log_grid.center) + log_grid.side;
  for (int lane = 0; lane < kGranule; ++lane) totals[center_cell] += totals[cells + lane];
  SplitCells(totals.data(), grid, log_grid, counts, log_counts);
}

template <class F>
void CountBelow(const Reader<F>& reader, const double* limits, int64_t limit_count, int64_t* counts) {
  // What lies below the lowest finite number is -Inf, which has to be left out.
  std::vector<F> rounded = {std::numeric_limits<F>::lowest()};
  for (int64_t i = 0; i < limit_count; ++i) rounded.push_back(RoundUp<F>(limits[i]));
  const Search<F> search(rounded);
  std::vector<int64_t> totals;
  if (limit_count > (3 + 2 * search.steps()) * reader.loops.lanes) {  // Where the two take equally long.
    totals =
        Totals(reader, limit_count + 2, [&](Block block, uint32_t* slots) { search.Count(block, slots); });
    std::partial_sum(totals.begin(), totals.end(), totals.begin());
  } else {
    rounded.resize((limit_count / kLimitsAtOnce + 1) * kLimitsAtOnce, INFINITY);
    const auto compare = [&](Block block, uint32_t* slots) {
      reader.loops.count_below(block, rounded.data(), rounded.size(), slots);
    };
    totals = Totals(reader, rounded.size(), compare, kCachedBlock<F>);
  }
  for (int64_t i = 0; i < limit_count; ++i) counts[i] = totals[i + 1] - totals[0];
}

}  // namespace tfnb::summary
