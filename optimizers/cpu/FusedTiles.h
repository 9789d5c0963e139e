#pragma once

#include "gradstep/optimizers/cpu/Chunks.h"
#include "gradstep/optimizers/cpu/Codecs.h"

namespace gradstep::detail::cpu {

/// Updates the tiles of a dense tensor by a fused loop, if its rule has one for its storage.
class FusedTiles {
 public:
  FusedTiles(const Step& step, const TensorEntry& tensor, const CurrentRule<float>& rule);

  /// Returns false, having done nothing, if the tile needs the ordinary way.
  bool update(Range tile) { return loop_ != nullptr && suits(tile) && (run(tile), true); }

 private:
  bool suits(Range tile) const;
  void run(Range tile);
  /// Of elements within one lap.
  StoredRun storedRun(Range elements);

  const TensorEntry& tensor_;
  const CurrentRule<float>& rule_;
  FusedLoop loop_;
  NoiseTables noise_;
  /// Blocks are narrowed this often, so that memory is never left idle for long.
  static constexpr size_t kStretch = 4 * Block::kSize;
  alignas(64) float widened_[kMostStates][kStretch];
};

}  // namespace gradstep::detail::cpu
