#include "gradstep/optimizers/registry/EvalWeights.h"

#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/optimizers/registry/Registry.h"
#include "gradstep/optimizers/updates/Ops.h"
#include "gradstep/optimizers/updates/SingleStep.h"

namespace gradstep::detail {

bool valuesAreProvisional(const Registry& registry, const Parameter& parameter) {
  const Algorithm& algorithm = registry.algorithmOf(parameter);
  if (!parameter.canLag(algorithm)) return algorithm.declaration().evalWeight != nullptr;
  const int64_t age = registry.tables.record(parameter.slot).age;
  const View& lastSteps = viewOf(parameter.stateNamed("Optimizer", kLastStep).matrix);
  std::array<int64_t, 4096> onHost{};
  bool lags = false;
  forEachTile({0, lastSteps.size()}, onHost.size(), [&](Range rows) {
    if (lags) return;
    packRange(rowView(onHost.data(), rows.size(), ElementType::kInt64), lastSteps, rows);
    lags = *std::min_element(onHost.data(), onHost.data() + rows.size()) < age;
  });
  return lags;
}

EvalWeights::EvalWeights(std::string_view function, const Registry& registry, size_t pieceSize)
    : registry_(registry), buffer_(registry.tables.device()) {
  size_t rows = 1;
  for (const Parameter& each : registry.parameters) {
    const Algorithm& algorithm = registry.algorithmOf(each);
    if (each.canLag(algorithm)) {
      rows = atLeast(rows, kFirstState + algorithm.declaration().operands);
    } else if (each.averagedState(algorithm) == nullptr) {
      continue;
    }
    rowBytes_ = atLeast(rowBytes_, atMost(each.range.size(), pieceSize) * sizeof(double));
  }
  buffer_.reserve(function, rows * rowBytes_);
  if (rows > 1) memoryOf(buffer_.device()).scratch(buffer_.device());
}

View EvalWeights::row(size_t index, size_t count, ElementType type) const {
  return rowView(buffer_.data() + index * rowBytes_, count, type, buffer_.device());
}

View EvalWeights::of(const Parameter& parameter, Range piece) const {
  const View weights = row(kWeights, piece.size(), arithmeticType(parameter.type()));
  const auto [values, first] = parameter.valuesInTraining();
  if (const AnyMatrix* master = parameter.findState(kMaster)) {
    packRange(weights, viewOf(*master), piece);
    followValues(weights, values, piece.shifted(first));
  } else {
    packRange(weights, values, piece.shifted(first));
  }
  if (!parameter.table) return applyAverage(parameter, piece, weights), weights;

  const size_t width = parameter.value.getWidth();
  for (size_t i = piece.begin; i < piece.end;) {
    View part = weights;
    part.data = weights.addressOf(i - piece.begin);
    part.stride = part.width = atMost(piece.end - i, width - i % width);
    part.height = part.width == width ? (piece.end - i) / width : 1;
    catchUp(parameter, {i, i + part.size()}, part);
    i += part.size();
  }
  return weights;
}

void EvalWeights::applyAverage(const Parameter& parameter, Range piece, const View& weights) const {
  const Algorithm& algorithm = registry_.algorithmOf(parameter);
  View state = weights;
  state.data = viewOf(*parameter.averagedState(algorithm)).addressOf(piece.begin);
  const auto weightOf = algorithm.declaration().evalWeight;
  visitArithmetic(weights.type, [&]<class T>(T) {
    weightOf != nullptr
        ? applyToViews(AddEvalState<T>{T(weightOf(algorithm.data()))}, weights, state)
        : applyToViews(TakeAverage<T>{}, weights, state);
  });
}

// The algorithm's own rule does it, on a small table of copies.
void EvalWeights::catchUp(const Parameter& table, Range elements, const View& weights) const {
  const Algorithm& algorithm = registry_.algorithmOf(table);
  const Range rows = Range{0, weights.height}.shifted(elements.begin / table.value.getWidth());
  const auto copyOfRows = [&](Row index, void* data, ElementType type) -> void* {
    if (data == nullptr) return nullptr;
    const View copy = row(index, rows.size(), type);
    packRange(copy, rowView(data, rows.end, type, weights.device), rows);
    return copy.data;
  };
  TensorEntry entry = table.entry(algorithm);
  entry.value = weights;
  entry.range = {0, weights.size()};
  entry.storage = Storage::kPlain;
  entry.master = {};
  entry.lastStep =
      static_cast<int64_t*>(copyOfRows(kLastSteps, entry.lastStep, ElementType::kInt64));
  entry.lines[kRowStates] = copyOfRows(kRowState, entry.lines[kRowStates], weights.type);
  for (size_t i = 0; i < algorithm.declaration().operands; ++i) {
    if (entry.state[i].data == nullptr) continue;
    View copy = weights;
    copy.data = row(kFirstState + i, weights.size(), weights.type).data;
    packRange(copy, entry.state[i], elements);
    entry.state[i] = copy;
  }
  catchUpSingle(algorithm, entry, registry_.tables.record(table.slot));
}

}  // namespace gradstep::detail
