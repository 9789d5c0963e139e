#include "gradstep/optimizers/step/Backend.h"

#include "gradstep/optimizers/cuda/SortRows.cuh"
#include "gradstep/optimizers/cuda/Stages.cuh"
#include "gradstep/optimizers/cuda/Upload.cuh"
#include "gradstep/optimizers/step/Planning.h"
#include "gradstep/optimizers/step/Walk.h"

namespace gradstep::detail {
namespace cuda {
namespace {

/// The norms that need no rule. A direction's kernel takes the value's along with its own.
GRADSTEP_HD NormSet plainOnes(NormSet norms) {
  return (norms & kDirectionNorm) != 0 ? norms & kGradientNorm : norms;
}

/// This thread's part of the squares of one operand.
template <class T>
__device__ SumSquares squaresOf(const Chunk<1>& chunk) {
  SumSquares sum{};
  const auto add = [&sum](uint32_t /*index*/, T x) { sum.add(x); };
  chunk.walk<T, 0>(false, add);
  return sum;
}

/// One thread block per chunk, and a row of them for the gradient's norm and for the value's.
__global__ void __launch_bounds__(kBlockSize, 4) normsKernel(const Step step, const Pass pass) {
  const TensorEntry& tensor = tensorOfChunk(step, {0, step.tensorCount}, blockIdx.x);
  const NormSet norm = blockIdx.y == 0 ? kGradientNorm : kValueNorm;
  if (tensor.sparse || tensor.range.size() == 0 ||
      (plainOnes(step.normsIn(pass, tensor)) & norm) == 0)
    return;
  const auto& chunk = madeForBlock<Chunk<1>>(
      step, tensor, size_t{blockIdx.x}, tensor.operands + (norm == kValueNorm ? kValue : kGrad));
  const SumSquares sum =
      sumInBlock(tensor.isDouble() ? squaresOf<double>(chunk) : squaresOf<float>(chunk));
  if (threadIdx.x == 0) step.ofChunks(norm)[blockIdx.x] = sum;
}

/// One thread block per chunk of each table.
__global__ void __launch_bounds__(kBlockSize, 3)
    rowNormsKernel(const Step step, const Pass pass, const __grid_constant__ TableGrads grads) {
  const SparseGrad& sparse = grads.tables[blockIdx.y];
  const TensorEntry& table = step.tensors[sparse.tensor];
  if (step.normsIn(pass, table) == 0) return;
  SumSquares sum{};
  forWarpRows(sparse, table, [&](size_t /*row*/, Range group) {
    for (size_t col = threadIdx.x % kWarpSize; col < table.value().width; col += kWarpSize) {
      table.isDouble() ? sum.add(mergedGradient<double>(sparse, group, col))
                       : sum.add(mergedGradient<float>(sparse, group, col));
    }
  });
  if (blockIdx.x * kRowsPerBlock < sparse.count) sum = sumInBlock(sum);
  if (threadIdx.x == 0) step.ofChunks(kGradientNorm)[table.chunks.begin + blockIdx.x] = sum;
}

/// Thread 0 gets the sum.
template <class Sum>
__device__ Sum sumOfRange(const Sum* sums, Range range) {
  Sum sum{};
  for (size_t i = range.begin + threadIdx.x; i < range.end; i += kBlockSize) sum.add(sums[i]);
  return sumInBlock(sum);
}

/// One block per tensor.
__global__ void __launch_bounds__(kBlockSize)
    sumChunksKernel(const Step step, const Pass pass, const NormSet norms) {
  forEachNorm(norms, [&](NormSet norm) {
    const Range chunks = step.summedChunks(pass, step.tensors[blockIdx.x], norm);
    const SumSquares sum = sumOfRange(step.ofChunks(norm), chunks);
    if (threadIdx.x == 0) step.ofTensors(norm)[blockIdx.x] = sum;
  });
}

/// One block per tensor.
__global__ void __launch_bounds__(kBlockSize) sumTermsKernel(const Step step) {
  const Sums sums = sumOfRange(step.chunkTerms, step.chunksWithTerms(step.tensors[blockIdx.x]));
  if (threadIdx.x == 0) step.tensorTerms[blockIdx.x] = sums;
}

/// Sorting has put any bad index last.
__global__ void __launch_bounds__(kBlockSize)
    checkRowsKernel(const Step step, const __grid_constant__ TableGrads grads) {
  if (threadIdx.x != 0) return;
  for (size_t i = 0; i < grads.count; ++i) {
    const SparseGrad& sparse = grads.tables[i];
    const size_t height = step.tensors[sparse.tensor].value().height;
    if (sparse.count > 0 && sparse.rowOf(sparse.count - 1) >= height) step.clock->badRows = true;
  }
}

/// One block.
__global__ void __launch_bounds__(kBlockSize) planKernel(const Step step) {
  SumSquares gradients{};
  if (step.summedTensors() > 0)
    gradients = sumOfRange(step.ofTensors(kGradientNorm), {0, step.summedTensors()});
  if (threadIdx.x == 0) decide(step, gradients);
  __syncthreads();
  for (size_t i = threadIdx.x; i < step.groupCount; i += kBlockSize) setRate(step, i);
  for (size_t i = threadIdx.x; i < step.tensorCount; i += kBlockSize) planTensor(step, i);
}

__global__ void __launch_bounds__(kBlockSize)
    copyUnlessSkippedKernel(const Step step, const size_t tensor, const View to, const View from) {
  const size_t i = threadInGrid();
  if (i < to.size() && step.updates(step.tensors[tensor])) to.store(i, from.load<double>(i));
}

/// One thread block per chunk, which takes its share of the tensor's matrices.
template <class T>
__global__ void __launch_bounds__(kBlockSize) sumRowsKernel(const Step step, const Batch batch) {
  const TensorEntry* const tensor = tensorOfBlock(step, batch);
  if (tensor == nullptr || tensor->lines[kRowStates] == nullptr) return;
  const size_t chunk = batch.chunks.begin + blockIdx.x;
  const BatchedShape shape = tensor->shape;
  const Lines<T> all{{shape.count, shape.height, 1},
                     shape.height,
                     static_cast<T*>(tensor->lines[kRowStates]),
                     static_cast<T*>(tensor->lines[kRowSums])};
  sumSegments(
      all, tensor->shareOf(shape.count, {chunk, chunk + 1}),
      [&](size_t i) { return all.states[i]; },
      [&](size_t matrix, size_t /*segment*/, T sum) { all.sums[matrix] = sum; });
}

/// Each pass is a launch or two over all tensors, or over each batch.
struct Runner {
  const Step& step;

  Range waveFrom(size_t first) const { return {first, step.tensorCount}; }

  void plan() const {
    forEachTableGrads(step.sparse, [&](const TableGrads& grads) {
      launch(step.device, {1}, checkRowsKernel, step, grads);
    });
    launch(step.device, {1}, planKernel, step);
  }

  void run(Pass pass, const Wave& wave) const {
    NormSet plain = 0;
    for (const Batch& batch : wave.stack != nullptr ? std::span(wave.stack, 1) : step.batches) {
      if (!wave.runs(pass, batch.passes)) continue;
      plain |= plainOnes(step.normsIn(pass, batch.algorithm->norms));
      batch.algorithm->onGpu->launch(pass, step, batch);
      if (pass == Pass::kSumRows) {
        launch(step.device, {batch.chunks.size()},
               batch.isDouble ? sumRowsKernel<double> : sumRowsKernel<float>, step, batch);
      }
    }
    if (pass == Pass::kSumTerms) launch(step.device, {step.tensorCount}, sumTermsKernel, step);
    if (pass != Pass::kSumGradients && pass != Pass::kSumNorms) return;
    if (plain != 0)
      launch(step.device, {step.chunkCount, (plain & kValueNorm) != 0 ? 2U : 1U}, normsKernel, step,
             pass);
    if ((plain & kGradientNorm) != 0) {
      forEachTableGrads(step.sparse, [&](const TableGrads& grads) {
        launch(step.device, {kSparseChunks, grads.count}, rowNormsKernel, step, pass, grads);
      });
    }
    launch(step.device, {step.tensorCount}, sumChunksKernel, step, pass,
           step.normsIn(pass, step.norms));
  }
};

class Backend final : public StepBackend {
 public:
  void run(const Step& step) const override {
    walk(step, Runner{step});
    // A graph must be ready for a keepAverage() between its replays.
    if (step.isPlanned() && step.hasPasses() &&
        (step.averages || gpuMemory().capturing(step.device)))
      moveAverages(step);
  }

  void copyUnlessSkipped(const Step& step, size_t tensor, const View& to,
                         const View& from) const override {
    launch(step.device, gridFor(to.size()), copyUnlessSkippedKernel, step, tensor, to, from);
  }

  size_t sparseChunks() const override { return kSparseChunks; }

  void listRows(const View& indices, size_t height, size_t first, RowPairs& list) const override {
    cuda::listRows(indices, height, first, list);
  }

  size_t sortScratchBytes(Device device, size_t count, size_t height) const override {
    return cuda::sortScratchBytes(device, count, height);
  }

  void sortRows(size_t count, size_t height, RowPairs& list, RowPairs& sorted,
                std::byte* scratch) const override {
    cuda::sortRows(count, height, list, sorted, scratch);
  }

  void uploadAsync(Device device, void* to, const void* from, size_t bytes) const override {
    cuda::uploadAsync(device, to, from, bytes);
  }

  void uploadGradients(Device device, TensorEntry* to,
                       std::span<const TensorEntry> from) const override {
    cuda::uploadGradients(device, to, from);
  }

  void isolate(Device device, TensorEntry* to, const TensorEntry* from,
               const Isolation& isolation) const override {
    cuda::isolate(device, to, from, isolation);
  }
};

}  // namespace
}  // namespace cuda

const StepBackend& gpuStepBackend() {
  static const cuda::Backend backend;
  return backend;
}

}  // namespace gradstep::detail
