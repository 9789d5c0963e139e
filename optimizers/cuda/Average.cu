// It has a file of its own since it flushes subnormals, as the rules do and the norms must not.

#include "gradstep/optimizers/step/Average.h"

#include "gradstep/optimizers/cuda/Stages.cuh"

namespace gradstep::detail::cuda {
namespace {

/// One thread block per chunk.
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks) averageKernel(const Step step) {
  const TensorEntry& tensor = tensorOfChunk(step, {0, step.tensorCount}, blockIdx.x);
  if (tensor.average == nullptr || !step.updates()) return;
  const Operand operands[]{tensor.operands[kValue], tensor.averageOperand()};
  const auto& chunk = madeForBlock<Chunk<2>>(step, tensor, size_t{blockIdx.x}, &operands[0]);
  const auto moveIn = [&](auto type) {
    using T = decltype(type);
    const auto move = [op = MovingAverage<T>(step.clock->averageDecay, step.updates(tensor))](
                          uint32_t /*index*/, T w, T& average) { op(average, w); };
    chunk.walk<T, 0b10>(false, move);
  };
  tensor.isDouble() ? moveIn(double{}) : moveIn(float{});
}

}  // namespace

void moveAverages(const Step& step) { launch(step.device, {step.chunkCount}, averageKernel, step); }

}  // namespace gradstep::detail::cuda
