#include "gradstep/optimizers/model/Parameter.h"

#include <algorithm>

#include "gradstep/matrix/detail/Copy.h"

namespace gradstep::detail {
namespace {

bool roundsStochastically(const Setup& setup, ElementType type) {
  return is16Bit(type) && setup.options.rounding == Rounding::kStochastic;
}

void checkSparse(std::string_view function, const std::string& name, const AlgorithmFacts& facts,
                 double decay) {
  if (!facts.acceptsSparse) {
    fail(function, {facts.name, facts.momentum != 0 ? " with momentum" : "",
                    " cannot step the sparse table ", name});
  }
  if (facts.rowsLag && decay != 0) {
    fail(function, {facts.name, " cannot step the sparse table ", name, " with weightDecay ", decay,
                    "; set it to 0 in the table's options"});
  }
}

}  // namespace

Shape Parameter::shape() const {
  return options.shape.empty() ? Shape{value.getHeight(), value.getWidth()} : options.shape;
}

const AnyMatrix* Parameter::findState(std::string_view stateName) const {
  const auto found = std::find_if(states.begin(), states.end(),
                                  [&](const State& state) { return state.name == stateName; });
  return found == states.end() ? nullptr : &found->matrix;
}

void Parameter::check(std::string_view function, const Setup& setup) const {
  const AlgorithmFacts facts = factsOf(setup.settings);
  const std::string who = inQuotes(name);
  const double decay = options.weightDecay.value_or(facts.weightDecay);
  checkSettings(function, setup.settings, type());
  checkScalar<float>(function, "rateScale of " + who, options.rateScale, kNonNegative);
  checkScalar<float>(function, "weightDecay of " + who, decay, kNonNegative);
  checkRate(function, facts.learningRate);
  if (decay != 0 && !facts.hasWeightDecay) {
    fail(function, {"weightDecay of ", who, " is ", decay, ", but ", facts.name, " has no decay"});
  }
  if (!holds(shape(), value.getElementCnt())) {
    fail(function, {"shape ", textOf(shape()), " does not hold the elements of ", who,
                    ", which is ", shapeOf(viewOf(value))});
  }
  if (type() == ElementType::kFloat16 && roundsStochastically(setup, type())) {
    fail(function, {who, " is float16, but stochastic rounding needs bfloat16"});
  }
  if (rows) checkSparse(function, who, facts, decay);
}

void Parameter::checkRate(std::string_view function, double learningRate) const {
  const auto checkIn = type() == ElementType::kDouble ? checkScalar<double> : checkScalar<float>;
  checkIn(function, "learningRate * rateScale", learningRate * options.rateScale, kNonNegative);
}

void Parameter::fitState(std::string_view function, const Setup& setup) {
  using Per = State::Per;
  const AlgorithmFacts facts = factsOf(setup.settings);
  const bool stochastic = roundsStochastically(setup, type());
  const ElementType wide = arithmeticType(type());
  const Extent elements =
      meanGrad ? Extent{1, range.size()} : Extent{value.getHeight(), value.getWidth()};

  std::vector<State> fitted;
  const auto keep = [&](std::string_view stateName, Per per, Extent extent, ElementType stored) {
    const AnyMatrix* const old = findState(stateName);
    fitted.push_back({stateName, per,
                      old != nullptr ? *old
                                     : allocateMatrix(function, extent.height, extent.width, stored,
                                                      value.device())});
    return old == nullptr;
  };

  for (const char* stateName : facts.states.subspan(facts.keepsFirstState ? 0 : 1)) {
    keep(stateName, Per::kElement, elements, stochastic && !facts.needsWideState ? type() : wide);
  }
  if (is16Bit(type()) && !stochastic && keep(kMaster, Per::kElement, elements, wide)) {
    masterIsDue = true;
  }
  if (facts.scalar != nullptr && keep(facts.scalar, Per::kTensor, {1, 1}, wide)) {
    double one = 1;
    copyElements(viewOf(fitted.back().matrix), rowView(&one, 1, ElementType::kDouble));
  }
  if (rows && facts.tracksRows) {
    keep(kLastStep, Per::kRow, {1, value.getHeight()}, ElementType::kInt64);
  }
  states = std::move(fitted);
}

void Parameter::takeMaster() const {
  if (const AnyMatrix* master = findState(kMaster))
    packRange(viewOf(*master), viewOf(value), range);
}

Tensor Parameter::tensor(const Setup& setup) const {
  const AlgorithmFacts facts = factsOf(setup.settings);
  const auto viewNamed = [this](std::string_view stateName) {
    const AnyMatrix* const matrix = findState(stateName);
    return matrix != nullptr ? viewOf(*matrix) : View{};
  };
  Tensor result;
  result.value = viewOf(value);
  result.grad = viewOf(meanGrad ? *meanGrad : grad);
  result.range = range;
  result.master = viewNamed(kMaster);
  std::transform(facts.states.begin(), facts.states.end(), result.state, viewNamed);
  if (facts.scalar != nullptr) result.scalar = viewNamed(facts.scalar).data;
  result.lastStep = static_cast<int64_t*>(viewNamed(kLastStep).data);
  result.stepsBefore = stepsBefore;
  result.rateScale = options.rateScale;
  result.weightDecay = options.weightDecay.value_or(facts.weightDecay);
  result.noiseKey = nameHash;
  result.trustRatio = options.trustRatio;
  result.sparse = rows != nullptr;
  result.stochastic = roundsStochastically(setup, type());
  return result;
}

}  // namespace gradstep::detail
