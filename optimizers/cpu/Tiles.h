#pragma once

#include <algorithm>

#include "gradstep/matrix/cpu/Elementwise.h"
#include "gradstep/matrix/cpu/Staging.h"
#include "gradstep/matrix/detail/Ops.h"
#include "gradstep/optimizers/cpu/Codecs.h"
#include "gradstep/optimizers/cpu/Stages.h"

namespace gradstep::detail::cpu {

inline constexpr size_t kTileSize = 1024;

/// Presents a tensor to a rule as consecutive elements of type T, a tile at a time, and stores
/// what the rule made of them. Tiles are counted from the tensor's range.begin.
template <class T>
class Tiles {
 public:
  Tiles(const Step& step, const TensorEntry& tensor)
      : tensor_(tensor),
        stateCount_(tensor.algorithm->operands),
        lead_(tensor.sparse ? 0 : kStreamingLead),
        ownNoise_(step.noiseOf(tensor)),
        noise_(LapNoise(ownNoise_)) {}

  /// Whether nothing needs a buffer, so that a tile may have any size.
  bool direct() const {
    const auto plain = [](const View& view) {
      return view.data == nullptr || (view.type == kTypeOf<T> && view.contiguous());
    };
    return tensor_.algorithm->lineOperands == 0 && plain(tensor_.value) && plain(tensor_.grad) &&
           std::all_of(tensor_.state, tensor_.state + stateCount_, plain);
  }

  /// Whether all operands are stochastically rounded bfloat16 that can be read as words.
  bool paired() const {
    const auto inWords = [](const View& view, size_t first = 0) {
      return view.data == nullptr || (view.type == ElementType::kBfloat16 && view.contiguous() &&
                                      reinterpret_cast<uintptr_t>(view.addressOf(first)) % 4 == 0);
    };
    return tensor_.storage == Storage::kStochastic && tensor_.range.begin % 2 == 0 &&
           inWords(tensor_.value, tensor_.range.begin) && inWords(tensor_.grad) &&
           std::all_of(tensor_.state, tensor_.state + stateCount_, inWords);
  }

  /// A tile of a paired() tensor, whose ends are both even.
  PairRun pairs(Range tile) const {
    const auto words = [](const View& view, size_t first) {
      return static_cast<uint32_t*>(view.data == nullptr ? nullptr : view.addressOf(first));
    };
    const size_t first = inValue(tile).begin;
    PairRun run{{tile.size() / 2, words(tensor_.value, first), words(tensor_.grad, tile.begin), {}},
                ownNoise_,
                first};
    for (size_t i = 0; i < stateCount_; ++i) run.state[i] = words(tensor_.state[i], tile.begin);
    return run;
  }

  Run<T> load(Range tile, const T* grad) {
    const auto [weights, first] = tensor_.weights();
    Run<T> run{tile.size(), stage(weights, tile.shifted(first), value_, lead_), grad, {}, lead_};
    for (size_t i = 0; i < stateCount_; ++i) {
      if (tensor_.state[i].data != nullptr) run.state[i] = loadState(i, tile);
    }
    return run;
  }

  /// All operands of a dense tile.
  template <class Rule>
  Run<T> loadFor(const Rule& rule, Range tile) {
    Run<T> run =
        load(tile, rule.prescaled(stage(tensor_.grad, tile, grad_, lead_), tile.size(), grad_));
    if (tensor_.algorithm->lineOperands > 0) spreadLines(tile, rule, run);
    return run;
  }

  /// Hands that part of the run the number that its rule has made of their row's state.
  void spreadRow(T ofRow, Range part, Run<T>& run) {
    run.state[stateCount_] = state_[stateCount_];
    applyRun(ops::Fill<T>{ofRow}, {}, part.size(), state_[stateCount_] + part.begin);
  }

  void store(Range tile, const Run<T>& run) {
    // A rule that worked on the master copy or on a buffer has not written the value itself.
    if (tensor_.storage == Storage::kStochastic) {
      putStochastically(tensor_.value, 0, tile, run.value, 0);
    } else if (tensor_.master.data != nullptr || run.value == value_) {
      scatter(tensor_.value, inValue(tile), run.value, lead_);
    }
    for (unsigned i = 0; i < stateCount_; ++i) {
      if (run.state[i] == state_[i]) storeState(i, tile);
    }
  }

  /// Starts loading part of a table's row.
  void prefetch(Range tile) const {
    prefetch(tensor_.value, inValue(tile));
    prefetch(tensor_.grad, tile);
    prefetch(tensor_.master, tile);
    for (size_t i = 0; i < stateCount_; ++i) prefetch(tensor_.state[i], tile);
  }

  static void prefetch(const View& view, Range range) {
    if (view.data == nullptr) return;
    const char* const first = static_cast<const char*>(view.addressOf(range.begin));
    const size_t bytes = range.size() * sizeOf(view.type);
    for (size_t i = 0; i < bytes; i += 64) prefetchLine(first + i);
  }

 private:
  Range inValue(Range tile) const { return tile.shifted(tensor_.range.begin); }

  /// Gives each element its row's number and its column's. A tensor with lines is never cut.
  template <class Rule>
  void spreadLines(Range tile, const Rule& rule, Run<T>& run) {
    const Lines<T> lines(tensor_);
    const auto [slabs, height, width] = tensor_.slabs;
    T* const ofColumns =
        lines.columns() != nullptr ? run.state[stateCount_ + 1] = state_[stateCount_ + 1] : nullptr;
    size_t row = tile.begin / width;
    size_t col = tile.begin % width;
    for (size_t done = 0; done < tile.size(); ++row, col = 0) {
      const size_t count = atMost(width - col, tile.size() - done);
      const size_t slab = slabs > 1 ? row / height : 0;
      spreadRow(lines.ofRow(rule, row, slab), {done, done + count}, run);
      if (ofColumns != nullptr)
        std::copy_n(lines.columns() + slab * width + col, count, ofColumns + done);
      done += count;
    }
  }

  Block* blocksAt(size_t state, size_t element) const {
    return static_cast<Block*>(tensor_.state[state].data) + element / Block::kSize;
  }

  T* loadState(size_t i, Range tile) {
    if constexpr (std::is_same_v<T, float>) {
      if (holdsBlocks(tensor_.state[i])) {
        widenBlocks(state_[i], blocksAt(i, tile.begin), blocksFor(tile.size()));
        return state_[i];
      }
    }
    return stage(tensor_.state[i], tile, state_[i], lead_);
  }

  void storeState(unsigned i, Range tile) {
    const View& view = tensor_.state[i];
    if (view.type == kTypeOf<T>) return scatter(view, tile, state_[i]);
    if (!holdsBlocks(view))
      return putStochastically(view, tensor_.range.begin, tile, state_[i], i + 1);
    if constexpr (std::is_same_v<T, float>) {
      // A last block is filled up with zeros.
      std::fill(state_[i] + tile.size(), state_[i] + blocksFor(tile.size()) * Block::kSize, 0);
      forEachLap(inValue(tile), [&](Range lap) {
        const size_t first = lap.begin - tensor_.range.begin;
        narrowBlocks(blocksAt(i, first), state_[i] + (first - tile.begin), blocksFor(lap.size()),
                     tensor_.isSigned(i), noise_.nudges(lap.begin), noise_.ofLap(lap.begin, i + 1));
      });
    }
  }

  /// Stores a tile in a bfloat16 operand, which starts at the value's element `origin`.
  void putStochastically(const View& view, size_t origin, Range tile, const T* from,
                         unsigned operand) {
    if constexpr (std::is_same_v<T, float>) {
      if (tensor_.storage == Storage::kStochastic && !tensor_.mixed) {
        const size_t first = inValue(tile).begin;
        return forEachRow(view, tile.shifted(tensor_.range.begin - origin),
                          [&](void* to, size_t count, size_t done) {
                            narrowStochastically(static_cast<bfloat16*>(to), from + done, count,
                                                 ownNoise_, first + done, operand);
                          });
      }
      forEachLap(inValue(tile), [&](Range lap) {
        const float* const ofLap = from + (lap.begin - inValue(tile).begin);
        forEachRow(view, {lap.begin - origin, lap.end - origin},
                   [&](void* to, size_t count, size_t done) {
                     narrowStochastically(static_cast<bfloat16*>(to), ofLap + done, count,
                                          noise_.places(lap.begin + done),
                                          noise_.ofLap(lap.begin, operand));
                   });
      });
    }
  }

  const TensorEntry& tensor_;
  size_t stateCount_;
  /// Each loop prefetches what it reads itself. One burst for a tile would leave memory idle after
  /// it.
  size_t lead_;
  RoundingNoise ownNoise_;
  NoiseTables noise_;
  alignas(64) T value_[kTileSize];
  alignas(64) T grad_[kTileSize];
  alignas(64) T state_[kMostStates][kTileSize];
};

}  // namespace gradstep::detail::cpu
