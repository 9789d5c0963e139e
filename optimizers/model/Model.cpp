#include "gradstep/optimizers/model/Model.h"

namespace gradstep::detail {
namespace {

/// Whether any setting but the rate differs.
bool differBeyondRate(const Algorithm& a, const Algorithm& b) {
  return countIf(a.declaration().fields, [&](const Field& field) {
           return field.role != Role::kRate && field.get(a.data()) != field.get(b.data());
         }) > 0;
}

void checkForMembers(std::string_view function, const Parameters& parameters, const Group& group,
                     const Algorithm& next) {
  checkSettings(function, next, ElementType::kDouble);
  // No dense tensor can object to such numbers, so the usual call need not visit each.
  const auto beyondFloat = [&](const Field& field) {
    return !fitsIn<float>(field.get(next.data()), kFinite);
  };
  const bool ordinary = countIf(next.declaration().fields, beyondFloat) == 0 &&
                        std::abs(next.learningRate()) <= 1 && decayOf(next) >= 0;
  for (const Parameter* member : ordinary ? parameters.sparse() : parameters.membersOf(group)) {
    if (&member->group() != &group) continue;
    if (!ordinary) checkSettings(function, next, member->type());
    member->checkOptions(function, next, member->options());
  }
}

/// The members that lack state which `next` needs, with that state added.
Parameters::Changes withNewState(std::string_view function, Parameters& parameters,
                                 const Group& group, const Algorithm& next) {
  Parameters::Changes grown;
  const auto isNew = [&](const State& state) {
    return needs(next, state) && !needs(group.algorithm, state);
  };
  const std::span states = next.declaration().states;
  if (countIf(states, isNew) == 0) return grown;
  for (const Parameter* member : parameters.membersOf(group)) {
    const auto has = [member](const State& state) { return member->states().has(state); };
    if (countIf(states, [&](const State& state) { return isNew(state) && !has(state); }) > 0)
      grown.emplace_back(*member).keepStates(function, next, has);
  }
  parameters.reserve(grown);
  return grown;
}

}  // namespace

Model::Model(const Algorithm& algorithm, const OptimizerOptions& chosen,
             std::shared_ptr<Ranks> holders)
    : options(chosen), ranks(std::move(holders)) {
  tables.setClock({.seed = chosen.seed});
  groups.add("Optimizer", kDefaultGroup, algorithm);
}

Parameter Model::parameterFor(std::string_view function, std::string_view name,
                              Parameter::Kind kind, const AnyMatrix& value, const AnyMatrix* grad,
                              const ParameterOptions& asked) const {
  const Group& group = groups.named(function, asked.group.empty() ? kDefaultGroup : asked.group);
  Parameter parameter(function, name, kind, value, grad, group, asked, options);
  ranks->cut(function, parameter);
  return parameter;
}

void Model::add(std::string_view function, std::string_view name, Parameter::Kind kind,
                const AnyMatrix& value, const AnyMatrix* grad, const ParameterOptions& asked) {
  // The tables would move to that device, and leave the step's plan behind.
  if (value.device() != tables.device() && parameters.size() == 0) stepping.checkClosed(function);
  parameters.add(
      function, parameterFor(function, name, kind, value, grad, asked),
      [this](const State& state) { return keepsForAll(state); }, asked.state);
}

void Model::checkReachesTensors(std::string_view function, std::string_view reason,
                                FunctionRef<bool(const Group&)> reaches) const {
  const auto isUsed = [this](const Group& group) { return !parameters.membersOf(group).empty(); };
  const auto isReached = [&](const Group& group) { return isUsed(group) && reaches(group); };
  if (parameters.size() == 0 || std::any_of(groups.begin(), groups.end(), isReached)) return;
  std::vector<std::string> names;
  for (const Group& group : groups) {
    if (isUsed(group)) names.push_back(inQuotes(group.name));
  }
  fail(function, {"this would reach no tensor, since ", reason,
                  "; pass the name of a group: ", listOf(names)});
}

void Model::changeSettings(std::string_view function, const Group& group,
                           const Algorithm& settings) {
  const Declaration& declaration = group.algorithm.declaration();
  if (*declaration.type != *settings.declaration().type) {
    fail(function, {"the algorithm of ", inQuotes(group.name), " is ", declaration.name, ", not ",
                    settings.name()});
  }
  // Only the numbers are taken: the group may have kernels that the caller's file has not.
  const Algorithm next(declaration, settings.data());
  checkForMembers(function, parameters, group, next);
  Parameters::Changes grown = withNewState(function, parameters, group, next);
  takeSettings(group, next);
  parameters.commit(grown);
}

void Model::takeSettings(const Group& group, const Algorithm& settings) {
  // Rows that lag owe their idle steps to the settings that held then.
  if (differBeyondRate(group.algorithm, settings)) {
    for (const Parameter* table : parameters.sparse()) {
      if (&table->group() == &group) parameters.catchUp(*table);
    }
  }
  groups.setSettings(group, settings);
}

}  // namespace gradstep::detail
