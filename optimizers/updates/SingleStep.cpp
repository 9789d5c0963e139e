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
  Plan plan{};
};

struct Scratch {
  Inputs inputs;
  SumSquares tensorSums[kNormCount];
  SumSquares chunkSums[kNormCount * kMostChunks];
};

static_assert(sizeof(Inputs) <= StepBackend::kMostPostedBytes);
static_assert(sizeof(Scratch) <= Memory::kScratchBytes);

/// Sends the tables to the device, and calls `run` with a step that has them.
void withTables(const Algorithm& algorithm, TensorEntry tensor, const TensorRecord& record,
                FunctionRef<void(Step)> run) {
  const Device device = tensor.value.device;
  tensor.slot = tensor.group = 0;
  tensor.algorithm = &algorithm.declaration();
  tensor.norms = tensor.algorithm->norms;
  tensor.chunkSize = (ceilDiv(tensor.range.size(), kChunkSize) / kMostChunks + 1) * kChunkSize;
  tensor.chunks = {0, chunksOf(tensor)};
  const Batch batch = Batch::of(tensor, 0);

  auto* const scratch = static_cast<Scratch*>(memoryOf(device).scratch(device));
  const Inputs inputs{{}, {GroupEntry::Settings::of(algorithm)}, tensor, record};
  stepBackendOf(device).post(device, &scratch->inputs, &inputs, sizeof(inputs));
  run({.device = device,
       .clock = &scratch->inputs.clock,
       .plan = &scratch->inputs.plan,
       .groups = &scratch->inputs.group,
       .groupCount = 1,
       .tensors = &scratch->inputs.tensor,
       .tensorCount = 1,
       .records = &scratch->inputs.record,
       .chunkCount = tensor.chunks.end,
       .chunkSums = scratch->chunkSums,
       .tensorSums = scratch->tensorSums,
       .hostTensors = {&tensor, 1},
       .batches = {&batch, 1}});
}

}  // namespace

View stepSingle(const Algorithm& algorithm, const TensorEntry& tensor, int64_t step,
                std::span<const SparseGrad> sparse) {
  View factor;
  withTables(algorithm, tensor, {.steps = step - 1}, [&](Step single) {
    single.sparse = sparse;
    stepBackendOf(single.device).step(single);
    factor = rowView(&single.records->factor, 1, ElementType::kDouble, single.device);
  });
  return factor;
}

void catchUpSingle(const Algorithm& algorithm, const TensorEntry& table,
                   const TensorRecord& record) {
  withTables(algorithm, table, record, [&](const Step& single) {
    catchUpRows(single, {0, table.value.height});
  });
}

}  // namespace gradstep::detail
