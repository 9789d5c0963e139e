#include "gradstep/optimizers/cpu/FusedTiles.h"

namespace gradstep::detail::cpu {
namespace {

FusedLoop loopFor(const TensorEntry& tensor, const CurrentRule<float>& rule) {
  using enum ElementType;
  const bool hasMaster = tensor.storage == Storage::kMasterOfBfloat16;
  if (!hasMaster && !(tensor.mixed && tensor.storage == Storage::kPlain)) return nullptr;
  const ElementType stored = tensor.state[0].type;
  const auto differs = [stored](const View& state) {
    return state.data != nullptr && state.type != stored;
  };
  if (rule.isExtreme() || tensor.grad.type != tensor.value.type || !tensor.grad.contiguous() ||
      !tensor.value.contiguous() || tensor.range.begin % Block::kSize != 0 ||
      countIf(std::span(tensor.state, tensor.algorithm->operands), differs) > 0)
    return nullptr;
  const FusedLoops& loops = rule.fusedLoops(hasMaster);
  return stored == kFloat ? loops.inFloat : stored == kBfloat16 ? loops.inBfloat16 : loops.inBlocks;
}

Block* blockAt(const View& state, size_t element) {
  return static_cast<Block*>(state.data) + element / Block::kSize;
}

}  // namespace

FusedTiles::FusedTiles(const Step& step, const TensorEntry& tensor, const CurrentRule<float>& rule)
    : tensor_(tensor),
      rule_(rule),
      loop_(loopFor(tensor, rule)),
      noise_(LapNoise(step.noiseOf(tensor))) {}

bool FusedTiles::suits(Range tile) const {
  if (tile.size() % Block::kSize != 0) return false;
  for (const View& state : std::span(tensor_.state, tensor_.algorithm->operands)) {
    for (size_t i = tile.begin; holdsBlocks(state) && i < tile.end; i += Block::kSize) {
      if (!BlockScale{blockAt(state, i)->scale}.allFinite()) return false;
    }
  }
  return true;
}

StoredRun FusedTiles::storedRun(Range elements) {
  const size_t first = elements.begin - tensor_.range.begin;
  const auto [weights, firstWeight] = tensor_.weights();
  StoredRun run{elements.size(),
                static_cast<float*>(weights.data) + firstWeight + first,
                static_cast<bfloat16*>(tensor_.value.addressOf(elements.begin)),
                tensor_.grad.addressOf(first),
                {},
                nullptr,
                {},
                {}};
  if (tensor_.state[0].type == ElementType::kBfloat16) run.places = noise_.places(elements.begin);
  for (unsigned i = 0; i < tensor_.algorithm->operands; ++i) {
    const View& state = tensor_.state[i];
    if (state.data == nullptr) continue;
    run.state[i] = holdsBlocks(state) ? blockAt(state, first) : state.addressOf(first);
    run.laps[i] = noise_.ofLap(elements.begin, i + 1);
    run.widened[i] = widened_[i];
  }
  return run;
}

void FusedTiles::run(Range tile) {
  const bool inBlocks = holdsBlocks(tensor_.state[0]);
  forEachLap(tile.shifted(tensor_.range.begin), [&](Range lap) {
    forEachTile(lap, inBlocks ? kStretch : lap.size(), [&](Range elements) {
      const StoredRun run = storedRun(elements);
      rule_.update(loop_, run);
      for (unsigned i = 0; inBlocks && i < tensor_.algorithm->operands; ++i) {
        if (run.state[i] == nullptr) continue;
        narrowBlocks(static_cast<Block*>(run.state[i]), widened_[i], run.count / Block::kSize,
                     tensor_.isSigned(i), noise_.nudges(elements.begin), run.laps[i]);
      }
    });
  });
}

}  // namespace gradstep::detail::cpu
