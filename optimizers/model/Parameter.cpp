#include "gradstep/optimizers/model/Parameter.h"

#include <numeric>

#include "gradstep/matrix/detail/Checks.h"
#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/utils/detail/Checksum.h"

namespace gradstep::detail {
namespace {

void checkSparse(std::string_view function, std::string_view name, const Algorithm& algorithm,
                 double decay) {
  if (const std::string_view setting = denseOnlySetting(algorithm); !setting.empty()) {
    fail(function,
         {algorithm.name(), " with ", setting, " cannot step the sparse table ", inQuotes(name)});
  }
  if (algorithm.declaration().sparse == SparseRows::kLagging && decay != 0) {
    fail(function, {algorithm.name(), " cannot step the sparse table ", inQuotes(name),
                    " with weightDecay ", decay, "; set it to 0 in the table's options"});
  }
}

StateStorage storageFor(const View& value, const Cut& cut, Codec codec, StateStorage asked) {
  // Biases and gains cost little, and matter much.
  constexpr size_t kFewestToCompact = 4096;
  // A block lies within a row, and a step on shorter ones would be mostly their scales.
  constexpr size_t kNarrowestFor8Bits = 32;
  if (asked == StateStorage::kFloat || value.type == ElementType::kDouble)
    return StateStorage::kFloat;
  if (asked == StateStorage::kDefault ||
      (cut.parts != 0 ? cut.count() : value.size()) < kFewestToCompact)
    return codec == Codec::kStochastic ? StateStorage::kBfloat16 : StateStorage::kFloat;
  return value.width < kNarrowestFor8Bits || !cut.keepsRows ? StateStorage::kBfloat16 : asked;
}

/// The matrices that the last two sizes of the shape make.
BatchedShape lastTwoOf(const Shape& sizes, Order order) {
  if (sizes.size() == 1) return {1, 1, sizes[0]};
  BatchedShape result{std::reduce(sizes.begin(), sizes.end() - 2, size_t{1}, std::multiplies()),
                      sizes.end()[-2], sizes.back()};
  if (order == Order::kTransposed) std::swap(result.height, result.width);
  return result;
}

}  // namespace

Parameter::Parameter(std::string_view function, std::string_view name, Kind kind,
                     const AnyMatrix& value, const AnyMatrix* grad, const Group& group,
                     const ParameterOptions& options, const OptimizerOptions& defaults)
    : name_(name),
      group_(&group),
      options_(options),
      rounding_(defaults.rounding),
      storage_(options.stateStorage == StateStorage::kDefault ? defaults.stateStorage
                                                              : options.stateStorage),
      lentSteps_(options.stepCount) {
  options_.group.clear();
  options_.state.clear();
  options_.stepCount.reset();
  bind(function, kind, value, grad);
  if (lentSteps_) {
    checkWritable(function, writes("stepCount", *lentSteps_));
    checkShape(function, writes("stepCount", *lentSteps_), 1, 1);
    if (lentSteps_->elementType() != ElementType::kFloat || lentSteps_->device() != value.device())
      fail(function, {"stepCount must be float, on ", value.device().name()});
  }
  checkSettings(function, algorithm(), type());
  checkOptions(function, algorithm(), options_);
}

void Parameter::bind(std::string_view function, Kind kind, const AnyMatrix& value,
                     const AnyMatrix* grad) {
  const std::string valueName = "value of " + inQuotes(name_);
  const std::string gradName = "grad of " + inQuotes(name_);
  std::vector<Argument> arguments{writes(valueName, value)};
  if (grad != nullptr) arguments.push_back(reads(gradName, *grad));
  for (const Argument& argument : arguments) checkFloating(function, argument);
  checkElementwise(function, arguments, Aliases::kRefuse);
  value_ = value;
  hasGrad_ = grad != nullptr;
  grad_ = hasGrad_ ? *grad : AnyMatrix();
  if (kind == Kind::kSparse) table_ = std::make_shared<Table>(value.device(), value.getHeight());
  checkKind(function);
  states_ = {name_, outline(function)};
}

BatchedShape Parameter::matrices(std::string_view function) const {
  const bool isCut = cut_.parts != 0;
  const size_t count = options_.matrices.value_or(1);
  size_t rows = isCut ? cut_.height : value_.getHeight();
  size_t width = isCut ? cut_.width : value_.getWidth();
  const bool isStackOfOne =
      options_.matrices && rows == 1 && options_.shape.size() == 3 && algorithm().takesMatrices();
  // A part of a tensor is asked again once it has been cut.
  const bool isUncut = options_.wholeCount && !isCut;
  if ((count == 1 && !isStackOfOne) || isUncut || (count > 0 && rows * width == 0))
    return {1, rows, width};
  const std::string who = inQuotes(name_);
  if (!algorithm().takesMatrices())
    fail(function, {"matrices of ", who, " is ", count, ", but ", algorithm().name(),
                    " does not go by whole matrices"});
  // The rows of [experts, height, width] are those of its first two sizes.
  const Shape shape = layout().inMemory();
  size_t inRow = 1;
  auto axis = shape.end();
  while (axis != shape.begin() && inRow < width) inRow *= *--axis;
  const bool canSplitRows = inRow == width && options_.order == Order::kRowMajor;
  for (; canSplitRows && rows <= count && shape.end() - axis > 1; ++axis) {
    rows *= *axis;
    width /= *axis;
  }
  if (count == 0 || rows % count != 0)
    fail(function,
         {who, " has ", rows, " rows of ", width, ", which do not make ", count, " matrices"});
  return {count, rows / count, width};
}

Outline Parameter::outline(std::string_view function) const {
  const View& view = viewOf(value_);
  const Codec codec = !is16Bit(view.type)                  ? Codec::kNearest
                      : rounding_ == Rounding::kStochastic ? Codec::kStochastic
                                                           : Codec::kSplit;
  const bool byShape = algorithm().neighbours() == Neighbours::kShape && !options_.shape.empty();
  const BatchedShape whole = matrices(function);
  // A Team's process has the state of its own rows, which need not make whole matrices.
  const bool splitsRows = whole.width > 0 && whole.width < view.width;
  const BatchedShape rows = cut_.parts == 0 ? whole
                            : splitsRows ? BatchedShape{1, view.size() / whole.width, whole.width}
                                         : BatchedShape{1, view.height, view.width};
  return {.extent = {view.height, view.width},
          .type = view.type,
          .device = view.device,
          .codec = codec,
          .sparse = isSparse(),
          .storage = storageFor(view, cut_, codec, storage_),
          .shape = byShape ? lastTwoOf(options_.shape, options_.order) : rows,
          .isVector = byShape && options_.shape.size() == 1,
          .range = share_ ? share_->range : Range{0, view.size()},
          .shared = share_.has_value(),
          .cut = cut_,
          .matrices = whole};
}

void Parameter::checkKind(std::string_view function) const {
  const std::string who = inQuotes(name_);
  const Declaration& declaration = algorithm().declaration();
  layout().check(function, name_);
  if (options_.order == Order::kChannelsLast && algorithm().neighbours() == Neighbours::kShape) {
    fail(function, {declaration.name, " factors the last two axes of ", who,
                    ", which are not last in memory if it is channels-last"});
  }
  if (rounding_ == Rounding::kStochastic && type() == ElementType::kFloat16) {
    fail(function, {who, " is float16, but stochastic rounding needs bfloat16"});
  }
  if (isSparse() && declaration.sparse == SparseRows::kRefused) {
    fail(function, {declaration.name, " cannot step the sparse table ", who,
                    ", since its Definition declares no kSparse; give the table another group"});
  }
  if (declaration.wholeMatrix != nullptr && value_.getElementCnt() > 0)
    checkFitsBlas(function, reads(who, value_));
  if (value_.useGpu() && declaration.onGpu == nullptr) {
    fail(function, {who, " is on a GPU, but ", declaration.name,
                    " has no kernels: make its group in a .cu file, so that nvcc builds them"});
  }
}

void Parameter::checkAveraging(std::string_view function) const {
  if (isSparse()) fail(function, {"keepAverage cannot average the sparse table ", inQuotes(name_)});
  if (algorithm().declaration().evalWeight == nullptr) return;
  fail(function, {"keepAverage cannot average ", inQuotes(name_), ": ", algorithm().name(),
                  " has an average of its own"});
}

void Parameter::checkOptions(std::string_view function, const Algorithm& settings,
                             const ParameterOptions& asked) const {
  const auto check = [&](std::string_view what, double number, bool inDouble) {
    if (inDouble ? fitsIn<double>(number, kNonNegative) : fitsIn<float>(number, kNonNegative))
      return;
    refuseScalar(function, concat({what, " of ", inQuotes(name_)}), number, kNonNegative);
  };
  const double decay = asked.weightDecay ? *asked.weightDecay : decayOf(settings);
  check("rateScale", asked.rateScale, false);
  check("weightDecay", decay, false);
  check("learningRate * rateScale", std::abs(settings.learningRate()) * asked.rateScale,
        type() == ElementType::kDouble);
  if (decay != 0 && settings.declaration().find(Role::kDecay) == nullptr) {
    fail(function, {"weightDecay of ", inQuotes(name_), " is ", decay, ", but ", settings.name(),
                    " has no decay"});
  }
  if (isSparse()) checkSparse(function, name_, settings, decay);
}

ParameterOptions Parameter::changedOptions(std::string_view function,
                                           const OptionChanges& changes) const {
  if ((!changes.group.empty() && changes.group != group_->name) ||
      (!changes.shape.empty() && changes.shape != layout().inFile()) ||
      (changes.scalar && !options_.scalar) ||
      (changes.order != Order::kRowMajor && changes.order != options_.order) ||
      (changes.matrices && changes.matrices != options_.matrices.value_or(1)) ||
      (changes.stateStorage != StateStorage::kDefault && changes.stateStorage != storage_)) {
    fail(function, {"the matrices, the stateStorage, the order, the group and the shape of ",
                    inQuotes(name_), " were fixed when it was added"});
  }
  ParameterOptions changed{changes.rateScale.valueOr(options_.rateScale),
                           changes.weightDecay.valueOr(options_.weightDecay),
                           changes.trustRatio.valueOr(options_.trustRatio)};
  checkOptions(function, algorithm(), changed);
  return changed;
}

void Parameter::checkHeldApart(std::string_view function) const {
  forEachHeld([&](const View& one) {
    forEachHeld([&](const View& other) {
      if (&one == &other || !overlap(one, other)) return;
      fail(function, {&one == &viewOf(value_) ? "the value of " : "a state of ", inQuotes(name_),
                      " overlaps its own state"});
    });
  });
}

void Parameter::limitTo(std::string_view function, const Share& share) {
  share_ = share;
  states_ = {name_, outline(function)};
}

void Parameter::cutFrom(std::string_view function, const Cut& cut) {
  cut_ = cut;
  states_ = {name_, outline(function)};
  checkFitsCut(function, viewOf(value_));
  checkFitsCut(function, viewOf(grad_));
}

void Parameter::checkFitsCut(std::string_view function, const View& view) const {
  if (cut_.parts != 0 && !view.contiguous())
    fail(function, {inQuotes(name_), " is part of a tensor, so its rows may have no gaps"});
}

int64_t Parameter::stepCount(int64_t recorded) const {
  if (!lentSteps_) return recorded;
  float lent = 0;
  copyElements(rowView(&lent, 1, ElementType::kFloat), viewOf(*lentSteps_));
  return stepsShownBy(lent, recorded);
}

void Parameter::showStepCount(int64_t steps) const {
  if (lentSteps_) BaseMatrixT<float>(*lentSteps_).assign(static_cast<float>(steps));
}

bool Parameter::countsNextStep() const {
  return hasGrad_ || (isSparse() && (!lentSteps_ || table_->forStep.size() > 0));
}

void Parameter::keepStates(std::string_view function, const Algorithm& settings,
                           States::Choice also, const StateMatrices& lent) {
  states_.keep(function, settings, also, lent);
  if (!lent.empty() || lentSteps_) checkHeldApart(function);
}

void Parameter::addState(std::string_view function, const State& state) {
  keepStates(function, algorithm(),
             [&](const State& each) { return &each == &state || states_.has(each); });
}

void Parameter::setState(std::string_view function, std::string_view stateName,
                         const AnyMatrix& matrix) {
  states_.lend(function, stateName, matrix);
  checkHeldApart(function);
}

void Parameter::setValue(std::string_view function, const AnyMatrix& value) {
  checkWritable(function, writes("value", value));
  checkShape(function, writes("value", value), value_.getHeight(), value_.getWidth());
  if (value.elementType() != type() || value.device() != value_.device()) {
    fail(function,
         {"value is ", nameOf(value.elementType()), " on ", value.device().name(), ", but ",
          inQuotes(name_), " is ", nameOf(type()), " on ", value_.device().name()});
  }
  value_ = value;
  checkKind(function);
  checkFitsCut(function, viewOf(value));
  checkHeldApart(function);
}

void Parameter::takeOptions(const ParameterOptions& other) {
  options_.rateScale = other.rateScale;
  options_.weightDecay = other.weightDecay;
  options_.trustRatio = other.trustRatio;
}

Operand Parameter::inTraining() const {
  const KeptState* const copy = states_.find(kTraining);
  return copy != nullptr ? states_.withRemainders(viewOf(copy->matrix), range().begin)
                         : states_.withRemainders(viewOf(value_), 0);
}

const KeptState* Parameter::averagedState() const {
  const std::string_view own = algorithm().declaration().evalState;
  return states_.find(own.empty() ? kAverage : State{own});
}

void Parameter::restartAverage() const {
  if (const KeptState* state = averagedState()) states_.fill(*state, restartOf(algorithm()));
}

void Parameter::setGrad(const AnyMatrix& grad) {
  grad_ = grad;
  hasGrad_ = true;
}

void Parameter::dropGrad() {
  hasGrad_ = false;
  isSparse() ? table_->forStep.clear() : void(grad_ = AnyMatrix());
}

void Parameter::setRows(std::string_view function, const AnyMatrix& rows,
                        const AnyMatrix& gradRows) {
  table_->forStep.put(function, 0, viewOf(rows));
  setGrad(gradRows);
}

void Parameter::addRows(std::string_view function, const AnyMatrix& rows,
                        const AnyMatrix& gradRows) {
  const size_t width = value_.getWidth();
  const size_t before = table_->forStep.size();
  const size_t count = before + rows.getElementCnt();
  table_->copies.reserve(function, count * width * sizeOf(arithmeticType(type())));
  table_->forStep.put(function, before, viewOf(rows));

  const bool earlierAreCallers = std::exchange(hasGrad_, false);
  const AnyMatrix copies(this->gradRows(count), nullptr);
  const auto copy = [&](Range to, const AnyMatrix& from) {
    copyElements(viewOf(sliceMatrix(function, copies, to, {0, width})), viewOf(from));
  };
  if (earlierAreCallers) copy({0, before}, grad_);
  copy({before, count}, gradRows);
}

SparseGrad Parameter::takeRows(size_t index, bool keeps) {
  const SparseGrad sorted = table_->forStep.sort(index, gradRows(table_->forStep.size()), keeps);
  if (!keeps) dropGrad();
  return sorted;
}

View Parameter::gradRows(size_t count) const {
  if (hasGrad_) return viewOf(grad_);
  const size_t width = value_.getWidth();
  return {table_->copies.data(), count, width, width, value_.device(), arithmeticType(type())};
}

View Parameter::gradForStep() const {
  if (share_) return viewOf(share_->grad);
  // The shape is always there, since a GPU is later sent only the rest.
  return hasGrad_ && !isSparse()
             ? viewOf(grad_)
             : View{nullptr, value_.getHeight(), value_.getWidth(), 0, value_.device()};
}

TensorEntry::Options entryOptionsOf(const ParameterOptions& options) {
  return {options.rateScale, options.weightDecay.value_or(0), options.weightDecay.has_value(),
          options.trustRatio};
}

TensorEntry Parameter::entry() const {
  const Declaration& declaration = algorithm().declaration();
  TensorEntry entry{.chunkSize = kChunkSize,
                    .range = range(),
                    .slot = static_cast<uint32_t>(slot_),
                    .group = static_cast<uint32_t>(group_->index),
                    .family = static_cast<uint32_t>(group_->family),
                    .norms = declaration.norms,
                    .hasGrad = countsNextStep(),
                    .sparse = isSparse(),
                    .algorithm = &declaration,
                    .options = entryOptionsOf(options_),
                    .noiseKey = checksum(name_)};
  // Only a table's rule runs after eval(), to catch rows up.
  entry.operands[kValue] = isSparse() ? inTraining() : states_.withRemainders(viewOf(value_), 0);
  entry.operands[kGrad] = {gradForStep(), range().begin};
  if (lentSteps_) entry.lentSteps = static_cast<float*>(viewOf(*lentSteps_).data);
  states_.bind(entry);
  // Noise goes by an element's index in the whole tensor, so a step counts from there.
  const size_t first = cut_.partOf(cut_.rank).begin;
  entry.range = entry.range.shifted(first);
  for (Operand& operand : entry.operands) {
    operand.first += first;
    operand.firstOfSide += is8Bit(operand.codec) ? operand.blocks.blockOf(first) : first;
  }
  return entry;
}

}  // namespace gradstep::detail
