#include "gradstep/optimizers/model/States.h"

#include "gradstep/matrix/detail/Checks.h"
#include "gradstep/optimizers/algorithm/Traits.h"
#include "gradstep/optimizers/step/Lines.h"
#include "gradstep/optimizers/storage/Numbers.h"
#include "gradstep/utils/detail/Memory.h"

namespace gradstep::detail {
namespace {

AnyMatrix planned(Extent extent, ElementType type) {
  return {{nullptr, extent.height, extent.width, extent.width, {}, type}, nullptr};
}

/// `coarse` says whether 8 bits will do.
KeptState perElement(const Outline& outline, const State& state, bool coarse) {
  const Extent extent = outline.ofState();
  if (outline.storage == StateStorage::kFloat || state.wide)
    return {&state, Codec::kNearest, planned(extent, arithmeticType(outline.type))};
  if (outline.storage == StateStorage::kBfloat16 || !coarse)
    return {&state, Codec::kStochastic, planned(extent, ElementType::kBfloat16)};
  const size_t blocks =
      outline.shared ? outline.blocks().blocksOf(outline.range).size() : outline.blocks().perRow();
  return {&state, state.nonNegative ? Codec::kUnsigned8Bit : Codec::kSigned8Bit,
          planned(extent, ElementType::kUint8),
          planned({extent.height, blocks}, ElementType::kInt16)};
}

std::string_view withoutSuffix(std::string_view name) {
  return name.substr(0, name.size() - (name.ends_with(kScalesSuffix) ? kScalesSuffix.size() : 0));
}

}  // namespace

size_t Outline::countOf(const State& state) const {
  if (isPerLine(state)) return shape.count * (state.per == Per::kRow ? shape.height : shape.width);
  return isOneNumber(state) ? 1 : extent.height * extent.width;
}

const KeptState* States::find(const State& state) const {
  for (const KeptState& kept : kept_) {
    if (kept.name() == state.name) return &kept;
  }
  return nullptr;
}

const KeptState& States::named(std::string_view function, std::string_view name) const {
  if (const KeptState* kept = find({name})) return *kept;
  fail(function,
       {inQuotes(owner_), " has no state ", inQuotes(name), "; it keeps ", listOf(names())});
}

const AnyMatrix& States::matrixNamed(std::string_view function, std::string_view name) const {
  const KeptState& state = named(function, withoutSuffix(name));
  if (state.name() == name) return state.matrix;
  if (is8Bit(state.codec)) return state.scales;
  fail(function, {inQuotes(state.name()), " of ", inQuotes(owner_), " is ",
                  nameOf(state.matrix.elementType()), ", and only 8-bit state has scales"});
}

std::vector<std::string> States::names() const {
  std::vector<std::string> names;
  names.reserve(kept_.size());
  for (const KeptState& state : kept_) names.emplace_back(state.name());
  return names;
}

size_t States::bytes() const {
  size_t bytes = viewOf(shown_).bytes();
  for (const KeptState& state : kept_) {
    if (state.declared->per != Per::kModel)
      bytes += viewOf(state.matrix).bytes() + viewOf(state.scales).bytes();
  }
  return bytes;
}

Range States::rangeOf(const KeptState& state) const {
  return state.declared->per == Per::kElement ? outline_.range
                                              : Range{0, state.matrix.getElementCnt()};
}

Operand States::operandOf(const KeptState& state) const {
  Operand operand{viewOf(state.matrix), rangeOf(state).begin, state.codec};
  if (!is8Bit(state.codec)) return operand;
  operand.side = static_cast<int16_t*>(viewOf(state.scales).data);
  operand.blocks = outline_.blocks();
  operand.firstOfSide = operand.blocks.blockOf(operand.first);
  return operand;
}

Operand States::withRemainders(const View& values, size_t first) const {
  const KeptState* const master = find(kMaster);
  if (master == nullptr) return {values, first, outline_.codec};
  return {values, first, outline_.codec, static_cast<int16_t*>(viewOf(master->matrix).data),
          outline_.range.begin};
}

void States::fill(const KeptState& state, double x) const {
  fillNumbers(operandOf(state), rangeOf(state), x);
}

void States::bind(TensorEntry& entry) const {
  const auto dataOf = [this](const State& state) {
    const KeptState* const kept = find(state);
    return kept != nullptr ? viewOf(kept->matrix).data : nullptr;
  };
  entry.blocks = outline_.blocks();
  entry.shape = outline_.shape;
  entry.cut = outline_.cut;
  entry.matrices = outline_.matrices;
  entry.average = dataOf(kAverage);
  entry.clipNorm = static_cast<double*>(dataOf(kClipNorm));
  entry.clipSteps = static_cast<double*>(dataOf(kClipSteps));
  entry.lastStep = static_cast<int64_t*>(dataOf(kLastStep));
  const size_t lineOperands = entry.algorithm->lineOperands;
  size_t operand = kFirstState;
  size_t scalar = 0;
  size_t ofModel = 0;
  size_t line = 0;
  for (const State& state : entry.algorithm->states) {
    if (state.per == Per::kElement) {
      entry.operands[operand++] = has(state) ? operandOf(*find(state)) : Operand{};
    } else if (state.per == Per::kTensor) {
      entry.scalars[scalar++] = dataOf(state);
    } else if (state.per == Per::kModel) {
      entry.model[ofModel++] = static_cast<double*>(dataOf(state));
    } else {
      const size_t forRule = state.per == Per::kRow ? kRowStates : kColumnStates;
      entry.lines[lineOperands > 0 ? forRule : line++] = dataOf(state);
    }
  }
  if (scratch_.getElementCnt() == 0) return;
  const View& scratch = viewOf(scratch_);
  entry.lines[kSegmentSums] =
      static_cast<char*>(scratch.data) + entry.shape.count * sizeOf(scratch.type);
  if (lineOperands > 1)
    entry.lines[kRowSums] =
        entry.shape.height > 1 || entry.hasCrossingLines() ? scratch.data : entry.lines[kRowStates];
}

std::vector<KeptState> States::plan(const Algorithm& algorithm, Choice also) const {
  const Declaration& declaration = algorithm.declaration();
  const ElementType wide = arithmeticType(outline_.type);
  const auto isKept = [&](std::string_view name) {
    return countIf(declaration.states, [&](const State& state) {
             return state.name == name && (needs(algorithm, state) || also(state));
           }) > 0;
  };
  std::vector<KeptState> states;
  const auto add = [&](const State& state, Extent extent, ElementType type) {
    states.push_back({&state, Codec::kNearest, planned(extent, type)});
  };
  // A state cannot move to another storage while rows owe it their idle steps.
  const bool lags = outline_.sparse && declaration.sparse == SparseRows::kLagging;
  for (const State& state : declaration.states) {
    const bool fine = state.fine || (lags ? !state.fineBeside.empty() : isKept(state.fineBeside));
    if (state.per == Per::kElement && isKept(state.name))
      states.push_back(perElement(outline_, state, !fine));
  }
  if (outline_.codec == Codec::kSplit) add(kMaster, outline_.ofState(), ElementType::kInt16);
  const bool heldElsewhere = outline_.range.size() < outline_.countOf(kMaster);
  for (const State& state : declaration.states) {
    if (state.per == Per::kTensor) add(state, {1, 1}, state.wide ? ElementType::kDouble : wide);
    if (state.per == Per::kModel) add(state, {1, 1}, ElementType::kDouble);
    if (isPerLine(state) && !(state.per == Per::kRow && outline_.isVector))
      add(state, {1, heldElsewhere ? 0 : outline_.countOf(state)}, wide);
  }
  if (outline_.sparse && declaration.sparse != SparseRows::kLazy)
    add(kLastStep, {1, outline_.extent.height}, ElementType::kInt64);
  for (const State* state : {&kClipNorm, &kClipSteps}) {
    if (also(*state)) add(*state, {1, 1}, ElementType::kDouble);
  }
  if (also(kAverage)) add(kAverage, outline_.ofState(), wide);
  if (also(kTraining)) add(kTraining, outline_.ofState(), outline_.type);
  return states;
}

std::vector<StatePlan> States::planFor(const Algorithm& algorithm, Choice also) const {
  const Declaration& declaration = algorithm.declaration();
  const Cut::Crossing crossing = outline_.cut.crossing;
  std::vector<StatePlan> plans;
  for (const KeptState& state : plan(algorithm, also)) {
    const Per per = state.declared->per;
    plans.push_back(
        {state.declared, state.matrix.elementType(), state.matrix.getElementCnt(),
         state.scales.getWidth(), startOf(algorithm, *state.declared),
         state.name() == declaration.evalState ? declaration.evalWeight(algorithm.data()) : 0,
         isOneNumber(*state.declared) || (per == Per::kRow && crossing == Cut::Crossing::kRows) ||
             (per == Per::kColumn && crossing == Cut::Crossing::kColumns),
         countIf(declaration.states, [&](const State& each) { return &each == state.declared; }) >
             0,
         outline_.shape.width});
  }
  return plans;
}

void States::keep(std::string_view function, const Algorithm& algorithm, Choice also,
                  const StateMatrices& lent) {
  States next(owner_, outline_);
  next.kept_ = plan(algorithm, also);
  for (const auto& [name, matrix] : lent) next.lend(function, name, matrix);
  for (KeptState& state : next.kept_) {
    const KeptState* const old = find(*state.declared);
    if (old != nullptr && old->codec == state.codec) {
      state = *old;
    } else {
      next.create(function, state, old, startOf(algorithm, *state.declared));
    }
  }
  if (next.has(kTraining)) {
    const auto [height, width] = outline_.ofState();
    next.shown_ = has(kTraining)
                      ? shown_
                      : allocateMatrix(function, height, width, outline_.type, outline_.device);
  }
  next.scratch_ = scratch_;
  next.makeScratch(function, algorithm.declaration());
  *this = std::move(next);
}

void States::create(std::string_view function, KeptState& state, const KeptState* old,
                    double start) {
  if (old != nullptr && old->lent) {
    fail(function, {inQuotes(state.name()), " of ", inQuotes(owner_), " would have to become ",
                    nameOf(state.matrix.elementType()), ", but it is in the caller's matrix"});
  }
  const bool isGiven = viewOf(state.matrix).data != nullptr;
  for (AnyMatrix* part : {&state.matrix, &state.scales}) {
    const View& view = viewOf(*part);
    if (view.data == nullptr && (part == &state.matrix || is8Bit(state.codec)))
      *part = allocateMatrix(function, view.height, view.width, view.type, outline_.device);
  }
  if (old != nullptr) {
    memoryOf(outline_.device).wait(outline_.device);
    copyNumbers(operandOf(state), outline_.range.begin, operandOf(*old), outline_.range);
  } else if (start != 0 && !isGiven) {
    fill(state, start);
  }
}

void States::makeScratch(std::string_view function, const Declaration& algorithm) {
  if (algorithm.lineOperands == 0 || outline_.sparse || scratch_.getElementCnt() > 0) return;
  TensorEntry entry{.algorithm = &algorithm};
  bind(entry);
  if (outline_.range.size() == 0 && !entry.hasCrossingLines()) return;
  scratch_ = allocateMatrix(function, 1, entry.shape.count + segmentSumsOf(entry),
                            arithmeticType(outline_.type), outline_.device);
}

void States::shareModelWith(std::string_view function, const States& other) {
  for (KeptState& state : kept_) {
    if (state.declared->per != Per::kModel) continue;
    const KeptState& shared = other.named(function, state.name());
    state.matrix = shared.matrix;
    state.lent = shared.lent;
  }
}

void States::dropTraining() {
  std::erase_if(kept_, [](const KeptState& state) { return state.declared == &kTraining; });
  shown_ = AnyMatrix();
}

void States::lend(std::string_view function, std::string_view name, const AnyMatrix& matrix) {
  auto& state = const_cast<KeptState&>(named(function, withoutSuffix(name)));
  auto& place = const_cast<AnyMatrix&>(matrixNamed(function, name));
  const std::string what = concat({"the matrix for ", inQuotes(name), " of ", inQuotes(owner_)});
  if (state.declared == &kTraining) fail(function, {"eval() alone keeps ", inQuotes(name)});
  checkWritable(function, writes(what, matrix));
  checkShape(function, writes(what, matrix), place.getHeight(), place.getWidth());
  if (matrix.elementType() != place.elementType() || matrix.device() != outline_.device) {
    fail(function, {what, " is ", nameOf(matrix.elementType()), " on ", matrix.device().name(),
                    ", but must be ", nameOf(place.elementType()), " on ", outline_.device.name()});
  }
  if (!matrix.isContiguous() &&
      (state.declared->wide || &place == &state.scales || outline_.cut.parts != 0))
    fail(function, {what, " must have no gaps between its rows"});
  place = matrix;
  state.lent = true;
}

}  // namespace gradstep::detail
