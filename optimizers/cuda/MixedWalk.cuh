#pragma once

#include "gradstep/matrix/cuda/PackAccess.cuh"
#include "gradstep/optimizers/cuda/Cursor.cuh"
#include "gradstep/optimizers/cuda/LineCursor.cuh"
#include "gradstep/optimizers/step/Step.h"

// How a block of threads walks a chunk whose state is kept otherwise than its mode would keep it.
// A warp takes the 128 elements of a Block at a time, whatever the state is in. There are too many
// combinations for a loop each, so each operand's codec is picked as the loop comes to it.
namespace gradstep::detail::cuda {

/// A thread's part of 128 elements. Item j is element 32 * j + lane, as in a Block's words.
template <class Item>
struct Four {
  Item of[4];
};

template <class Make>
__device__ auto fourOf(const Make& make) {
  return Four<decltype(make(0U))>{make(0U), make(1U), make(2U), make(3U)};
}

/// An operand as it was loaded: nothing waits for memory until it is widened. Of a Block, it holds
/// the lane's word and then the scale.
using Unwidened = Four<uint32_t>;

template <class From>
__device__ Unwidened loadNumbers(const From& from, ElementType type, const Four<Spot>& spots) {
  const auto load = [&](auto stored) {
    using Stored = decltype(stored);
    return fourOf([&](unsigned j) {
      return spots.of[j].inChunk ? from.template at<Stored>(spots.of[j]).lane[0] : Stored{};
    });
  };
  if (type == ElementType::kFloat) return load(uint32_t{});
  if (is16Bit(type)) {
    return fourOf([halves = load(uint16_t{})](unsigned j) -> uint32_t { return halves.of[j]; });
  }
  return fourOf(
      [wide = load(double{})](unsigned j) { return bitCast<uint32_t>(float(wide.of[j])); });
}

__device__ inline Four<float> widenNumbers(const Unwidened& loaded, ElementType type) {
  if (!is16Bit(type)) return bitCast<Four<float>>(loaded);
  return fourOf([&](unsigned j) { return widen16(static_cast<uint16_t>(loaded.of[j]), type); });
}

// The slow ways, for a Block with an infinity or a NaN.

GRADSTEP_OUTLINED inline Four<float> widenAny(uint32_t codes, BlockScale scale) {
  return fourOf([&](unsigned j) { return scale.widen(codes, j); });
}

GRADSTEP_OUTLINED inline uint32_t narrowAny(Four<float> x, Four<uint32_t> noise, BlockScale scale) {
  const auto code = [&](unsigned j) {
    return scale.narrow(x.of[j], BlockScale::nudgeOf(noise.of[j]), j);
  };
  return code(0) | code(1) | code(2) | code(3);
}

template <bool kSigned>
__device__ Four<float> widenBlock(const Unwidened& loaded) {
  const BlockScale scale{loaded.of[1]};
  if (!scale.allFinite()) return widenAny(loaded.of[0], scale);
  return fourOf([&](unsigned j) { return scale.widenFinite(loaded.of[0], j, kSigned); });
}

__device__ inline uint32_t largestInWarp(const Four<uint32_t>& own) {
  uint32_t largest = atLeast(atLeast(own.of[0], own.of[1]), atLeast(own.of[2], own.of[3]));
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
    largest = atLeast(largest, __shfl_xor_sync(0xffffffffU, largest, distance));
  return largest;
}

/// All lanes of a warp must call it.
template <bool kSigned>
__device__ void storeBlock(Block& to, const Four<float>& x, const Four<uint32_t>& noise) {
  const unsigned lane = threadIdx.x % kWarpSize;
  const uint32_t largest =
      largestInWarp(fourOf([&](unsigned j) { return magnitudeBits(x.of[j]); }));
  BlockScale scale = BlockScale::of(largest, kSigned, true);
  if (largest < kInfinityBits) {
    const auto code = [&](unsigned j) {
      return scale.narrowFinite(kSigned ? x.of[j] : std::fabs(x.of[j]),
                                BlockScale::nudgeOf(noise.of[j]), j, kSigned);
    };
    to.codes[lane] = code(0) | code(1) | code(2) | code(3);
  } else {
    const auto finite = [&](unsigned j) { return isFinite(x.of[j]) ? magnitudeBits(x.of[j]) : 0; };
    scale = BlockScale::of(largestInWarp(fourOf(finite)), kSigned, false);
    to.codes[lane] = narrowAny(x, noise, scale);
  }
  if (lane == 0) to.scale = scale.word;
}

/// A loop over the elements of algorithm S's operands, in float.
template <class S, class = std::make_index_sequence<kOperandsOf<S>>>
class MixedWalk;

template <class S, size_t... kState>
class MixedWalk<S, std::index_sequence<kState...>> {
 public:
  /// `elements` are counted from the tensor's range.begin.
  __device__ MixedWalk(const TensorEntry& tensor, RoundingNoise noise, Range elements)
      : noise_(noise),
        storage_(tensor.storage),
        first_(tensor.range.begin + elements.begin),
        count_(static_cast<uint32_t>(elements.size())),
        hasGaps_(!tensor.value.contiguous() || !tensor.grad.contiguous()),
        rows_(tensor.value.width, first_, count_),
        weights_(tensor.weights().view, tensor.weights().first + elements.begin, rows_.first()),
        value_(tensor.value, first_, rows_.first()),
        grad_(tensor.grad, elements.begin, rows_.first()),
        gradType_(tensor.grad.type),
        states_{StateCursor(tensor.state[kState], elements.begin)...},
        lines_(tensor, first_) {}

  /// As ChunkWalk::run(). All threads of the block must call it.
  template <bool kStores, class Body>
  __device__ void run(bool zeroGrad, Body& body) {
    uint32_t start = threadIdx.x / kWarpSize * Block::kSize;
    // Every hop is of whole laps, so a thread keeps its places.
    const Four<uint32_t> places = fourOf(
        [&](unsigned j) { return noise_.ofPlace((first_ + indexOf(start, j)) % LapNoise::kLap); });
    Loaded next = load(start);
#pragma unroll 1
    for (; start < count_; start += kHop) {
      // The next block is on its way while this one is worked on.
      const Loaded loaded = next;
      next = load(start + kHop);
      update<kStores>(body, start, loaded, places, zeroGrad);
    }
  }

 private:
  static constexpr uint32_t kHop = kBlockSize / kWarpSize * Block::kSize;
  static_assert(kHop % LapNoise::kLap == 0 && Block::kWords == kWarpSize);

  template <size_t kIndex>
  static constexpr bool kWide = (kWideOperands<S> >> kIndex & 1U) != 0;
  template <size_t kIndex>
  static constexpr bool kSigned = (kNonNegativeStates<S> >> kIndex & 1U) == 0;

  /// The optimizer's own state has no gaps.
  struct StateCursor : Cursor<false> {
    ElementType type;

    __device__ StateCursor(const View& view, size_t first)
        : Cursor<false>(view, holdsBlocks(view) ? first / Block::kSize * kBlockWidth : first, 0),
          type(view.type) {}

    __device__ Block& blockAt(uint32_t start) const {
      return *reinterpret_cast<Block*>(&at<int32_t>({start / Block::kSize * kBlockWidth, 0, true}));
    }
  };

  struct Loaded {
    Unwidened weights;
    Unwidened states[sizeof...(kState)];
    Unwidened grad;
  };

  __device__ static uint32_t indexOf(uint32_t start, unsigned j) {
    return start + j * kWarpSize + threadIdx.x % kWarpSize;
  }

  __device__ Four<Spot> spotsFrom(uint32_t start) const {
    Four<uint32_t> rows{};
    if (hasGaps_) rows = fourOf([&](unsigned j) { return rows_.endsBefore(indexOf(start, j)); });
    return fourOf([&](unsigned j) {
      return Spot{size_t{indexOf(start, 0)} + size_t{j} * kWarpSize, rows.of[j],
                  indexOf(start, j) < count_};
    });
  }

  __device__ ElementType weightsType() const {
    return storage_ == Storage::kStochastic ? ElementType::kBfloat16 : ElementType::kFloat;
  }

  template <size_t kIndex>
  __device__ ElementType typeOf() const {
    return kWide<kIndex> ? ElementType::kFloat : states_[kIndex].type;
  }

  __device__ Loaded load(uint32_t start) const {
    if (start >= count_) return {};
    const Four<Spot> spots = spotsFrom(start);
    return {loadNumbers(weights_, weightsType(), spots),
            {loadState<kState>(start, spots)...},
            loadNumbers(grad_, gradType_, spots)};
  }

  template <size_t kIndex>
  __device__ Unwidened loadState(uint32_t start, const Four<Spot>& spots) const {
    const StateCursor& state = states_[kIndex];
    if (!state.exists()) return {};
    if (typeOf<kIndex>() == ElementType::kFloat)
      return loadNumbers(state, ElementType::kFloat, spots);
    if (typeOf<kIndex>() == ElementType::kBfloat16)
      return loadNumbers(state, ElementType::kBfloat16, spots);
    const Block& block = state.blockAt(start);
    return {block.codes[threadIdx.x % kWarpSize], block.scale};
  }

  template <size_t kIndex>
  __device__ Four<float> widenState(const Unwidened& loaded) const {
    if (typeOf<kIndex>() == kBlocksType) return widenBlock<kSigned<kIndex>>(loaded);
    return widenNumbers(loaded, typeOf<kIndex>() == ElementType::kBfloat16 ? ElementType::kBfloat16
                                                                           : ElementType::kFloat);
  }

  template <bool kStores, class Body>
  __device__ void update(Body& body, uint32_t start, const Loaded& loaded,
                         const Four<uint32_t>& places, bool zeroGrad) {
    const Four<Spot> spots = spotsFrom(start);
    Four<float> w = widenNumbers(loaded.weights, weightsType());
    const Four<float> g = widenNumbers(loaded.grad, gradType_);
    Four<float> states[]{widenState<kState>(loaded.states[kState])...};
#pragma unroll
    for (unsigned j = 0; j < 4; ++j) {
      if (spots.of[j].inChunk) {
        lines_.call(body, indexOf(start, j), w.of[j], g.of[j], states[kState].of[j]...);
      } else {
        ((states[kState].of[j] = 0), ...);  // a last Block is filled up with zeros
      }
    }
    if constexpr (kStores) {
      const auto noise = [&](unsigned operand) {
        return fourOf([&](unsigned j) {
          return places.of[j] ^ noise_.ofLapAt(first_ + indexOf(start, j), operand);
        });
      };
      visitMode<float>(storage_, [&](auto mode) {
        using Mode = decltype(mode);
        store<typename Mode::Weights>(weights_, spots, w, noise(0));
        if constexpr (Mode::kHasMaster) store<typename Mode::Value>(value_, spots, w, {});
      });
      (storeState<kState>(start, spots, states[kState], noise(kState + 1)), ...);
      if (!zeroGrad) return;
      visitFloating(gradType_, [&](auto stored) {
        store<codecs::Nearest<decltype(stored), float>>(grad_, spots, {}, {});
      });
    }
  }

  template <class Codec, class To>
  __device__ static void store(const To& to, const Four<Spot>& spots, const Four<float>& x,
                               const Four<uint32_t>& noise) {
#pragma unroll
    for (unsigned j = 0; j < 4; ++j) {
      if (spots.of[j].inChunk)
        to.template at<typename Codec::Stored>(spots.of[j]) = {Codec::narrow(x.of[j], noise.of[j])};
    }
  }

  template <size_t kIndex>
  __device__ void storeState(uint32_t start, const Four<Spot>& spots, const Four<float>& x,
                             const Four<uint32_t>& noise) const {
    const StateCursor& state = states_[kIndex];
    if (!state.exists()) return;
    if (typeOf<kIndex>() == kBlocksType)
      return storeBlock<kSigned<kIndex>>(state.blockAt(start), x, noise);
    if (typeOf<kIndex>() == ElementType::kBfloat16)
      return store<codecs::Stochastic>(state, spots, x, noise);
    store<codecs::Nearest<float>>(state, spots, x, noise);
  }

  LapNoise noise_;
  Storage storage_;
  size_t first_;  ///< counted in the whole value
  uint32_t count_;
  bool hasGaps_;
  ChunkRows rows_;
  Cursor<true> weights_;
  Cursor<true> value_;
  Cursor<true> grad_;
  ElementType gradType_;
  StateCursor states_[sizeof...(kState)];
  LineCursor<float, kLineOperandsOf<S>> lines_;
};

}  // namespace gradstep::detail::cuda
