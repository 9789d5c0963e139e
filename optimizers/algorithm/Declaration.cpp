#include "gradstep/optimizers/algorithm/Declaration.h"

namespace gradstep::detail {
namespace {

bool isOn(const Algorithm& algorithm, std::string_view setting) {
  return !setting.empty() && algorithm.declaration().find(setting)->get(algorithm.data()) != 0;
}

}  // namespace

const Field* Declaration::find(Role role) const {
  for (const Field& field : fields) {
    if (field.role == role) return &field;
  }
  return nullptr;
}

const Field* Declaration::find(std::string_view fieldName) const {
  for (const Field& field : fields) {
    if (field.name == fieldName) return &field;
  }
  return nullptr;
}

double settingOf(const Algorithm& algorithm, Role role) {
  const Field* const field = algorithm.declaration().find(role);
  return field != nullptr ? field->get(algorithm.data()) : 0;
}

double startOf(const Algorithm& algorithm, const State& state) {
  if (state.startFrom.empty()) return state.start;
  return algorithm.declaration().find(state.startFrom)->get(algorithm.data());
}

Algorithm withLearningRate(std::string_view function, Algorithm algorithm, double learningRate) {
  const Field& rate = *algorithm.declaration().find(Role::kRate);
  checkField(function, rate, learningRate);
  rate.set(algorithm.data(), learningRate);
  return algorithm;
}

bool needs(const Algorithm& algorithm, const State& state) {
  return state.onlyWith.empty() || isOn(algorithm, state.onlyWith);
}

PassList passesOf(const Algorithm& algorithm) {
  const Declaration& declaration = algorithm.declaration();
  return isOn(algorithm, declaration.sumsOnlyWith) ? declaration.passesWithSums
                                                   : declaration.passes;
}

std::string_view denseOnlySetting(const Algorithm& algorithm) {
  const Declaration& declaration = algorithm.declaration();
  for (const State& state : declaration.states) {
    if (state.denseOnly && isOn(algorithm, state.onlyWith)) return state.onlyWith;
  }
  return isOn(algorithm, declaration.sumsOnlyWith) ? declaration.sumsOnlyWith : "";
}

void checkSaysMatrices(std::string_view function, const Algorithm& algorithm,
                       const ParameterOptions& options) {
  const size_t rank = options.shape.size();
  if (!algorithm.takesMatrices() || options.matrices || (rank != 1 && rank != 3)) return;
  fail(function,
       {algorithm.name(), " cannot tell which matrices a tensor of the shape ",
        textOf(options.shape), " holds. ",
        rank == 1 ? "Give a bias or a gain to adamw, or set the option matrices to 1 for one row"
                  : "Set the option matrices: to their number for a stack, or to 1 for a Conv1d's "
                    "filter"});
}

void checkStepsTensorsAlone(std::string_view function, const Algorithm& algorithm) {
  if (algorithm.stepsTensorsAlone()) return;
  fail(function, {algorithm.name(),
                  " needs the gradients of the whole model before it updates any "
                  "tensor, so it can only take ordinary steps"});
}

void checkField(std::string_view function, const Field& field, double value) {
  checkScalar(function, field.name, value, field.domain);
  const bool whole = field.kind != Field::Kind::kNumber;
  if (std::abs(value) > field.largest || (whole && value != std::floor(value))) {
    fail(function, {field.name, " is ", value, ", which its type cannot hold"});
  }
}

void checkSettings(std::string_view function, const Algorithm& algorithm, ElementType type) {
  for (const Field& field : algorithm.declaration().fields) {
    const double value = field.get(algorithm.data());
    checkField(function, field, value);
    if (type != ElementType::kDouble) checkScalar<float>(function, field.name, value, field.domain);
  }
  const std::string_view conflict = algorithm.declaration().conflictIn(algorithm.data());
  if (!conflict.empty()) fail(function, {conflict});
}

}  // namespace gradstep::detail
