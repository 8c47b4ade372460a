// Shares out the pieces of a large tensor among threads.
#pragma once

#include <cstdint>
#include <functional>

namespace tfnb::summary {

constexpr int64_t kPiece = 1 << 16;  // Elements.

constexpr int64_t PieceCount(int64_t size) { return (size + kPiece - 1) / kPiece; }

// How many threads are worth starting, if each should have at least `least_each` elements.
int WorkerCount(int64_t size, int64_t least_each);

// Calls work(worker, piece) once for each piece from `first` up to `last`. The caller is worker 0. Pieces go
// to whoever is free, so a thread that starts late, as it will while a model trains, holds up no work. There
// is no pool: nothing outlives the call, and nothing can go wrong at a fork.
void Share(int workers, int64_t first, int64_t last, const std::function<void(int, int64_t)>& work);

}  // namespace tfnb::summary
