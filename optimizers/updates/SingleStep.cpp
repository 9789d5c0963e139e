#include "gradstep/optimizers/updates/SingleStep.h"

#include "gradstep/optimizers/step/Backend.h"

namespace gradstep::detail {
namespace {

constexpr size_t kMostChunks = 16384;

struct Inputs {
  Clock clock;
  GroupEntry group;
  TensorEntry tensor;
  TensorRecord record;
};

struct Scratch {
  Inputs inputs;
  Plan plan;
  SumSquares tensorSums[kNormCount];
  SumSquares chunkSums[kNormCount * kMostChunks];
};

static_assert(sizeof(Inputs) <= StepBackend::kMostPostedBytes);
static_assert(sizeof(Scratch) <= Memory::kScratchBytes);

}  // namespace

View stepSingle(const Algorithm& algorithm, TensorEntry tensor, int64_t step,
                std::span<const SparseGrad> sparse) {
  const Device device = tensor.value.device;
  tensor.algorithm = &algorithm.declaration();
  tensor.norms = tensor.algorithm->norms;
  tensor.chunkSize = (ceilDiv(tensor.range.size(), kChunkSize) / kMostChunks + 1) * kChunkSize;
  tensor.chunks = {0, chunksOf(tensor)};
  const Batch batch = Batch::of(tensor, 0);

  const StepBackend& backend = stepBackendOf(device);
  auto* const scratch = static_cast<Scratch*>(memoryOf(device).scratch(device));
  const Inputs inputs{{}, {GroupEntry::Settings::of(algorithm)}, tensor, {.steps = step - 1}};
  backend.post(device, &scratch->inputs, &inputs, sizeof(inputs));
  backend.step({.device = device,
                .clock = &scratch->inputs.clock,
                .plan = &scratch->plan,
                .groups = &scratch->inputs.group,
                .groupCount = 1,
                .tensors = &scratch->inputs.tensor,
                .tensorCount = 1,
                .records = &scratch->inputs.record,
                .chunkCount = tensor.chunks.end,
                .chunkSums = scratch->chunkSums,
                .tensorSums = scratch->tensorSums,
                .hostTensors = {&tensor, 1},
                .batches = {&batch, 1},
                .sparse = sparse});
  return rowView(&scratch->inputs.record.factor, 1, ElementType::kDouble, device);
}

}  // namespace gradstep::detail
