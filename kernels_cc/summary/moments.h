// The statistics of a stretch of a tensor, and how those of two stretches combine.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace tfnb::summary {

struct Extremes {
  double low = INFINITY, high = -INFINITY;  // Of the finite values.

  void Add(const Extremes& other) {
    low = std::min(low, other.low);
    high = std::max(high, other.high);
  }
};

// Sums are taken of distances from `pivot`, which lies among the values or near them. They stay small, and so
// the standard deviation stays accurate, however far from zero the values are.
struct Moments {
  Extremes extremes;
  double pivot = 0;
  double sum = 0;      // Of value - pivot.
  double squares = 0;  // The sum of (value - mean)^2.
  int64_t finite = 0, zeros = 0, posinf = 0, neginf = 0;
  int64_t first_nonfinite = -1;

  // Takes in the stretch that follows this one, by the update of Chan, Golub and LeVeque.
  void Add(const Moments& next) {
    extremes.Add(next.extremes);
    if (finite == 0) {
      pivot = next.pivot, sum = next.sum, squares = next.squares;
    } else if (next.finite > 0) {
      const double shift = next.pivot - pivot;
      const double gap = shift + (next.sum / next.finite - sum / finite);
      squares += next.squares + gap * gap * finite / (finite + next.finite) * next.finite;
      sum += next.sum + shift * next.finite;
    }
    finite += next.finite, zeros += next.zeros, posinf += next.posinf, neginf += next.neginf;
    if (first_nonfinite < 0) first_nonfinite = next.first_nonfinite;
  }
};

// How far values have moved from where they were. NaN or an infinity in either spoils `distance`.
struct Shift {
  double largest = 0;               // Of one value.
  double distance = 0, length = 0;  // Sums of squares: of the moves, and of the values before them.

  void Add(const Shift& next) {
    largest = std::max(largest, next.largest);
    distance += next.distance, length += next.length;
  }
};

}  // namespace tfnb::summary
