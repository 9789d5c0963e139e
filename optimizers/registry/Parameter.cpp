#include "gradstep/optimizers/registry/Parameter.h"

#include <numeric>

#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/optimizers/registry/StoredState.h"
#include "gradstep/optimizers/updates/Ops.h"

namespace gradstep::detail {
namespace {

void checkSparse(std::string_view function, std::string_view name, const Algorithm& algorithm,
                 double decay) {
  for (const State& state : algorithm.declaration().states) {
    if (!state.denseOnly || !needs(algorithm, state)) continue;
    fail(function, {algorithm.name(), " with ", state.onlyWith, " cannot step the sparse table ",
                    inQuotes(name)});
  }
  if (algorithm.declaration().sparse == SparseRows::kLagging && decay != 0) {
    fail(function, {algorithm.name(), " cannot step the sparse table ", inQuotes(name),
                    " with weightDecay ", decay, "; set it to 0 in the table's options"});
  }
}

StateStorage defaultFor(Storage storage) {
  return storage == Storage::kStochastic ? StateStorage::kBfloat16 : StateStorage::kFloat;
}

}  // namespace

Slabs Parameter::slabs() const {
  const Shape& sizes = options.shape;
  if (!factored || sizes.empty()) return {1, value.getHeight(), value.getWidth()};
  if (isVector()) return {1, 1, sizes[0]};
  Slabs result{std::reduce(sizes.begin(), sizes.end() - 2, size_t{1}, std::multiplies()),
               sizes.end()[-2], sizes.back()};
  if (options.order == Order::kTransposed) std::swap(result.height, result.width);
  return result;
}

void Parameter::makeRowSums(std::string_view function) {
  const bool needed = factored && range.size() > 0 && slabs().height > 1;
  rowSums = needed
                ? allocateMatrix(function, 1, slabs().count, arithmeticType(type()), value.device())
                : AnyMatrix();
}

size_t Parameter::countOf(const State& state) const {
  if (isPerLine(state))
    return slabs().count * (state.per == Per::kRow ? slabs().height : slabs().width);
  return state.per == Per::kTensor ? 1 : value.getElementCnt();
}

const AnyMatrix* Parameter::findState(std::string_view stateName) const {
  for (const KeptState& state : states) {
    if (state.declared.name == stateName) return &state.matrix;
  }
  return nullptr;
}

StateStorage Parameter::storageOfState() const {
  // Biases and gains cost little, and matter much.
  constexpr size_t kFewestToCompact = 4096;
  if (stateStorage == StateStorage::kFloat || type() == ElementType::kDouble)
    return StateStorage::kFloat;
  if (stateStorage == StateStorage::kDefault || value.getElementCnt() < kFewestToCompact)
    return defaultFor(storage);
  return table ? StateStorage::kBfloat16 : stateStorage;  // a block would span rows
}

bool Parameter::isMixed() const { return !table && storageOfState() != defaultFor(storage); }

ElementType Parameter::typeOf(const State& state,
                              FunctionRef<bool(std::string_view)> isKept) const {
  const StateStorage kept = storageOfState();
  if (kept == StateStorage::kFloat || state.wide) return arithmeticType(type());
  const bool fine = state.fine || isKept(state.fineBeside);
  return kept == StateStorage::k8Bit && !fine ? ElementType::kInt32 : ElementType::kBfloat16;
}

Extent Parameter::stateExtent() const {
  return meanGrad ? Extent{1, range.size()} : Extent{value.getHeight(), value.getWidth()};
}

void Parameter::bind(std::string_view function, const AnyMatrix& newValue,
                     const AnyMatrix* newGrad) {
  const std::string valueName = "value of " + inQuotes(name);
  const std::string gradName = "grad of " + inQuotes(name);
  std::vector<Argument> arguments{writes(valueName, newValue)};
  if (newGrad != nullptr) arguments.push_back(reads(gradName, *newGrad));
  checkElementwise(function, arguments, Aliases::kRefuse);
  value = newValue;
  hasGrad = newGrad != nullptr;
  grad = hasGrad ? *newGrad : AnyMatrix();
}

void Parameter::takeOptions(const ParameterOptions& other) {
  options.rateScale = other.rateScale;
  options.weightDecay = other.weightDecay;
  options.trustRatio = other.trustRatio;
}

void Parameter::checkKind(std::string_view function, const Algorithm& algorithm) const {
  const std::string who = inQuotes(name);
  form().check(function, name);
  if (options.order == Order::kChannelsLast && algorithm.declaration().lineOperands == 2) {
    fail(function, {algorithm.name(), " factors the last two axes of ", who,
                    ", which are not last in memory if it is channels-last"});
  }
  if (storage == Storage::kStochastic && type() == ElementType::kFloat16) {
    fail(function, {who, " is float16, but stochastic rounding needs bfloat16"});
  }
  if (table && algorithm.declaration().sparse == SparseRows::kRefused) {
    fail(function, {algorithm.name(), " cannot step the sparse table ", who});
  }
  if (algorithm.declaration().wholeMatrix != nullptr && value.getElementCnt() > 0)
    checkFitsBlas(function, reads(who, value));
  if (value.useGpu() && algorithm.declaration().onGpu == nullptr) {
    fail(function, {who, " is on a GPU, but ", algorithm.name(),
                    " has no kernels: make its group in a .cu file, so that nvcc builds them"});
  }
}

void Parameter::checkAveraging(std::string_view function, const Algorithm& algorithm) const {
  if (table) fail(function, {"keepAverage cannot average the sparse table ", inQuotes(name)});
  if (algorithm.declaration().evalWeight == nullptr) return;
  fail(function, {"keepAverage cannot average ", inQuotes(name), ": ", algorithm.name(),
                  " has an average of its own"});
}

void Parameter::checkOptions(std::string_view function, const Algorithm& algorithm,
                             const ParameterOptions& asked) const {
  const auto check = [&](std::string_view what, double number, bool inDouble) {
    if (inDouble ? fitsIn<double>(number, kNonNegative) : fitsIn<float>(number, kNonNegative))
      return;
    refuseScalar(function, concat({what, " of ", inQuotes(name)}), number, kNonNegative);
  };
  const double decay = asked.weightDecay ? *asked.weightDecay : decayOf(algorithm);
  check("rateScale", asked.rateScale, false);
  check("weightDecay", decay, false);
  check("learningRate * rateScale", std::abs(algorithm.learningRate()) * asked.rateScale,
        type() == ElementType::kDouble);
  if (decay != 0 && algorithm.declaration().find(Role::kDecay) == nullptr) {
    fail(function, {"weightDecay of ", inQuotes(name), " is ", decay, ", but ", algorithm.name(),
                    " has no decay"});
  }
  if (table) checkSparse(function, name, algorithm, decay);
}

std::vector<KeptState> Parameter::statesFor(std::string_view function, const Algorithm& algorithm,
                                            FunctionRef<bool(const State&)> alsoKeep) const {
  const Declaration& declaration = algorithm.declaration();
  const ElementType wide = arithmeticType(type());
  const bool stochastic = storage == Storage::kStochastic;
  const size_t height = value.getHeight();
  const Extent elements = stateExtent();
  const bool heldElsewhere = range.size() < value.getElementCnt();

  std::vector<KeptState> kept;
  const auto keep = [&](const State& state, Extent extent, ElementType stored) {
    const AnyMatrix* const old = findState(state.name);
    const Device device = value.device();
    if (old == nullptr) {
      kept.push_back(
          {state, freshState(function, state, startOf(algorithm, state), extent, stored, device)});
    } else if (viewOf(*old).type == stored) {
      kept.push_back({state, *old});
    } else {
      memoryOf(device).wait(device);
      kept.push_back({state, converted(function, state, *old, extent, stored, device)});
    }
  };
  const auto isKept = [&](std::string_view stateName) {
    return countIf(declaration.states, [&](const State& state) {
             return state.name == stateName && (needs(algorithm, state) || alsoKeep(state));
           }) > 0;
  };
  for (const State& state : declaration.states) {
    if (state.per == Per::kElement && isKept(state.name))
      keep(state, elements, typeOf(state, isKept));
  }
  if (is16Bit(type()) && !stochastic) keep({.name = kMaster, .wide = true}, elements, wide);
  for (const State& state : declaration.states) {
    if (state.per == Per::kTensor) keep(state, {1, 1}, state.wide ? ElementType::kDouble : wide);
    if (!isPerLine(state) || (state.per == Per::kRow && isVector())) continue;
    keep(state, {1, heldElsewhere ? 0 : countOf(state)}, wide);
  }
  if (table && declaration.sparse != SparseRows::kLazy) {
    keep({kLastStep, Per::kRow}, {1, height}, ElementType::kInt64);
  }
  if (alsoKeep(kAverage)) keep(kAverage, elements, wide);
  return kept;
}

Source Parameter::valuesInTraining() const {
  return {viewOf(replaced ? replaced->training.matrix : value), replaced ? 0 : range.begin};
}

const AnyMatrix* Parameter::averagedState(const Algorithm& algorithm) const {
  const std::string_view own = algorithm.declaration().evalState;
  return findState(own.empty() ? kAverage.name : own);
}

void followValues(const View& floats, const View& values, Range range) {
  forEachRectangle(values, range, floats, [](const View& part, const View& flat) {
    part.type == ElementType::kBfloat16 ? applyToViews(FollowValue<bfloat16>{}, flat, part)
                                        : applyToViews(FollowValue<float16>{}, flat, part);
  });
}

void Parameter::syncMaster() const {
  const AnyMatrix* const copy = findState(kMaster);
  if (copy == nullptr) return;
  const auto [values, first] = valuesInTraining();
  followValues(viewOf(*copy), values, Range{0, range.size()}.shifted(first));
}

void Parameter::restartAverage(const Algorithm& algorithm) const {
  if (const AnyMatrix* state = averagedState(algorithm)) fillState(*state, restartOf(algorithm));
}

View Parameter::gradRows(size_t count) const {
  if (hasGrad) return viewOf(grad);
  const size_t width = value.getWidth();
  return {table->copies.data(), count, width, width, value.device(), arithmeticType(type())};
}

void Parameter::dropRows() {
  table->forStep.clear();
  hasGrad = false;
}

View Parameter::gradForStep() const {
  if (meanGrad) return viewOf(*meanGrad);
  // The shape is always there, since a GPU is later sent only the rest.
  return hasGrad && !table ? viewOf(grad)
                           : View{nullptr, value.getHeight(), value.getWidth(), 0, value.device()};
}

TensorEntry::Options entryOptionsOf(const ParameterOptions& options) {
  return {options.rateScale, options.weightDecay.value_or(0), options.weightDecay.has_value(),
          options.trustRatio};
}

TensorEntry Parameter::entry(const Algorithm& algorithm) const {
  const auto viewNamed = [this](std::string_view stateName) {
    const AnyMatrix* const matrix = findState(stateName);
    return matrix != nullptr ? viewOf(*matrix) : View{};
  };
  const Declaration& declaration = algorithm.declaration();
  TensorEntry entry{.chunkSize = kChunkSize,
                    .range = range,
                    .slot = static_cast<uint32_t>(slot),
                    .group = static_cast<uint32_t>(group),
                    .norms = declaration.norms,
                    .hasGrad = hasGrad || table,  // a table counts every step
                    .sparse = table != nullptr,
                    .storage = storage,
                    .mixed = isMixed(),
                    .algorithm = &declaration,
                    .options = entryOptionsOf(options),
                    .noiseKey = nameHash,
                    // Only a table's rule runs after eval(), to catch rows up.
                    .value = table ? valuesInTraining().view : viewOf(value),
                    .grad = gradForStep(),
                    .master = viewNamed(kMaster),
                    .slabs = slabs(),
                    .average = viewNamed(kAverage.name).data,
                    .lastStep = static_cast<int64_t*>(viewNamed(kLastStep).data)};
  size_t operands = 0;
  size_t scalars = 0;
  size_t lines = 0;
  for (const State& state : declaration.states) {
    if (state.per == Per::kTensor) entry.scalars[scalars++] = viewNamed(state.name).data;
    if (isPerLine(state)) {
      const size_t forRule = state.per == Per::kRow ? kRowStates : kColumnStates;
      entry.lines[declaration.lineOperands > 0 ? forRule : lines++] = viewNamed(state.name).data;
    }
    if (state.per != Per::kElement) continue;
    if (findState(state.name) == nullptr) entry.absent |= 1U << operands;
    if (state.nonNegative) entry.nonNegative |= 1U << operands;
    entry.state[operands++] = viewNamed(state.name);
  }
  if (factored)
    entry.lines[kRowSums] = entry.slabs.height > 1 ? viewOf(rowSums).data : entry.lines[kRowStates];
  return entry;
}

}  // namespace gradstep::detail
