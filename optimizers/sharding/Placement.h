#pragma once

#include <algorithm>
#include <vector>

#include "gradstep/optimizers/storage/Blocks.h"

// The sharding policy: which rank updates which elements, and keeps their state.
namespace gradstep::detail {

struct Placement {
  /// The rank that holds the first element. The following parts go round the ranks in turn.
  size_t firstRank = 0;
  /// Whether that rank holds all the others too.
  bool whole = false;
  /// Of a step on it, if it is whole.
  double cost = 0;
  /// Parts begin where these blocks do. Blocks of a row of one are single elements.
  BlockGrid grains{1};

  size_t grainsOf(size_t count) const { return grains.blocksOf({0, count}).end; }

  Range partOf(size_t count, size_t rank, size_t ranks) const {
    if (whole) return {0, rank == firstRank ? count : 0};
    const Range part = evenPart(grainsOf(count), ranks, (rank + ranks - firstRank) % ranks);
    return {grains.startOf(part.begin), grains.startOf(part.end)};
  }
};

/// In proportion to the multiplications of Muon's five iterations, within a third at any shape.
inline double costOfProducts(size_t height, size_t width) {
  const auto shorter = static_cast<double>(std::min(height, width));
  return shorter * shorter * (static_cast<double>(std::max(height, width)) + 2 * shorter);
}

/// Of a few passes over memory, on the same scale.
inline double costOfPasses(size_t elements) { return 64 * static_cast<double>(elements); }

/// Places tensors as they arrive. Every rank runs it on the same sizes, and so decides alike.
class ShardingPolicy {
 public:
  explicit ShardingPolicy(size_t ranks) : loads_(ranks) {}

  /// An even cut. The spare grains go round the ranks, so that over a whole model the shares differ
  /// by at most one grain, if all are of a size.
  Placement cut(BlockGrid grains) const {
    return {.firstRank = grainsCut_ % loads_.size(), .grains = grains};
  }

  /// The rank that has the least such work so far.
  Placement whole(double cost) const {
    const auto least = std::min_element(loads_.begin(), loads_.end());
    return {static_cast<size_t>(least - loads_.begin()), true, cost};
  }

  void add(Placement placement, size_t elements) {
    loads_[placement.firstRank] += placement.cost;
    if (!placement.whole) grainsCut_ += placement.grainsOf(elements);
  }

  void remove(Placement placement) { loads_[placement.firstRank] -= placement.cost; }

 private:
  size_t grainsCut_ = 0;
  std::vector<double> loads_;
};

}  // namespace gradstep::detail
