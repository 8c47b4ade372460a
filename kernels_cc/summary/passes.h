// One pass over a whole tensor for each thing that Python asks.
#pragma once

#include <limits>
#include <vector>

#include "summary/cells.h"
#include "summary/reader.h"

namespace tfnb::summary {

// The fewest elements that repay starting a thread, for loops that wait on memory and for those that count.
constexpr int64_t kWorthAThread = 400'000;
constexpr int64_t kWorthACountingThread = 200'000;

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
    reader.Read(piece, [&](Block block, int64_t, int) { extremes.Add(reader.loops.extremes(block)); });
    return extremes;
  });
}

template <class F>
Moments MomentsOf(const Reader<F>& reader) {
  return Fold<Moments>(reader.tensor.size, [&](int64_t piece) {
    Moments moments;
    reader.Read(piece, [&](Block block, int64_t at, int size) {
      Moments next = reader.loops.moments(block);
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

// Has count(block, counters) run over the tensor, each thread with `slots` counters of its own, and gives
// their totals. Counters have 32 bits to spare the cache, and are emptied before they can overflow.
template <class F, class CountBlock>
std::vector<int64_t> Totals(const Reader<F>& reader, int64_t slots, CountBlock count,
                            int longest = kLongestBlock) {
  constexpr int64_t kPiecesAtOnce = UINT32_MAX / kPiece;
  const int64_t size = reader.tensor.size, pieces = PieceCount(size);
  const int64_t stride = slots + 32;  // Threads share no cache line.
  const int workers = WorkerCount(size, std::max(kWorthACountingThread, 4 * slots));
  std::vector<int64_t> totals(slots);
  for (int64_t first = 0; first < pieces; first += kPiecesAtOnce) {
    std::vector<uint32_t> counters(workers * stride);
    Share(workers, first, std::min(pieces, first + kPiecesAtOnce), [&](int worker, int64_t piece) {
      reader.Read(
          piece, [&](Block block, int64_t, int) { count(block, &counters[worker * stride]); }, longest);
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

// The least F that is not below `limit`. An F is below the one exactly if it is below the other.
template <class F>
F RoundUp(double limit) {
  constexpr double kLargest = std::numeric_limits<F>::max();
  const F near = static_cast<F>(std::clamp(limit, -kLargest, kLargest));
  return near < limit ? std::nextafter(near, F{INFINITY}) : near;
}

// Counts each value at the first limit above it, or beyond them all. `limit_count` + 1 is a power of two.
template <class F>
void CountBySearch(Block block, const F* limits, int64_t limit_count, uint32_t* counts) {
  constexpr int kAtOnce = 8;  // Searches side by side, to hide the latency of each step.
  for (int i = 0; i < block.size; i += kAtOnce) {
    F values[kAtOnce];
    int64_t places[kAtOnce] = {};
    std::memcpy(values, block.data + i * sizeof(F), sizeof values);
    for (int64_t step = (limit_count + 1) / 2; step > 0; step /= 2) {
      for (int k = 0; k < kAtOnce; ++k) places[k] += step * !(values[k] < limits[places[k] + step - 1]);
    }
    for (const int64_t place : places) ++counts[place];
  }
}

template <class F>
void CountBelow(const Reader<F>& reader, const double* limits, int64_t limit_count, int64_t* counts) {
  // What lies below the lowest finite number is -Inf, which has to be left out.
  std::vector<F> rounded = {std::numeric_limits<F>::lowest()};
  for (int64_t i = 0; i < limit_count; ++i) rounded.push_back(RoundUp<F>(limits[i]));
  const bool search = limit_count > 12 * reader.loops.lanes;
  const int64_t padded =
      search ? (2 << std::ilogb(limit_count + 1)) - 1 : (limit_count / kLimitsAtOnce + 1) * kLimitsAtOnce;
  rounded.resize(padded, INFINITY);
  const auto count = search ? CountBySearch<F> : reader.loops.count_below;
  std::vector<int64_t> totals = Totals(
      reader, padded + 1, [&](Block block, uint32_t* slots) { count(block, rounded.data(), padded, slots); },
      /*longest=*/16384 / sizeof(F));  // A block is read many times, so it should stay in the cache.
  for (int64_t i = 0; i < limit_count; ++i) {
    if (search) totals[i + 1] += totals[i];
    counts[i] = totals[i + 1] - totals[0];
  }
}

}  // namespace tfnb::summary
