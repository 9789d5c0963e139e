#pragma once

#include "gradstep/optimizers/cuda/Cursor.cuh"
#include "gradstep/optimizers/cuda/LineCursor.cuh"
#include "gradstep/optimizers/step/Step.h"

// How a block walks a chunk of a tensor's operands. It picks one loop, made for the storage mode
// and the layout, in which every load of a round is issued before the first is waited for.
namespace gradstep::detail::cuda {

/// How many blocks share a multiprocessor. Three leave a thread 80 registers, which hold a round of
/// 64 bytes and a rule of 32. With other than no state or two, a round is larger, and would spill.
template <class S, class T>
inline constexpr unsigned kResidentBlocks =
    sizeof(T) == sizeof(float) && !kHasDirection<S> && kLineOperandsOf<S> == 0 &&
            sizeof(RuleOf<S, T>) <= 32 &&
            (kOperandsOf<S> == 0 || (kOperandsOf<S> == 2 && kOptionalStates<S> == 0))
        ? 3
        : 2;
/// A thread's share of the 48 KB that each multiprocessor must have in flight to keep the fastest
/// memory busy.
template <class S, class T>
inline constexpr size_t kBytesInFlight = size_t{48} * 1024 / kBlockSize / kResidentBlocks<S, T>;

/// The one among `tensors` that a chunk belongs to.
__device__ inline const TensorEntry& tensorOfChunk(const Step& step, Range tensors, size_t chunk) {
  size_t low = tensors.begin;
  size_t high = tensors.end - 1;
  while (low < high) {
    const size_t middle = (low + high) / 2;
    if (step.tensors[middle].chunks.end > chunk) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return step.tensors[low];
}

template <class S, class T, class Mode, size_t kIndex>
using StateCodecOf = std::conditional_t<(kWideOperands<S> >> kIndex & 1U) != 0, codecs::Nearest<T>,
                                        typename Mode::State>;

/// A gradient whose type is looked at as the loop runs, so that no loop is made per type.
struct AnyGradient;

/// A loop over the elements of algorithm S's operands. With one lane it takes any layout and any
/// gradient; with more, all operands must be contiguous and aligned, and the gradient a `Grad`.
template <class S, class T, class Mode, class Grad, size_t kLanes,
          class = std::make_index_sequence<kOperandsOf<S>>>
class ChunkWalk;

template <class S, class T, class Mode, class Grad, size_t kLanes, size_t... kState>
class ChunkWalk<S, T, Mode, Grad, kLanes, std::index_sequence<kState...>> {
 public:
  /// `elements` are counted from the tensor's range.begin.
  __device__ ChunkWalk(const TensorEntry& tensor, RoundingNoise noise, Range elements)
      : tensor_(tensor),
        noise_(noise),
        begin_(elements.begin),
        first_(tensor.range.begin + elements.begin),
        count_(static_cast<uint32_t>(elements.size())),
        rows_(tensor.value.width, first_, count_),
        lines_(tensor, first_) {}

  /// Calls body(w, g, state...) on each of this thread's elements, widened. With kStores it then
  /// keeps what the body made of them.
  template <bool kStores, class Body>
  __device__ void run(bool zeroGrad, Body& body) {
    const auto [source, first] = tensor_.weights();
    const auto weights = cursor<!Mode::kHasMaster>(source, first);
    const auto value = cursor<true>(tensor_.value, tensor_.range.begin);
    const auto grad = cursor<true>(tensor_.grad, 0);
    const ElementType gradType = tensor_.grad.type;
    [[maybe_unused]] const Cursor<kStridedState && !kPacked> states[]{
        cursor<kStridedState>(tensor_.state[kState], 0)..., cursor<kStridedState>({}, 0)};

#pragma unroll 1
    for (uint32_t index = threadIdx.x * kLanes; index < count_; index += kPacks * kHop) {
      const Round<Spot> spots = spotsFrom(index);
      const auto update = [&](auto loadedWeights, auto... loadedStates) {
        // The gradient comes last: converting it waits, and by then all else is under way.
        const auto loadedGrad = takeGradient(grad, gradType, spots, zeroGrad);
#pragma unroll
        for (size_t turn = 0; turn < kPacks; ++turn) {
          // The first pack needs no test, so if it came first a short rule could be scheduled among
          // the loads. A LineCursor must have it first, and a walk that only sums does better so.
          constexpr bool kBackward = kStores && kLineOperandsOf<S> == 0;
          const size_t p = kBackward ? kPacks - 1 - turn : turn;
          const Spot spot = spots.of[p];
          if (!spot.inChunk && kBackward) continue;
          if (!spot.inChunk) break;
          Pack<typename Mode::Value::Stored, kLanes> values;
#pragma unroll
          for (uint32_t k = 0; k < kLanes; ++k) {
            values.lane[k] =
                updateLane(body, spot, k, loadedWeights.of[p].lane[k],
                           static_cast<T>(loadedGrad.of[p].lane[k]), loadedStates.of[p].lane[k]...);
          }
          if constexpr (kStores) {
            store<false>(weights, spot, loadedWeights.of[p]);
            if constexpr (Mode::kHasMaster) store<false>(value, spot, values);
            (store<kOptional<kState>>(states[kState], spot, loadedStates.of[p]), ...);
          }
        }
      };
      update(
          load<typename Mode::Weights::Stored, false>(weights, spots),
          load<typename StateCodec<kState>::Stored, kOptional<kState>>(states[kState], spots)...);
    }
  }

 private:
  static constexpr bool kPacked = kLanes > 1;
  static constexpr uint32_t kHop = kBlockSize * kLanes;
  /// Optimizer's own state has no gaps. That of the *Apply functions that take norms may.
  static constexpr bool kStridedState =
      Definition<S>::kNorms != 0 && std::is_same_v<Mode, PlainMode<T>>;

  template <size_t kIndex>
  using StateCodec = StateCodecOf<S, T, Mode, kIndex>;
  template <size_t kIndex>
  static constexpr bool kOptional = (kOptionalStates<S> >> kIndex & 1U) != 0;

  /// Of one pack of each operand that is always there.
  static constexpr size_t kBytesLoaded =
      kLanes * (sizeof(typename Mode::Weights::Stored) +
                sizeof(std::conditional_t<kPacked, Grad, typename Mode::Value::Stored>) +
                (0 + ... + (kOptional<kState> ? 0 : sizeof(typename StateCodec<kState>::Stored))));
  /// Of each operand, in a round. A single element costs a register however small it is, which
  /// limits how many of those there can be.
  static constexpr size_t kPacks =
      std::min<size_t>(ceilDiv(kBytesInFlight<S, T>, kBytesLoaded), kPacked ? 8 : 4);

  template <class Item>
  struct Round {
    Item of[kPacks];
  };

  template <bool kGaps>
  __device__ Cursor<kGaps && !kPacked> cursor(const View& view, size_t first) const {
    return {view, first + begin_, rows_.first()};
  }

  __device__ Round<Spot> spotsFrom(uint32_t first) const {
    Round<Spot> spots;
#pragma unroll
    for (uint32_t p = 0; p < kPacks; ++p) {
      const uint32_t index = first + p * kHop;
      spots.of[p] = {first + size_t{p} * kHop, kPacked ? 0 : rows_.endsBefore(index),
                     p == 0 || index < count_};
    }
    return spots;
  }

  template <class Stored, bool kMayBeAbsent, class From>
  __device__ static Round<Pack<Stored, kLanes>> load(const From& from, const Round<Spot>& spots) {
    Round<Pack<Stored, kLanes>> packs{};
#pragma unroll
    for (size_t p = 0; p < kPacks; ++p) {
      if (spots.of[p].inChunk && (!kMayBeAbsent || from.exists()))
        packs.of[p] = from.template at<Stored, kLanes>(spots.of[p]);
    }
    return packs;
  }

  template <class From>
  __device__ static auto takeGradient(const From& from, ElementType type, const Round<Spot>& spots,
                                      bool zero) {
    const auto take = [&](auto stored) {
      const auto loaded = load<decltype(stored), false>(from, spots);
#pragma unroll
      for (const Spot& spot : spots.of) {
        if (zero && spot.inChunk) from.template at<decltype(stored), kLanes>(spot) = {};
      }
      return loaded;
    };
    if constexpr (kPacked) {
      return take(Grad{});
    } else {
      return visitFloating(type, [&](auto stored) {
        const auto loaded = take(stored);
        Round<Pack<T, 1>> converted;
#pragma unroll
        for (size_t p = 0; p < kPacks; ++p)
          converted.of[p] = {static_cast<T>(loaded.of[p].lane[0])};
        return converted;
      });
    }
  }

  /// Widens one lane of each operand, runs the body and narrows them again. Returns the value.
  template <class Body>
  __device__ auto updateLane(Body& body, Spot spot, uint32_t lane,
                             typename Mode::Weights::Stored& weights, T g,
                             typename StateCodec<kState>::Stored&... stored) {
    T w = Mode::Weights::widen(weights);
    [[maybe_unused]] T state[]{StateCodec<kState>::widen(stored)..., 0};
    lines_.call(body, static_cast<uint32_t>(spot.index) + lane, w, g, state[kState]...);
    // The compiler shares the hash between the two lanes of a pair.
    const auto element = static_cast<uint32_t>(first_ % 2 + spot.index);
    const uint32_t hash = noise_.hashOf(static_cast<uint32_t>(first_ / 2) + element / 2 + lane / 2);
    const auto noise = [hash, odd = (kPacked ? lane : element) % 2 != 0](unsigned operand) {
      return RoundingNoise::ofElement(hash, operand, odd);
    };
    weights = Mode::Weights::narrow(w, noise(0));
    ((stored = StateCodec<kState>::narrow(state[kState], noise(kState + 1))), ...);
    return Mode::Value::narrow(w, noise(0));
  }

  template <bool kMayBeAbsent, class To, class Stored>
  __device__ static void store(const To& to, Spot spot, const Pack<Stored, kLanes>& pack) {
    if (!kMayBeAbsent || to.exists()) to.template at<Stored, kLanes>(spot) = pack;
  }

  const TensorEntry& tensor_;
  RoundingNoise noise_;
  size_t begin_;
  size_t first_;  ///< counted in the whole value
  uint32_t count_;
  ChunkRows rows_;
  LineCursor<T, kLineOperandsOf<S>> lines_;
};

/// A block's work. It is kept in shared memory, so that it takes no registers while a loop runs.
template <class Body>
struct ChunkWork {
  const TensorEntry* entry;
  Body body;
  Range elements;
  RoundingNoise noise;
  bool zeroGrad;

  __device__ ChunkWork(const Step& step, const TensorEntry& of, size_t chunk)
      : entry(&of),
        body(step, of, step.contextOf(of)),
        elements(of.elementsOf(chunk)),
        noise(step.noiseOf(of)),
        zeroGrad(step.request.zeroGrad) {}

  __device__ const TensorEntry& tensor() const { return *inDeviceMemory(entry); }
};

/// A function of its own for each loop, or the compiler would keep in registers whatever any two of
/// them share, and spill.
template <class Loop, class Body>
GRADSTEP_OUTLINED typename Body::Sums runAlone(const TensorEntry& tensor, RoundingNoise noise,
                                               Range elements, bool zeroGrad, Body body) {
  Loop(tensor, noise, elements).template run<Body::kStores>(Body::kStores && zeroGrad, body);
  return body.sums;
}

/// On `count` elements of the chunk, from `first` on.
template <class Loop, class Body>
__device__ typename Body::Sums runLoop(const ChunkWork<Body>& work, uint32_t first,
                                       uint32_t count) {
  return runAlone<Loop>(work.tensor(), work.noise,
                        Range{0, count}.shifted(work.elements.begin + first), work.zeroGrad,
                        work.body);
}

/// Whether every operand is contiguous, and aligned for packs of that many lanes.
__device__ inline bool suitsPacks(const TensorEntry& tensor, size_t lanes, size_t operands) {
  const auto suits = [lanes](const View& view, size_t first) {
    const size_t unit = sizeOf(view.type);
    return view.contiguous() &&
           (reinterpret_cast<uintptr_t>(view.data) + first * unit) % (lanes * unit) == 0;
  };
  // The lanes of a pack must also pair up as the noise does.
  bool all = suits(tensor.value, tensor.range.begin) && suits(tensor.grad, 0) &&
             (tensor.storage != Storage::kStochastic || tensor.range.begin % 2 == 0);
  for (size_t s = 0; s != operands; ++s) all = all && suits(tensor.state[s], 0);
  return all;
}

/// The widest operand takes 16 bytes at a time.
template <class S, class T, class Mode, class Grad>
inline constexpr size_t kLanesOf = kPackBytes / (sizeof(typename Mode::Weights::Stored) == 2 &&
                                                         sizeof(Grad) == 2 && kWideOperands<S> == 0
                                                     ? 2
                                                     : sizeof(T));

/// How much of the chunk makes whole packs: none, unless the tensor suits them.
template <class S, class T, class Mode, class Grad>
__device__ uint32_t countInPacks(const TensorEntry& tensor, Range elements) {
  constexpr size_t kLanes = kLanesOf<S, T, Mode, Grad>;
  if (tensor.grad.type != kTypeOf<Grad> || !suitsPacks(tensor, kLanes, kOperandsOf<S>)) return 0;
  return static_cast<uint32_t>(elements.size() / kLanes * kLanes);
}

/// Walks the whole packs, if the gradient is of one of these types, and then the rest.
template <class S, class T, class Mode, class... Grads, class Body>
__device__ void walkInMode(const ChunkWork<Body>& work, typename Body::Sums& sums) {
  const auto walkPacks = [&](auto grad) {
    using Grad = decltype(grad);
    const uint32_t count = countInPacks<S, T, Mode, Grad>(work.tensor(), work.elements);
    if (count > 0)
      sums = runLoop<ChunkWalk<S, T, Mode, Grad, kLanesOf<S, T, Mode, Grad>>>(work, 0, count);
  };
  (walkPacks(Grads{}), ...);
  // Counted again, since those loops may leave no register to keep it in.
  const uint32_t done = (countInPacks<S, T, Mode, Grads>(work.tensor(), work.elements) + ...);
  const auto left = static_cast<uint32_t>(work.elements.size() - done);
  if (left > 0) sums.add(runLoop<ChunkWalk<S, T, Mode, AnyGradient, 1>>(work, done, left));
}

/// Calls body(w, g, state...) on this thread's part of a dense chunk, and returns the sums that it
/// gathered. With Body::kStores it keeps the results, and zeroes the gradient if the step asks.
template <class S, class T, class Body>
__device__ typename Body::Sums walkChunk(const ChunkWork<Body>& work) {
  typename Body::Sums sums{};
  visitMode<T>(work.tensor().storage, [&](auto mode) {
    using Mode = decltype(mode);
    using Stored = typename Mode::Value::Stored;
    if constexpr (std::is_same_v<Stored, bfloat16>) {
      walkInMode<S, T, Mode, Stored, float>(work, sums);
    } else {
      walkInMode<S, T, Mode, Stored>(work, sums);
    }
  });
  return sums;
}

}  // namespace gradstep::detail::cuda
