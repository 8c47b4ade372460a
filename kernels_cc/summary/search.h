// Finds each value's place among many rising limits at any spacing.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "summary/loops.h"

namespace tfnb::summary {

// The least F that is not below `limit`. An F is below the one exactly if it is below the other.
template <class F>
F RoundUp(double limit) {
  constexpr double kLargest = std::numeric_limits<F>::max();
  const F near = static_cast<F>(std::clamp(limit, -kLargest, kLargest));
  return near < limit ? std::nextafter(near, F{INFINITY}) : near;
}

// A binary search within a window around a linear estimate. The window is as wide as the estimate's worst
// error at any limit: one or two steps if the limits are evenly spaced, and a full search at worst.
template <class F>
class Search {
 public:
  explicit Search(const std::vector<F>& limits) : size_(limits.size()) {
    if (size_ > 4) {  // Go by the inner limits, as the outer ones may be infinite.
      const F slope = (size_ - 4) / (limits[size_ - 2] - limits[2]);
      if (std::isnormal(slope)) origin_ = limits[2], slope_ = slope;
    }
    // Estimates never fall as values rise, so those at the two ends of an interval bound all within it.
    int least = 0, most = 0;
    for (int place = 0; place <= size_; ++place) {
      least = std::min(least, place - (place < size_ ? Estimate(limits[place]) : size_));
      most = std::max(most, place - (place > 0 ? Estimate(limits[place - 1]) : 0));
    }
    while ((1 << steps_) <= most - least) ++steps_;
    lead_ = -least;
    padded_.assign(lead_, -INFINITY);
    padded_.insert(padded_.end(), limits.begin(), limits.end());
    padded_.resize(padded_.size() + (1 << steps_), INFINITY);
  }

  int steps() const { return steps_; }

  // Counts each value under the number of limits that it is not below, which for NaN is all of them.
  void Count(Block block, uint32_t* counts) const {
    const F* limits = padded_.data();
    for (int i = 0; i < block.size; i += kGranule) {  // Many searches at once hide the latency of each.
      F values[kGranule];
      int places[kGranule];
      std::memcpy(values, block.data + i * sizeof(F), sizeof values);
      for (int k = 0; k < kGranule; ++k) places[k] = Estimate(values[k]);
      for (int step = 1 << steps_ >> 1; step > 0; step >>= 1) {
        for (int k = 0; k < kGranule; ++k)
          places[k] += step & ((values[k] < limits[places[k] + step - 1]) - 1);
      }
      for (const int place : places) ++counts[std::min(place - lead_, size_)];
    }
  }

 private:
  int Estimate(F value) const {
    const F place = (value - origin_) * slope_ + 3, top = size_;
    const F capped = place < top ? place : top;
    return static_cast<int>(capped > 0 ? capped : 0);
  }

  int size_, steps_ = 0, lead_ = 0;
  F origin_ = 0, slope_ = 1;
  std::vector<F> padded_;  // The limits, between enough infinities for any window.
};

}  // namespace tfnb::summary
