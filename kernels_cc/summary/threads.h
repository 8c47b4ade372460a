// Shares out the pieces of a large tensor among threads.
#pragma once

#include <cstdint>
#include <functional>

namespace tfnb::summary {

constexpr int64_t kPiece = 1 << 16;  // Elements.

constexpr int64_t PieceCount(int64_t size) { return (size + kPiece - 1) / kPiece; }

// How many threads are worth starting, if each should have at least `least_each` elements.
int WorkerCount(int64_t size, int64_t least_each);

using Work = std::function<void(int worker, int64_t piece)>;

// Calls `work` once for each piece from `first` up to `last`. The caller is worker 0. Pieces go to whoever is
// free, and no thread is waited for unless it took one: while a model trains, a new thread may get no
// processor for milliseconds. There is no pool, so there is nothing to shut down or to repair after a fork.
void Share(int workers, int64_t first, int64_t last, const Work& work);

}  // namespace tfnb::summary
