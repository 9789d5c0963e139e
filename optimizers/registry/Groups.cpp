// Optimizer's calls on groups.

#include "gradstep/optimizers/Optimizer.h"
#include "gradstep/optimizers/registry/Registry.h"

namespace gradstep {

using namespace detail;

namespace {

/// Whether any setting but the rate differs.
bool differBeyondRate(const Algorithm& a, const Algorithm& b) {
  return countIf(a.declaration().fields, [&](const Field& field) {
           return field.role != Role::kRate && field.get(a.data()) != field.get(b.data());
         }) > 0;
}

/// The members that lack state which `next` needs, each with all that it is to have.
auto grownStates(std::string_view function, const Group& group, const Algorithm& next) {
  std::vector<std::pair<Parameter*, std::vector<KeptState>>> grown;
  const auto isNew = [&](const State& state) {
    return needs(next, state) && !needs(group.algorithm, state);
  };
  const std::span states = next.declaration().states;
  if (countIf(states, isNew) == 0) return grown;
  for (Parameter* member : group.members) {
    const auto has = [member](const State& state) {
      return member->findState(state.name) != nullptr;
    };
    if (countIf(states, [&](const State& state) { return isNew(state) && !has(state); }) == 0)
      continue;
    grown.emplace_back(member, member->statesFor(function, next, has));
  }
  return grown;
}

void checkForMembers(std::string_view function, const Registry& registry, size_t group,
                     const Algorithm& next) {
  checkSettings(function, next, ElementType::kDouble);
  // No dense tensor can object to such numbers, so the usual call need not visit each.
  const auto beyondFloat = [&](const Field& field) {
    return !fitsIn<float>(field.get(next.data()), kFinite);
  };
  const bool ordinary = countIf(next.declaration().fields, beyondFloat) == 0 &&
                        std::abs(next.learningRate()) <= 1 && decayOf(next) >= 0;
  for (const Parameter* member : ordinary ? registry.sparse : registry.groups[group].members) {
    if (member->group != group) continue;
    if (!ordinary) checkSettings(function, next, member->type());
    member->checkOptions(function, next, member->options);
  }
}

/// `next` has the group's own declaration.
void changeSettings(std::string_view function, Registry& registry, size_t index,
                    const Algorithm& next) {
  checkForMembers(function, registry, index, next);
  auto grown = grownStates(function, registry.groups[index], next);
  size_t views = 0;
  for (const auto& [member, states] : grown) views += 1 + states.size();
  registry.claims.reserve(registry.room.slots, views);

  registry.takeSettings(index, next);
  for (auto& [member, states] : grown) {
    member->states.swap(states);
    registry.claims.claim(*member);
  }
  if (!grown.empty()) registry.entriesChanged();
}

/// Refuses a call that names no group, if there are tensors and none is in a group that it reaches.
void checkReachesTensors(std::string_view function, const Registry& registry,
                         std::string_view reason, FunctionRef<bool(const Group&)> reaches) {
  const auto isUsed = [](const Group& group) { return !group.members.empty(); };
  if (registry.parameters.empty() || countIf(registry.groups, [&](const Group& group) {
                                       return isUsed(group) && reaches(group);
                                     }) > 0)
    return;
  std::vector<std::string> names;
  for (const Group& group : registry.groups) {
    if (isUsed(group)) names.push_back(inQuotes(group.name));
  }
  fail(function, {"this would reach no tensor, since ", reason,
                  "; pass the name of a group: ", listOf(names)});
}

void checkDefaultIsUsed(std::string_view function, const Registry& registry) {
  checkReachesTensors(function, registry, "the group \"default\" has none",
                      [](const Group& group) { return group.name == kDefaultGroup; });
}

}  // namespace

void Registry::takeSettings(size_t group, const Algorithm& next) {
  // Rows that lag owe their idle steps to the settings that held then.
  if (differBeyondRate(groups[group].algorithm, next)) {
    for (const Parameter* table : sparse) {
      if (table->group == group) catchUp(*table);
    }
  }
  tables.setSettings(group, next);
  groups[group].algorithm = next;
}

void Optimizer::addGroup(std::string_view name, const Algorithm& algorithm) {
  registry().addGroup("Optimizer::addGroup", name, algorithm);
}

std::vector<std::string> Optimizer::groupNames() const {
  std::vector<std::string> names;
  for (const Group& group : registry().groups) names.push_back(group.name);
  return names;
}

const Algorithm& Optimizer::algorithm(std::string_view group) const {
  return registry().group("Optimizer", group).algorithm;
}

const AlgorithmSettings& Optimizer::settings(std::string_view group) const {
  const Algorithm& held = algorithm(group);
  if (held.builtIn() == nullptr) {
    fail("Optimizer::settings",
         {held.name(), " is not built in; use algorithm(", inQuotes(group), ").as<Settings>()"});
  }
  return *held.builtIn();
}

void Optimizer::setSettings(std::string_view group, const Algorithm& settings) {
  constexpr std::string_view kName = "Optimizer::setSettings";
  const size_t index = registry().groupIndex(kName, group);
  // Only the numbers are taken: the group may have kernels that this call's file has not.
  Algorithm next = registry().groups[index].algorithm;
  if (*next.declaration().type != *settings.declaration().type) {
    fail(kName,
         {"the algorithm of ", inQuotes(group), " is ", next.name(), ", not ", settings.name()});
  }
  std::memcpy(next.data(), settings.data(), next.declaration().settingsBytes);
  changeSettings(kName, registry(), index, next);
}

void Optimizer::setSettings(const Algorithm& settings) {
  checkDefaultIsUsed("Optimizer::setSettings", registry());
  setSettings(kDefaultGroup, settings);
}

void Optimizer::setLearningRate(double learningRate) {
  checkDefaultIsUsed("Optimizer::setLearningRate", registry());
  setLearningRate(kDefaultGroup, learningRate);
}

void Optimizer::setLearningRate(std::string_view group, double learningRate) {
  constexpr std::string_view kName = "Optimizer::setLearningRate";
  const size_t index = registry().groupIndex(kName, group);
  changeSettings(kName, registry(), index,
                 withLearningRate(kName, registry().groups[index].algorithm, learningRate));
}

const Schedule& Optimizer::schedule() const { return registry().schedule; }

const Schedule& Optimizer::schedule(std::string_view group) const {
  return registry().scheduleOf(registry().group("Optimizer::schedule", group));
}

void Optimizer::setSchedule(const Schedule& schedule) {
  constexpr std::string_view kName = "Optimizer::setSchedule";
  Registry& r = registry();
  checkReachesTensors(kName, r, "each one's group has a schedule of its own",
                      [](const Group& group) { return !group.schedule; });
  const Tables::PlacedSchedule placed = r.tables.place(kName, schedule);
  for (size_t i = 0; i < r.groups.size(); ++i) {
    if (!r.groups[i].schedule) r.tables.setSchedule(i, placed);
  }
  r.schedule = schedule;
}

void Optimizer::setSchedule(std::string_view group, const Schedule& schedule) {
  constexpr std::string_view kName = "Optimizer::setSchedule";
  Registry& r = registry();
  const size_t index = r.groupIndex(kName, group);
  r.tables.setSchedule(index, r.tables.place(kName, schedule));
  r.groups[index].schedule = schedule;
}

}  // namespace gradstep
