#pragma once

#include <new>

#include "gradstep/matrix/cuda/BlockSum.cuh"
#include "gradstep/optimizers/algorithm/Lean.h"
#include "gradstep/optimizers/cuda/Average.cuh"
#include "gradstep/optimizers/cuda/ChunkWalk.cuh"
#include "gradstep/optimizers/cuda/MixedWalk.cuh"
#include "gradstep/optimizers/cuda/Rows.cuh"

// The kernels that depend on the algorithm. Each is launched over one batch, and passes over the
// tensors of other batches.
namespace gradstep::detail::cuda {

/// A stage that the algorithm does not have is null.
struct Stages {
  using Launcher = void (*)(const Step&, const Batch&);

  /// Fills the chunks' sums for kValueNorm and kDirectionNorm.
  Launcher measureDirection = nullptr;
  Launcher setFactors = nullptr;
  Launcher opening = nullptr;
  Launcher updateDense = nullptr;
  Launcher updateRows = nullptr;
  void (*advance)(const Step&, const LineJob&) = nullptr;
};

/// A tensor's rule, and the scale that the gradient takes on its way in.
template <class S, class T, bool kOpening>
struct ScaledRule {
  RuleOf<S, T, kOpening> rule;
  WideScale<T> scale;

  __device__ ScaledRule(const Step& step, const TensorEntry& tensor, const StepContext& context)
      : rule(makeRule<S, T, kOpening>(step.groups[tensor.group].settings.as<S>(), context)),
        scale(step.gradScaleOf<T>(tensor)) {}

  __device__ void advance(T& state, T norm, size_t length) const {
    AdvanceLine<RuleOf<S, T, kOpening>, T>{rule, scale, inverseRootOf<T>(length)}(state, norm);
  }
};

/// What a loop does to each element when it updates.
template <class S, class T, bool kOpening = false>
struct Update : ScaledRule<S, T, kOpening> {
  static constexpr bool kStores = true;
  struct Sums {
    __device__ void add(Sums /*none*/) const {}
  };

  Sums sums{};

  using ScaledRule<S, T, kOpening>::ScaledRule;

  template <class... State>
  __device__ void operator()(T& w, T g, State&... state) const {
    this->rule(w, this->scale(g), state...);
  }
};

/// And when it measures the direction.
template <class S, class T>
struct MeasureDirection : ScaledRule<S, T, false> {
  static constexpr bool kStores = false;
  struct Sums {
    SumSquares values;
    SumSquares directions;

    __device__ void add(const Sums& other) {
      values.add(other.values);
      directions.add(other.directions);
    }
  };

  Sums sums{};

  using ScaledRule<S, T, false>::ScaledRule;

  template <class... State>
  __device__ void operator()(T w, T g, State... copies) {
    sums.values.add(w);
    sums.directions.add(this->rule.direction(w, this->scale(g), copies...));
  }
};

/// Making a rule takes a hundred or so operations in double, which most GPUs do slowly. So one
/// thread makes it for the block. All threads must call this, once.
template <class Made, class... Arguments>
__device__ const Made& madeForBlock(const Arguments&... arguments) {
  __shared__ Pack<double> room[ceilDiv(sizeof(Made), kPackBytes)];
  if (threadIdx.x == 0) new (room) Made(arguments...);
  __syncthreads();
  return *reinterpret_cast<const Made*>(room);
}

/// A kernel is made for each arithmetic type, and one more for mixed tensors, whose walk wants more
/// registers. `Kind` is the type, or this.
struct Mixed;
template <class Kind>
using ArithmeticOf = std::conditional_t<std::is_same_v<Kind, Mixed>, float, Kind>;
template <class S>
inline constexpr unsigned kResidentBlocks<S, Mixed> = 2;

template <class S, class Kind, class Body>
__device__ typename Body::Sums walk(const ChunkWork<Body>& work) {
  if constexpr (std::is_same_v<Kind, Mixed>) {
    return runLoop<MixedWalk<S>>(work, 0, static_cast<uint32_t>(work.elements.size()));
  } else {
    return walkChunk<S, Kind>(work);
  }
}

/// One block per chunk.
template <class S, class Kind>
__global__ void __launch_bounds__(kBlockSize, (kResidentBlocks<S, Kind>))
    directionKernel(const Step step, const Batch batch) {
  const size_t chunk = batch.chunks.begin + blockIdx.x;
  const TensorEntry& tensor = tensorOfChunk(step, batch.tensors, chunk);
  if (!batch.holds(tensor) || !tensor.hasGrad || !step.updates()) return;
  using Work = ChunkWork<MeasureDirection<S, ArithmeticOf<Kind>>>;
  const auto sums = walk<S, Kind>(madeForBlock<Work>(step, tensor, chunk));
  const SumSquares values = sumInBlock(sums.values);
  const SumSquares directions = sumInBlock(sums.directions);
  if (threadIdx.x != 0) return;
  step.ofChunks(kValueNorm)[chunk] = values;
  step.ofChunks(kDirectionNorm)[chunk] = directions;
}

/// One thread per tensor.
template <class S>
__global__ void __launch_bounds__(kBlockSize) factorKernel(const Step step, const Batch batch) {
  const size_t index = batch.tensors.begin + threadInGrid();
  if (index < batch.tensors.end && batch.holds(step.tensors[index])) setFactor<S>(step, index);
}

/// One thread per line.
template <class S, class T>
__global__ void __launch_bounds__(kBlockSize) advanceKernel(const Step step, const LineJob job) {
  if (!step.updates()) return;
  const TensorEntry& tensor = step.tensors[job.tensor];
  const auto& rule = madeForBlock<Update<S, T>>(step, tensor, step.contextOf(tensor));
  const size_t i = threadInGrid();
  if (i < job.norms.size())
    rule.advance(static_cast<T*>(job.states)[i], job.norms.load<T>(i), job.length);
}

__device__ inline void zeroElements(const View& view, Range elements) {
#pragma unroll 1
  for (size_t i = elements.begin + threadIdx.x; i < elements.end; i += kBlockSize)
    view.store(i, 0.0F);
}

template <class S, class T, bool kOpening>
struct ChunkUpdate {
  ChunkWork<Update<S, T, kOpening>> work;
  ChunkAverage<T> average;

  __device__ ChunkUpdate(const Step& step, const TensorEntry& tensor, size_t chunk)
      : work(step, tensor, chunk), average(step, tensor, chunk) {}
};

/// One block per chunk.
template <class S, class Kind, bool kOpening>
__global__ void __launch_bounds__(kBlockSize, (kResidentBlocks<S, Kind>))
    updateKernel(const Step step, const Batch batch) {
  const size_t chunk = batch.chunks.begin + blockIdx.x;
  const TensorEntry& tensor = tensorOfChunk(step, batch.tensors, chunk);
  if (!batch.holds(tensor) || tensor.sparse || !(tensor.hasGrad || step.averages(tensor))) return;
  if (!step.updates()) {
    if (tensor.hasGrad && step.request.zeroGrad)
      zeroElements(tensor.grad, tensor.elementsOf(chunk));
    return;
  }
  const auto& [work, average] =
      madeForBlock<ChunkUpdate<S, ArithmeticOf<Kind>, kOpening>>(step, tensor, chunk);
  if (tensor.hasGrad) walk<S, Kind>(work);
  average.advance();
}

/// Updates one element of a sparse table. Its state is the optimizer's own, and has no gaps.
template <class S, class T, class Mode, class Rule, size_t... kState>
__device__ void updateInTable(const TensorEntry& table, size_t row, size_t col, T g,
                              const Rule& rule, const RoundingNoise& source,
                              std::index_sequence<kState...> /*all*/) {
  const size_t i = row * table.value.width + col;
  const std::conditional_t<std::is_same_v<Mode, StochasticMode>, RoundingNoise, LapNoise> noise(
      source);
  const auto load = [&](auto codec, const View& view, size_t at) {
    using Codec = decltype(codec);
    return view.data == nullptr ? T{0}
                                : Codec::widen(static_cast<typename Codec::Stored*>(view.data)[at]);
  };
  const auto store = [&](auto codec, const View& view, size_t at, T x, unsigned operand) {
    using Codec = decltype(codec);
    if (view.data == nullptr) return;
    static_cast<typename Codec::Stored*>(view.data)[at] = Codec::narrow(x, noise.of(i, operand));
  };
  // A table's state is in bfloat16 at the narrowest.
  using Narrow =
      std::conditional_t<std::is_same_v<T, float>, codecs::Stochastic, codecs::Nearest<T>>;
  [[maybe_unused]] const auto loadState = [&](const View& view) -> T {
    return view.type == kTypeOf<T> ? load(codecs::Nearest<T>{}, view, i) : load(Narrow{}, view, i);
  };
  [[maybe_unused]] const auto storeState = [&](const View& view, T x, unsigned operand) {
    view.type == kTypeOf<T> ? store(codecs::Nearest<T>{}, view, i, x, operand)
                            : store(Narrow{}, view, i, x, operand);
  };
  const View& weights = table.weights().view;
  T w = load(typename Mode::Weights{}, weights, row * weights.stride + col);
  [[maybe_unused]] T state[]{loadState(table.state[kState])..., 0};
  rule(w, g, state[kState]...);
  store(typename Mode::Weights{}, weights, row * weights.stride + col, w, 0);
  if constexpr (Mode::kHasMaster)
    store(typename Mode::Value{}, table.value, row * table.value.stride + col, w, 0);
  (storeState(table.state[kState], state[kState], kState + 1), ...);
}

/// Advances a table's state per row, if it has any, and returns the rule for that row's elements.
/// All lanes of a warp must call it.
template <class S, class T>
__device__ auto enterLine(const Update<S, T>& update, const TensorEntry& table,
                          const SparseGrad& sparse, size_t row, Range group) {
  if constexpr (kLineOperandsOf<S> == 0) {
    return update;
  } else {
    const double norm = normOfRow<T>(sparse, group, table.value.width);
    if (threadIdx.x % kWarpSize == 0)
      update.advance(static_cast<T*>(table.lines[kRowStates])[row], T(norm), table.value.width);
    __syncwarp();
    return
        [&update, ofRow = Lines<T>(table).ofRow(update.rule, row, 0)](T& w, T g, auto&... state) {
          T operand = ofRow;
          update(w, g, state..., operand);
        };
  }
}

template <class S, class T>
__global__ void __launch_bounds__(kBlockSize, (kResidentBlocks<S, T>))
    updateRowsKernel(const Step step, const Batch batch, const __grid_constant__ TableGrads grads) {
  const SparseGrad& sparse = grads.tables[blockIdx.y];
  const TensorEntry& table = step.tensors[sparse.tensor];
  if (!batch.holds(table) || !step.updates()) return;
  const RoundingNoise noise = step.noiseOf(table);

  const auto updateRow = [&](const auto& plain, size_t row, Range group) {
    const auto rule = enterLine<S, T>(plain, table, sparse, row, group);
    for (size_t col = threadIdx.x % kWarpSize; col < table.value.width; col += kWarpSize) {
      const T g = mergedGradient<T>(sparse, group, col);
      visitMode<T>(table.storage, [&](auto mode) {
        updateInTable<S, T, decltype(mode)>(table, row, col, g, rule, noise,
                                            std::make_index_sequence<kOperandsOf<S>>{});
      });
    }
  };

  if constexpr (Definition<S>::kSparse == SparseRows::kLazy) {
    const auto rule = madeForBlock<Update<S, T>>(step, table, step.contextOf(table));
    forWarpRows(sparse, table, [&](size_t row, Range group) { updateRow(rule, row, group); });
  } else {
    forWarpRows(sparse, table, [&](size_t row, Range group) {
      StepContext context = step.contextOf(table);
      if (!step.enterRow(table, row, context, [] { __syncwarp(); })) return;
      updateRow(Update<S, T>(step, table, context), row, group);
    });
  }
}

template <class S>
void measureDirection(const Step& step, const Batch& batch) {
  if constexpr (kMayBeMixed<S>) {
    if (batch.mixed)
      return launch(step.device, {batch.chunks.size()}, directionKernel<S, Mixed>, step, batch);
  }
  launch(step.device, {batch.chunks.size()},
         batch.isDouble ? directionKernel<S, double> : directionKernel<S, float>, step, batch);
}

template <class S>
void setFactors(const Step& step, const Batch& batch) {
  launch(step.device, gridFor(batch.tensors.size()), factorKernel<S>, step, batch);
}

template <class S>
void advance(const Step& step, const LineJob& job) {
  launch(
      step.device, gridFor(job.norms.size()),
      step.hostTensors[job.tensor].isDouble() ? advanceKernel<S, double> : advanceKernel<S, float>,
      step, job);
}

template <class S, bool kOpening>
void updateDense(const Step& step, const Batch& batch) {
  if constexpr (kRareStates<S> != 0) {
    // A graph must be ready for settings that come to need the state.
    if ((batch.absent & kRareStates<S>) != 0 && !gpuMemory().capturing(step.device))
      return updateDense<Lean<S>, kOpening>(step, batch);
  }
  if constexpr (kMayBeMixed<S>) {
    if (batch.mixed)
      return launch(step.device, {batch.chunks.size()}, updateKernel<S, Mixed, kOpening>, step,
                    batch);
  }
  launch(step.device, {batch.chunks.size()},
         batch.isDouble ? updateKernel<S, double, kOpening> : updateKernel<S, float, kOpening>,
         step, batch);
}

template <class S>
void updateRows(const Step& step, const Batch& batch) {
  forEachTableGrads(step.sparse, [&](const TableGrads& grads) {
    launch(step.device, grads.grid(),
           batch.isDouble ? updateRowsKernel<S, double> : updateRowsKernel<S, float>, step, batch,
           grads);
  });
}

template <class S>
const Stages* stagesOf() {
  static const Stages stages = [] {
    Stages made{.updateDense = updateDense<S, false>};
    if constexpr (Definition<S>::kWholeMatrix) made.opening = updateDense<S, true>;
    if constexpr (kHasDirection<S>) made.measureDirection = measureDirection<S>;
    if constexpr (kLineOperandsOf < S >> 0) made.advance = advance<S>;
    if constexpr (kHasFactor<S>) made.setFactors = setFactors<S>;
    if constexpr (Definition<S>::kSparse != SparseRows::kRefused) made.updateRows = updateRows<S>;
    return made;
  }();
  return &stages;
}

}  // namespace gradstep::detail::cuda
