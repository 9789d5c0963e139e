#pragma once

#include "gradstep/matrix/cpu/Elementwise.h"
#include "gradstep/optimizers/step/Entries.h"

// A loop that widens and narrows in registers. Conversions through a buffer take turns with the
// rule; here they run while the divider works and memory streams.
namespace gradstep::detail::cpu {

/// Whole Blocks' worth of contiguous operands as they are stored, within one lap of LapNoise.
struct StoredRun {
  size_t count;
  float* weights;
  /// Written if the weights are a master copy. The gradient is then bfloat16 too, or else float.
  bfloat16* value;
  const void* grad;
  void* state[kMostStates];
  /// For bfloat16 state: each element's part of the noise, and each state's.
  const uint32_t* places;
  uint32_t laps[kMostStates];
  /// For Blocks, which must be allFinite(). Their new scale is known only when all their elements
  /// are, so the loop leaves those here.
  float* widened[kMostStates];
};

/// The loop takes a row at a time: as many elements as a Block has words.
inline constexpr size_t kFusedRow = Block::kWords;

/// One state of a StoredRun, in float, bfloat16 or Blocks; or with `void`, one that is not kept.
template <class Stored, bool kSigned>
class StoredLane {
 public:
  StoredLane(const StoredRun& run, size_t index)
      : data_(static_cast<Stored*>(run.state[index])),
        places_(run.places),
        lap_(run.laps[index]),
        widened_(run.widened[index]) {}

  GRADSTEP_INLINE void beginRow([[maybe_unused]] size_t row) {
    if constexpr (kIs<Block>) {
      block_ = data_ + row / Block::kSize;
      scale_ = {block_->scale};
      shift_ = row % Block::kSize / kFusedRow * 8;
      prefetchElements<1>(block_->codes + shift_, kStreamingLead);
    } else if constexpr (!kIs<void>) {
      prefetchElements<kFusedRow>(data_ + row, kStreamingLead);
    }
  }

  GRADSTEP_INLINE float load([[maybe_unused]] size_t row, [[maybe_unused]] size_t k) const {
    if constexpr (kIs<Block>) return scale_.widenFinite(block_->codes[k] >> shift_, 0, kSigned);
    if constexpr (kIs<float> || kIs<bfloat16>) return data_[row + k];
    return 0;
  }

  GRADSTEP_INLINE void store([[maybe_unused]] size_t i, [[maybe_unused]] float x) const {
    if constexpr (kIs<Block>) widened_[i] = x;
    if constexpr (kIs<float>) data_[i] = x;
    if constexpr (kIs<bfloat16>)
      data_[i].bits = codecs::Stochastic::narrow(x, places_[i] ^ lap_).bits;
  }

 private:
  template <class Other>
  static constexpr bool kIs = std::is_same_v<Stored, Other>;

  Stored* data_;
  const uint32_t* places_;
  uint32_t lap_;
  float* widened_;
  const Block* block_ = nullptr;
  BlockScale scale_{};
  uint32_t shift_ = 0;
};

/// `update` comes by value, so that no store can reach its scalars.
template <class Grad, class Update, class... Lanes>
GRADSTEP_INLINE void fusedLoop(const Update update, const StoredRun& run, Lanes... lanes) {
  constexpr bool kHasMaster = std::is_same_v<Grad, bfloat16>;
  float* const weights = run.weights;
  bfloat16* const value = run.value;
  const auto* const grad = static_cast<const Grad*>(run.grad);
  const auto step = [&](size_t i, auto... state) __attribute__((always_inline)) {
    float w = weights[i];
    update(w, grad[i], state...);
    (lanes.store(i, state), ...);
    weights[i] = w;
    if constexpr (kHasMaster) value[i].bits = Bfloat16Format::narrow(w);
  };
  for (size_t row = 0, count = run.count; row < count; row += kFusedRow) {
    prefetchElements<kFusedRow>(weights + row, kStreamingLead);
    prefetchElements<kFusedRow>(grad + row, kStreamingLead);
    if constexpr (kHasMaster) prefetchElements<kFusedRow>(value + row, kStreamingLead);
    (lanes.beginRow(row), ...);
#pragma omp simd
    for (size_t k = 0; k < kFusedRow; ++k) step(row + k, lanes.load(row, k)...);
  }
}

}  // namespace gradstep::detail::cpu
