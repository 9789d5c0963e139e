#pragma once

#include "gradstep/matrix/cuda/BlockSum.cuh"
#include "gradstep/optimizers/cuda/Access.cuh"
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
};

/// A rule, applied to the lanes that a TensorAccess has loaded.
template <class S, class T, bool kOpening = false>
class LaneRule {
 public:
  __device__ LaneRule(const Step& step, const TensorEntry& tensor, const StepContext& context)
      : rule_(makeRule<S, T, kOpening>(step.groups[tensor.group].settings.as<S>(), context)),
        scale_(step.plan->gradScale.as<T>()) {}

  template <class Loaded>
  __device__ void update(Loaded& x) const {
#pragma unroll
    for (size_t k = 0; k < x.value.kSize; ++k) updateLane(x, k, States{});
  }

  template <class Loaded>
  __device__ void measure(Loaded x, SumSquares& values, SumSquares& directions) const {
#pragma unroll
    for (size_t k = 0; k < x.value.kSize; ++k) {
      values.add(x.value.lane[k]);
      directions.add(directionOfLane(x, k, States{}));
    }
  }

 private:
  using States = std::make_index_sequence<kOperandsOf<S>>;

  template <class Loaded, size_t... kState>
  __device__ void updateLane(Loaded& x, size_t k, std::index_sequence<kState...> /*all*/) const {
    rule_(x.value.lane[k], scale_(x.grad.lane[k]), x.state[kState].lane[k]...);
  }

  template <class Loaded, size_t... kState>
  __device__ T directionOfLane(Loaded& x, size_t k, std::index_sequence<kState...> /*all*/) const {
    return rule_.direction(x.value.lane[k], scale_(x.grad.lane[k]), x.state[kState].lane[k]...);
  }

  RuleOf<S, T, kOpening> rule_;
  WideScale<T> scale_;
};

/// One block per chunk.
template <class S, class T>
__global__ void __launch_bounds__(kBlockSize) directionKernel(const Step step, const Batch batch) {
  const size_t chunk = batch.chunks.begin + blockIdx.x;
  const TensorEntry& tensor = tensorOfChunk(step, batch.tensors, chunk);
  if (!batch.holds(tensor) || !tensor.hasGrad || !step.updates()) return;
  const LaneRule<S, T> rule(step, tensor, step.contextOf(tensor));
  SumSquares values{};
  SumSquares directions{};
  forChunk<T, kOperandsOf<S>>(*step.clock, tensor, chunk, [&](const auto& access, size_t i) {
    rule.measure(access.load(i), values, directions);
  });
  values = sumInBlock(values);
  directions = sumInBlock(directions);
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

/// One block per chunk. Asking for three to a multiprocessor leaves registers enough not to spill.
template <class S, class T, bool kOpening>
__global__ void __launch_bounds__(kBlockSize, 3) updateKernel(const Step step, const Batch batch) {
  const size_t chunk = batch.chunks.begin + blockIdx.x;
  const TensorEntry& tensor = tensorOfChunk(step, batch.tensors, chunk);
  if (!batch.holds(tensor) || !tensor.hasGrad || tensor.sparse) return;
  const bool updates = step.updates();
  const LaneRule<S, T, kOpening> rule(step, tensor, step.contextOf(tensor));
  forChunk<T, kOperandsOf<S>>(*step.clock, tensor, chunk, [&](const auto& access, size_t i) {
    if (updates) {
      auto x = access.load(i);
      rule.update(x);
      access.store(i, x);
    }
    if (step.request.zeroGrad) access.zeroGradient(i);
  });
}

template <class S, class T>
__global__ void __launch_bounds__(kBlockSize)
    updateRowsKernel(const Step step, const Batch batch, const __grid_constant__ TableGrads grads) {
  const SparseGrad& sparse = grads.tables[blockIdx.y];
  const TensorEntry& table = step.tensors[sparse.tensor];
  if (!batch.holds(table) || !step.updates()) return;
  const size_t width = table.value.width;
  const TensorAccess<ByElement<T>, kOperandsOf<S>> access(*step.clock, table);

  forWarpRows(sparse, table, [&](size_t row, Range group) {
    StepContext context = step.contextOf(table);
    if constexpr (Definition<S>::kSparse != SparseRows::kLazy) {
      if (!step.enterRow(table, row, context, [] { __syncwarp(); })) return;
    }
    const LaneRule<S, T> rule(step, table, context);
    for (size_t col = threadIdx.x % kWarpSize; col < width; col += kWarpSize) {
      auto x = access.load(row * width + col);
      x.grad.lane[0] = mergedGradient<T>(sparse, group, col);
      rule.update(x);
      access.store(row * width + col, x);
    }
  });
}

template <class S>
void measureDirection(const Step& step, const Batch& batch) {
  launch(step.device, {batch.chunks.size()},
         batch.isDouble ? directionKernel<S, double> : directionKernel<S, float>, step, batch);
}

template <class S>
void setFactors(const Step& step, const Batch& batch) {
  launch(step.device, gridFor(batch.tensors.size()), factorKernel<S>, step, batch);
}

template <class S, bool kOpening>
void updateDense(const Step& step, const Batch& batch) {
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
    if constexpr (kHasFactor<S>) made.setFactors = setFactors<S>;
    if constexpr (Definition<S>::kSparse != SparseRows::kRefused) made.updateRows = updateRows<S>;
    return made;
  }();
  return &stages;
}

}  // namespace gradstep::detail::cuda
