#pragma once

#include <algorithm>
#include <vector>

#include "gradstep/utils/detail/Math.h"

// The sharding policy: which rank updates which elements, and keeps their state.
namespace gradstep::detail {

struct Placement {
  /// The rank that holds the first element. The following parts go round the ranks in turn.
  size_t firstRank = 0;
  /// Whether that rank holds all the others too.
  bool whole = false;

  Range partOf(size_t count, size_t rank, size_t ranks) const {
    if (whole) return {0, rank == firstRank ? count : 0};
    return evenPart(count, ranks, (rank + ranks - firstRank) % ranks);
  }
};

/// Places tensors as they arrive. Every rank runs it on the same sizes, and so decides alike.
class ShardingPolicy {
 public:
  explicit ShardingPolicy(size_t ranks) : loads_(ranks) {}

  /// An even cut. The spare elements go round the ranks, so that over a whole model the shares
  /// differ by at most one element.
  Placement cut() const { return {elementsCut_ % loads_.size()}; }

  /// The rank that has the least such work so far.
  Placement whole() const {
    const auto least = std::min_element(loads_.begin(), loads_.end());
    return {static_cast<size_t>(least - loads_.begin()), true};
  }

  void add(Placement placement, size_t height, size_t width) {
    if (placement.whole) loads_[placement.firstRank] += costOf(height, width);
    if (!placement.whole) elementsCut_ += height * width;
  }

  void remove(Placement placement, size_t height, size_t width) {
    if (placement.whole) loads_[placement.firstRank] -= costOf(height, width);
  }

 private:
  /// Of a product of the matrix with its transpose.
  static double costOf(size_t height, size_t width) {
    return static_cast<double>(height * width) * static_cast<double>(std::min(height, width));
  }

  size_t elementsCut_ = 0;
  std::vector<double> loads_;
};

}  // namespace gradstep::detail
