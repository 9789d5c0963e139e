#pragma once

#include "gradstep/optimizers/cuda/Lines.cuh"
#include "gradstep/optimizers/cuda/Rows.cuh"
#include "gradstep/optimizers/cuda/Walk.cuh"
#include "gradstep/optimizers/step/Factors.h"

// The kernels that depend on the algorithm. Each is launched over one batch, and passes over the
// tensors of other batches.
namespace gradstep::detail::cuda {

struct Stages {
  /// Launches the algorithm's own kernels for one of its passes, if it has any.
  void (*launch)(Pass, const Step&, const Batch&);
};

/// In Average.cu. It serves all batches at once.
void moveAverages(const Step& step);

/// A tensor's rule, and the scale that the gradient takes on its way in.
template <class S, class T, Functor kFunctor = Functor::kRule>
struct ScaledRule {
  RuleOf<S, T, kFunctor> rule;
  WideScale<T> scale;

  __device__ ScaledRule(const Step& step, const TensorEntry& tensor, const StepContext& context)
      : rule(makeRule<S, T, kFunctor>(step.groups[tensor.group].settings.as<S>(), context)),
        scale(step.gradScaleOf<T>(tensor)) {}
};

/// What a thread block needs for one chunk.
template <class S, class T, Functor kFunctor, unsigned kUnused = kUnusedOperands<S, kFunctor>>
struct ChunkWork {
  ScaledRule<S, T, kFunctor> scaled;
  Chunk<kOperandsOf<S>, kUnused> chunk;

  __device__ ChunkWork(const Step& step, const TensorEntry& tensor, size_t index)
      : scaled(step, tensor, step.contextOf(tensor)), chunk(step, tensor, index, tensor.operands) {}

  /// Calls use(rule, operands...) on this thread's elements.
  template <unsigned kWritten, class Use>
  __device__ void walk(const TensorEntry& tensor, bool zeroGrad, const Use& use) const {
    const ScaledRule<S, T, kFunctor> own = scaled;
    LineCursor<T, kLineOperandsOf<S>> lines(tensor, chunk.first() - tensor.range.begin);
    const auto body = [&](uint32_t index, T& w, T g, auto&... state) {
      lines.call(use, own.rule, index, w, g = own.scale(g), state...);
    };
    chunk.template walk<T, kWritten>(zeroGrad, body);
  }
};

/// The dense tensor that this thread block's chunk belongs to, if it has work in the batch.
__device__ inline const TensorEntry* tensorOfBlock(const Step& step, const Batch& batch) {
  const TensorEntry& tensor = tensorOfChunk(step, batch.tensors, batch.chunks.begin + blockIdx.x);
  return batch.holds(tensor) && !tensor.sparse && tensor.hasGrad && tensor.range.size() > 0
             ? &tensor
             : nullptr;
}

/// One thread block per chunk, which takes its share of the sums that cross a Team's parts.
template <class S, class T>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks)
    crossingKernel(const Step step, const Batch batch, const Pass pass) {
  const size_t chunk = batch.chunks.begin + blockIdx.x;
  const TensorEntry& tensor = tensorOfChunk(step, batch.tensors, chunk);
  if (!batch.holds(tensor) || !tensor.hasCrossingLines() || !step.updates(tensor)) return;
  const auto& scaled = madeForBlock<ScaledRule<S, T>>(step, tensor, step.contextOf(tensor));
  const auto advance = [&](T& state, T meanSquare) { scaled.rule.advance(state, meanSquare); };
  double* const sums = step.crossingSums + tensor.firstCrossingSum;
  const Range share = tensor.shareOf(crossingSumsOf(tensor), {chunk, chunk + 1});
  for (size_t i = share.begin + threadIdx.x; i < share.end; i += kBlockSize) {
    pass == Pass::kSumCrossing ? void(sums[i] = crossingTerm<T>(tensor, i))
                               : takeCrossingSum<T>(tensor, i, sums[i], advance);
  }
}

/// One thread block per chunk, which takes its share of the tensor's lines.
template <class S, class T>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks)
    linesKernel(const Step step, const Batch batch, const Pass pass) {
  const TensorEntry* const tensor = tensorOfBlock(step, batch);
  if (tensor == nullptr || !step.updates(*tensor)) return;
  const size_t chunk = batch.chunks.begin + blockIdx.x;
  const auto& [rule, scale] =
      madeForBlock<ScaledRule<S, T>>(step, *tensor, step.contextOf(*tensor));
#pragma unroll 1
  for (size_t which = 0; which < kLineOperandsOf<S>; ++which) {
    const auto lines = which == 0 ? Lines<T>::rowsOf(*tensor) : Lines<T>::columnsOf(*tensor);
    if (pass == Pass::kSumLines) {
      sumLines(*tensor, chunk, lines, rule, scale);
    } else {
      const Range share = tensor->shareOf(lines.longCount(), {chunk, chunk + 1});
      for (size_t line = share.begin + threadIdx.x; line < share.end; line += kBlockSize)
        rule.advance(lines.states[line], lines.meanSquareOf(line));
    }
  }
}

/// One thread block per chunk. It takes the value's norm along with the direction's.
template <class S, class T>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks)
    directionKernel(const Step step, const Batch batch) {
  const TensorEntry* const tensor = tensorOfBlock(step, batch);
  if (tensor == nullptr || !step.updates(*tensor)) return;
  const size_t chunk = batch.chunks.begin + blockIdx.x;
  SumSquares values{};
  SumSquares directions{};
  madeForBlock<ChunkWork<S, T, Functor::kRule, 0>>(step, *tensor, chunk)
      .template walk<0>(*tensor, false, [&](const auto& rule, T w, auto... copies) {
        values.add(w);
        directions.add(rule.direction(w, copies...));
      });
  values = sumInBlock(values);
  directions = sumInBlock(directions);
  if (threadIdx.x != 0) return;
  step.ofChunks(kValueNorm)[chunk] = values;
  step.ofChunks(kDirectionNorm)[chunk] = directions;
}

/// One thread block per chunk.
template <class S, class T>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks)
    termsKernel(const Step step, const Batch batch) {
  constexpr size_t kSums = Definition<S>::kSums;
  const TensorEntry* const tensor = tensorOfBlock(step, batch);
  if (tensor == nullptr || step.chunksWithTerms(*tensor).size() == 0) return;
  const size_t chunk = batch.chunks.begin + blockIdx.x;
  Terms<T, kSums> own{};
  madeForBlock<ChunkWork<S, T, Functor::kTerms>>(step, *tensor, chunk)
      .template walk<kWrittenOperands<S, Functor::kTerms>>(
          *tensor, false, [&](const auto& termsOf, auto&... operands) {
            const Terms<T, kSums> terms = termsOf(operands...);
            for (size_t k = 0; k < kSums; ++k) own.of[k] += terms.of[k];
          });
  Sums sums{};
  for (size_t k = 0; k < kSums; ++k) sums.of[k] = sumInBlock(double{own.of[k]});
  if (threadIdx.x == 0) step.chunkTerms[chunk] = sums;
}

/// Thread 0 gets the sums. Every thread of the block must call it.
__device__ inline Sums sumInBlock(Sums sums) {
  for (double& sum : sums.of) sum = sumInBlock(sum);
  return sums;
}

/// One block.
template <class S>
__global__ void __launch_bounds__(kBlockSize)
    modelFactorKernel(const Step step, const size_t first) {
  __shared__ double factor;
  const ModelShare share{step, first, threadIdx.x, kBlockSize};
  const ModelShare::Total own = share.addUp();
  const ModelShare::Total total{sumInBlock(own.sums), sumInBlock(own.tensors)};
  if (threadIdx.x == 0) factor = share.factorFor<S>(total);
  __syncthreads();
  share.handOut(factor);
}

/// One thread per tensor.
template <class S>
__global__ void __launch_bounds__(kBlockSize) factorKernel(const Step step, const Batch batch) {
  const size_t index = batch.tensors.begin + threadInGrid();
  if (index < batch.tensors.end && batch.holds(step.tensors[index])) setFactor<S>(step, index);
}

/// One thread block per chunk. An *Apply call brings its tables in `single`.
template <class S, class T, Functor kFunctor>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks)
    mapKernel(Step step, const Batch batch, const __grid_constant__ SingleTables single) {
  if (step.single != nullptr) SingleTables::bind(step, &single);
  const TensorEntry* const tensor = tensorOfBlock(step, batch);
  if (tensor == nullptr) return;
  const size_t chunk = batch.chunks.begin + blockIdx.x;
  const bool zeroGrad = step.request.zeroGrad && kFunctor == Functor::kRule;
  if (!step.updates(*tensor)) {
    const Range elements = zeroGrad ? tensor->elementsOf(chunk) : Range{};
#pragma unroll 1
    for (size_t i = elements.begin + threadIdx.x; i < elements.end; i += kBlockSize)
      tensor->grad().view.store(i - tensor->grad().first, 0.0F);
    return;
  }
  madeForBlock<ChunkWork<S, T, kFunctor>>(step, *tensor, chunk)
      .template walk<kWrittenOperands<S, kFunctor>>(
          *tensor, zeroGrad, [](const auto& rule, auto&... operands) { rule(operands...); });
}

/// Updates one row of a table. All lanes of a warp must call it.
template <class S, class T>
__device__ void updateRow(const ScaledRule<S, T>& scaled, const TensorEntry& table,
                          const SparseGrad& sparse, size_t row, Range group, Noise noise) {
  constexpr size_t kCount = kOperandsOf<S>;
  const size_t width = table.value().width;
  [[maybe_unused]] T ofRow = 0;
  if constexpr (kLineOperandsOf<S> != 0) {
    const auto rows = Lines<T>::rowsOf(table);
    const T meanSquare =
        sumOfRow<T>(sparse, group, width, MeanSquare<T>{scaled.scale, rows.weight()});
    if (laneInWarp() == 0) scaled.rule.advance(rows.states[row], meanSquare);
    __syncwarp();
    ofRow = scaled.rule.ofRow(rows.states[row], 0);
  }
  for (size_t column = 0; column < width; column += kRunSize) {
    const Place place{row * width + column, row, row * table.blocks.perRow() + column / kRunSize};
    const Elements<T> run[]{
        {{0, static_cast<uint32_t>(atMost<size_t>(width - column, kRunSize)), 0}, {}}};
    Cursor cursors[kCount];
    typename Elements<T>::Loaded loaded[kCount][1];
#pragma unroll
    for (size_t i = 0; i < kCount; ++i) {
      if (i != kGrad) cursors[i] = table.operands[i].at(place);
      Elements<T>::load(cursors[i], run, loaded[i]);
    }
    const auto body = [&](uint32_t index, T& w, T /*absent*/, auto&... state) {
      const T g = scaled.scale(mergedGradient<T>(sparse, group, column + index));
      if constexpr (kLineOperandsOf<S> != 0) {
        T own = ofRow;
        scaled.rule(w, g, state..., own);
      } else
        scaled.rule(w, g, state...);
    };
    processRun<kWrittenOperands<S, Functor::kRule>>(
        run[0], cursors, [&](size_t i) { return loaded[i][0]; }, {noise, place.index}, body,
        std::make_index_sequence<kCount>{});
  }
}

/// In double it may need all the registers that one block can have.
template <class S, class T>
__global__ void __launch_bounds__(kBlockSize, std::is_same_v<T, double> ? 1 : kResidentBlocks)
    rowsKernel(const Step step, const Batch batch, const __grid_constant__ TableGrads grads) {
  const SparseGrad& sparse = grads.tables[blockIdx.y];
  const TensorEntry& table = step.tensors[sparse.tensor];
  if (!batch.holds(table) || !step.updates(table)) return;
  const Noise noise = step.noiseOf(table);
  if constexpr (Definition<S>::kSparse == SparseRows::kLazy) {
    const auto& scaled = madeForBlock<ScaledRule<S, T>>(step, table, step.contextOf(table));
    forWarpRows(sparse, table, [&](size_t row, Range group) {
      updateRow(scaled, table, sparse, row, group, noise);
    });
  } else {
    forWarpRows(sparse, table, [&](size_t row, Range group) {
      StepContext context = step.contextOf(table);
      if (!step.enterRow(table, row, context, [] { __syncwarp(); })) return;
      updateRow(ScaledRule<S, T>(step, table, context), table, sparse, row, group, noise);
    });
  }
}

template <class S, class T>
void launchIn(Pass pass, const Step& step, const Batch& batch) {
  const Grid chunks{batch.anyDense ? batch.chunks.size() : 0};
  const auto map = [&](auto kernel) {
    launch(step.device, chunks, kernel, step, batch,
           step.single != nullptr ? *step.single : SingleTables{});
  };
  if constexpr (kLineOperandsOf<S> != 0) {
    if (pass == Pass::kSumLines || pass == Pass::kAdvanceLines)
      launch(step.device, chunks, linesKernel<S, T>, step, batch, pass);
    if (pass == Pass::kSumCrossing || pass == Pass::kAdvanceCrossing)
      launch(step.device, chunks, crossingKernel<S, T>, step, batch, pass);
  }
  if constexpr (kHasDirection<S>) {
    if (pass == Pass::kSumNorms) launch(step.device, chunks, directionKernel<S, T>, step, batch);
  }
  if constexpr (kHasSums<S>) {
    if (pass == Pass::kSumTerms) launch(step.device, chunks, termsKernel<S, T>, step, batch);
  }
  if constexpr (kHasModelFactor<S>) {
    if (pass == Pass::kModelFactor && step.leadsModel(batch))
      launch(step.device, {1}, modelFactorKernel<S>, step, batch.tensors.begin);
  }
  if constexpr (kHasFactor<S>) {
    if (pass == Pass::kFactor)
      launch(step.device, gridFor(batch.tensors.size()), factorKernel<S>, step, batch);
  }
  if constexpr (Definition<S>::kWholeMatrix) {
    if (pass == Pass::kOpening) map(mapKernel<S, T, Functor::kOpening>);
  }
  if (pass != Pass::kUpdate) return;
  map(mapKernel<S, T, Functor::kRule>);
  if constexpr (Definition<S>::kSparse != SparseRows::kRefused) {
    forEachTableGrads(step.sparse.first(batch.anySparse ? step.sparse.size() : 0),
                      [&](const TableGrads& grads) {
                        launch(step.device, grads.grid(), rowsKernel<S, T>, step, batch, grads);
                      });
  }
}

template <class S>
const Stages* stagesOf() {
  static const Stages stages{[](Pass pass, const Step& step, const Batch& batch) {
    (batch.isDouble ? launchIn<S, double> : launchIn<S, float>)(pass, step, batch);
  }};
  return &stages;
}

}  // namespace gradstep::detail::cuda
