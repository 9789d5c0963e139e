#include "gradstep/optimizers/model/EvalWeights.h"

#include "gradstep/optimizers/model/EvalOps.h"
#include "gradstep/optimizers/model/Model.h"
#include "gradstep/optimizers/step/SingleStep.h"
#include "gradstep/optimizers/storage/Numbers.h"

namespace gradstep::detail {
namespace {

void applyAverage(const Parameter& parameter, Range piece, const View& weights) {
  const View state = shapedLike(weights, viewOf(parameter.averagedState()->matrix),
                                piece.begin - parameter.range().begin);
  const auto weightOf = parameter.algorithm().declaration().evalWeight;
  visitArithmetic(weights.type, [&]<class T>(T) {
    weightOf != nullptr
        ? applyToViews(AddEvalState<T>{T(weightOf(parameter.algorithm().data()))}, weights, state)
        : applyToViews(TakeAverage<T>{}, weights, state);
  });
}

}  // namespace

void copyWeights(const View& to, const Operand& from, Range elements) {
  const Range inView{elements.begin - from.first, elements.end - from.first};
  if (from.codec != Codec::kSplit) return packRange(to, from.view, inView);
  const View remainders = rowView(from.side + (elements.begin - from.firstOfSide), elements.size(),
                                  ElementType::kInt16, to.device);
  size_t done = 0;
  forEachRectangle(from.view, inView, to, [&](const View& values, const View& weights) {
    const View rest = shapedLike(values, remainders, std::exchange(done, done + values.size()));
    values.type == ElementType::kBfloat16
        ? applyToViews(JoinRemainder<bfloat16>{}, weights, values, rest)
        : applyToViews(JoinRemainder<float16>{}, weights, values, rest);
  });
}

bool valuesAreProvisional(const Tables& tables, const Parameter& parameter) {
  if (!parameter.canLag()) return parameter.algorithm().declaration().evalWeight != nullptr;
  const int64_t age = tables.record(parameter.slot()).age;
  const View& lastSteps = viewOf(parameter.states().find(kLastStep)->matrix);
  std::array<int64_t, 4096> onHost{};
  bool lags = false;
  forEachTile({0, lastSteps.size()}, onHost.size(), [&](Range rows) {
    if (lags) return;
    packRange(rowView(onHost.data(), rows.size(), ElementType::kInt64), lastSteps, rows);
    lags = *std::min_element(onHost.data(), onHost.data() + rows.size()) < age;
  });
  return lags;
}

EvalWeights::EvalWeights(std::string_view function, const Model& model, size_t pieceSize)
    : tables_(model.tables), buffer_(tables_.device()) {
  size_t rows = 1;
  for (const Parameter& each : model.parameters) {
    if (each.canLag()) {
      rows = atLeast(rows, kStates + each.algorithm().declaration().operands - kFirstState);
    } else if (each.averagedState() == nullptr) {
      continue;
    }
    rowBytes_ = atLeast(rowBytes_, atMost(each.range().size(), pieceSize) * sizeof(double));
  }
  buffer_.reserve(function, rows * rowBytes_);
  if (rows > 1) memoryOf(buffer_.device()).scratch(buffer_.device());
}

View EvalWeights::row(size_t index, size_t count, ElementType type) const {
  return rowView(buffer_.data() + index * rowBytes_, count, type, buffer_.device());
}

View EvalWeights::of(const Parameter& parameter, Range piece) const {
  const View weights = row(kWeights, piece.size(), arithmeticType(parameter.type()));
  copyWeights(weights, parameter.inTraining(), piece);
  if (!parameter.isSparse()) return applyAverage(parameter, piece, weights), weights;

  const size_t width = parameter.value().getWidth();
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

// The algorithm's own rule does it, on a small table of copies.
void EvalWeights::catchUp(const Parameter& table, Range elements, const View& weights) const {
  const Range rows = Range{0, weights.height}.shifted(elements.begin / table.value().getWidth());
  const auto copyOfRows = [&](Row index, void* data, ElementType type) -> void* {
    if (data == nullptr) return nullptr;
    const View copy = row(index, rows.size(), type);
    packRange(copy, rowView(data, rows.end, type, weights.device), rows);
    return copy.data;
  };
  TensorEntry entry = table.entry();
  entry.operands[kValue] = {weights};
  entry.range = {0, weights.size()};
  entry.blocks = {};
  entry.shape = {1, weights.height, weights.width};
  entry.lastStep =
      static_cast<int64_t*>(copyOfRows(kLastSteps, entry.lastStep, ElementType::kInt64));
  entry.lines[kRowStates] = copyOfRows(kRowState, entry.lines[kRowStates], weights.type);
  for (size_t i = kFirstState; i < entry.algorithm->operands; ++i) {
    if (!entry.operands[i].isKept()) continue;
    const Operand copy{
        shapedLike(weights, row(kStates + i - kFirstState, weights.size(), weights.type), 0)};
    copyNumbers(copy, 0, entry.operands[i], elements);
    entry.operands[i] = copy;
  }
  catchUpSingle(table.algorithm(), entry, tables_.record(table.slot()));
}

}  // namespace gradstep::detail
