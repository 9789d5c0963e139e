#include "gradstep/optimizers/step/SingleStep.h"

#include "gradstep/optimizers/step/Backend.h"

namespace gradstep::detail {
namespace {

constexpr size_t kMostChunks = 16384;

struct Scratch {
  SingleTables tables;
  SumSquares tensorSums[kNormCount];
  SumSquares chunkSums[kNormCount * kMostChunks];
};

static_assert(sizeof(SingleTables) <= StepBackend::kMostUploadBytes);
static_assert(sizeof(Scratch) <= Memory::kScratchBytes);

/// Returns where the tensor's factor is, if its algorithm has one.
View run(const Algorithm& algorithm, SingleTables& tables, Purpose purpose,
         std::span<const SparseGrad> sparse) {
  const Declaration& declaration = algorithm.declaration();
  TensorEntry& tensor = tables.tensor;
  const Device device = tensor.value().device;
  const bool isStack = declaration.passes.has(Pass::kTransform);
  tensor.slot = tensor.group = 0;
  tensor.stack = isStack ? 1 : 0;
  tensor.chunks = {0, chunksOf(tensor)};
  tensor.summarize();
  Batch batch = Batch::of(tensor, 0);
  batch.stack = tensor.stack;
  Step step{.device = device,
            .purpose = purpose,
            .passes = declaration.passes,
            .norms = declaration.norms,
            .groupCount = 1,
            .tensorCount = 1,
            .chunkCount = tensor.chunks.end,
            .hostGroups = {&tables.group.settings, 1},
            .hostTensors = {&tensor, 1},
            .batches = {&batch, 1},
            .stacks = {&batch, isStack ? 1U : 0U},
            .sparse = sparse};
  const StepBackend& backend = stepBackendOf(device);
  if (!declaration.passes.has(Pass::kFactor) && !tensor.sparse) {
    // No pass leaves a number for the next, so the call needs no memory on the device.
    step.single = &tables;
    SingleTables::bind(step, &tables);
    backend.run(step);
    return {};
  }
  auto* const scratch = static_cast<Scratch*>(memoryOf(device).scratch(device));
  backend.uploadAsync(device, &scratch->tables, &tables, sizeof(tables));
  SingleTables::bind(step, &scratch->tables);
  step.chunkSums = scratch->chunkSums;
  step.tensorSums = scratch->tensorSums;
  backend.run(step);
  return rowView(&step.records->factor, 1, ElementType::kDouble, device);
}

}  // namespace

TensorEntry tensorOf(const Algorithm& algorithm, std::span<const Argument> matrices) {
  const Declaration& declaration = algorithm.declaration();
  const View& value = *matrices.front().view;
  const size_t count = value.size();
  const size_t spread = declaration.norms != 0 ? ceilDiv(count, kChunkSize) / kMostChunks : 0;
  TensorEntry tensor{.chunkSize = (spread + 1) * kChunkSize,
                     .range = {0, count},
                     .norms = declaration.norms,
                     .algorithm = &declaration,
                     .matrices = {1, value.height, value.width}};
  for (size_t i = 0; i < matrices.size(); ++i) tensor.operands[i].view = *matrices[i].view;
  return tensor;
}

View stepSingle(const Algorithm& algorithm, const TensorEntry& tensor, int64_t step,
                std::span<const SparseGrad> sparse) {
  const auto settings = GroupEntry::Settings::of(algorithm);
  SingleTables tables{
      .group = {settings, {}, settings.learningRate}, .tensor = tensor, .record = {.steps = step}};
  return run(algorithm, tables, Purpose::kSingle, sparse);
}

void catchUpSingle(const Algorithm& algorithm, const TensorEntry& table,
                   const TensorRecord& record) {
  SingleTables tables{
      .group = {GroupEntry::Settings::of(algorithm)}, .tensor = table, .record = record};
  const SparseGrad all{0, table.value().height};
  run(algorithm, tables, Purpose::kCatchUp, {&all, 1});
}

}  // namespace gradstep::detail
