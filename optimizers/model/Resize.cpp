// How a parameter's state follows its rows to their new places.

#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/optimizers/model/Parameter.h"
#include "gradstep/optimizers/storage/Numbers.h"

namespace gradstep::detail {
namespace {

constexpr int64_t kFresh = -1;

std::vector<int64_t> checkedRows(std::string_view function, const AnyMatrix& rows, size_t oldHeight,
                                 size_t newHeight) {
  checkIndices(function, rows.elementType());
  if (rows.getElementCnt() != newHeight) {
    fail(function,
         {"rows has ", rows.getElementCnt(), " indices, but value has ", newHeight, " rows"});
  }
  const AnyMatrix onHost = allocateMatrix(function, rows.getHeight(), rows.getWidth(),
                                          rows.elementType(), Device::cpu());
  copyElements(viewOf(onHost), viewOf(rows));
  std::vector<int64_t> sources(newHeight);
  for (size_t i = 0; i < newHeight; ++i) {
    sources[i] = indexAt(viewOf(onHost), i);
    if (sources[i] < kFresh || sources[i] >= static_cast<int64_t>(oldHeight)) {
      fail(function,
           {"rows[", i, "] is ", sources[i], ", but the old value has ", oldHeight, " rows"});
    }
  }
  return sources;
}

/// How many of a state's numbers go with each row of the value; nothing if it is not by rows.
std::optional<size_t> numbersPerRow(std::string_view function, const State& state,
                                    const Parameter& old, const Parameter& next) {
  const size_t width = old.value().getWidth();
  const bool wasVector = old.states().outline().isVector;
  const bool isVector = next.states().outline().isVector;
  if (state.per == Per::kTensor) return std::nullopt;
  if (state.per == Per::kElement || (wasVector && isVector)) return width;
  const BatchedShape was = old.states().outline().shape;
  const BatchedShape now = next.states().outline().shape;
  const auto rowHolds = [width](size_t elements) { return elements > 0 && width % elements == 0; };
  if (!wasVector && !isVector && was.width == now.width) {
    if (state.per == Per::kRow && was.width == width) return 1;
    if (state.per == Per::kRow && rowHolds(was.width)) return width / was.width;
    const bool matricesMove = (old.algorithm().declaration().lineOperands > 0 || was.count > 1) &&
                              was.height == now.height && rowHolds(was.height * was.width);
    if (state.per == Per::kColumn && matricesMove) return width / was.height;
    if (state.per == Per::kColumn && was.count == 1 && now.count == 1) return std::nullopt;
  }
  fail(function, {"the shape of ", inQuotes(old.name()), " would go from ",
                  textOf(old.layout().inFile()), " to ", textOf(next.layout().inFile()),
                  ", and its state ", inQuotes(state.name), " cannot follow"});
}

/// Rows that stay neighbours are copied together.
void copyRows(const Operand& to, const Operand& from, size_t width,
              std::span<const int64_t> sources) {
  for (size_t i = 0, end = 1; i < sources.size(); i = end++) {
    if (sources[i] == kFresh) continue;
    while (end < sources.size() && sources[end] == sources[end - 1] + 1) ++end;
    copyNumbers(to, i * width, from,
                Range{0, (end - i) * width}.shifted(static_cast<size_t>(sources[i]) * width));
  }
}

/// The new height takes the place of the leading sizes that made up the old one.
Shape resizedShape(Shape shape, size_t oldHeight, size_t newHeight) {
  if (shape.empty() || oldHeight == newHeight) return shape;
  size_t rows = 1;
  auto rest = shape.begin();
  while (rest != shape.end() && (rows != oldHeight || (rest == shape.begin() && *rest == 1)))
    rows *= *rest++;
  if (rows != oldHeight) return {};
  shape.insert(shape.erase(shape.begin(), rest), newHeight);
  return shape;
}

}  // namespace

void Parameter::resize(std::string_view function, const AnyMatrix& value, const AnyMatrix* grad,
                       const AnyMatrix& rows) {
  const std::string who = inQuotes(name_);
  if (isShared()) fail(function, {"a ShardedOptimizer cannot move state from row to row"});
  if (states_.outline().cut.parts != 0)
    fail(function, {"a Team cannot move state from row to row"});
  if (isSparse() && grad != nullptr) fail(function, {who, " is a sparse table, and takes no grad"});
  if (isSparse() && table_->forStep.size() > 0)
    fail(function, {who, " has gradient rows waiting; step, or call dropGrad, first"});
  if (value.elementType() != type() || value.getWidth() != value_.getWidth()) {
    fail(function, {"value has rows of ", value.getWidth(), " ", nameOf(value.elementType()),
                    ", but ", who, " of ", value_.getWidth(), " ", nameOf(type())});
  }
  if (options_.order != Order::kRowMajor && !options_.shape.empty())
    fail(function, {who, " has both a shape and an order, which new rows cannot follow"});
  if (const size_t count = options_.matrices.value_or(1);
      count != 1 && value.getHeight() != value_.getHeight())
    fail(function, {who, " holds ", count,
                    " matrices, and another height could mean more or larger ones; remove it, and "
                    "add it again"});
  const Parameter old = *this;
  const std::vector<int64_t> sources =
      checkedRows(function, rows, value_.getHeight(), value.getHeight());

  options_.shape = resizedShape(options_.shape, value_.getHeight(), value.getHeight());
  if (!holds(options_.shape, value.getElementCnt())) options_.shape.clear();
  options_.scalar = options_.scalar && value.getHeight() == 1;
  bind(function, isSparse() ? Kind::kSparse : Kind::kDense, value, grad);
  keepStates(function, algorithm(), [&](const State& state) { return old.states_.has(state); });
  states_.shareModelWith(function, old.states_);
  for (const KeptState& state : old.states_.all()) {
    if (state.declared->per == Per::kModel) continue;
    if (state.lent) {
      fail(function, {inQuotes(state.name()), " of ", who,
                      " is in the caller's matrix; remove the tensor, and add it with new state"});
    }
    const std::optional<size_t> width = numbersPerRow(function, *state.declared, old, *this);
    const Operand to = states_.operandOf(states_.named(function, state.name()));
    const Operand from = old.states_.operandOf(state);
    width ? copyRows(to, from, *width, sources)
          : copyNumbers(to, 0, from, old.states_.rangeOf(state));
  }
}

}  // namespace gradstep::detail
