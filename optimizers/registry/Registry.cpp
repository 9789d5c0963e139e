#include "gradstep/optimizers/registry/Registry.h"

#include "gradstep/matrix/detail/Backend.h"
#include "gradstep/optimizers/step/WholeMatrix.h"
#include "gradstep/utils/detail/Utf8.h"

namespace gradstep::detail {
namespace {

/// A checkpoint tells algorithms apart by their names alone.
void checkName(std::string_view function, const Algorithm& algorithm) {
  if (algorithm.builtIn() != nullptr) return;
  for (const std::string_view name : algorithmNames()) {
    if (name == algorithm.name()) fail(function, {name, " is the name of a built-in algorithm"});
  }
}

}  // namespace

Registry::Registry(const Algorithm& algorithm, const OptimizerOptions& chosen, size_t ranks)
    : rounding(chosen.rounding),
      stateStorage(chosen.stateStorage),
      tables("Optimizer", Device::cpu()),
      policy(ranks) {
  tables.setClock({.seed = chosen.seed});
  addGroup("Optimizer", kDefaultGroup, algorithm);
}

size_t Registry::groupIndex(std::string_view function, std::string_view name) const {
  const auto found = groupByName.find(name);
  if (found == groupByName.end()) fail(function, {"no group is named ", inQuotes(name)});
  return found->second;
}

Parameter& Registry::parameter(std::string_view function, std::string_view name) const {
  const auto found = parameterByName.find(name);
  if (found == parameterByName.end()) fail(function, {"no parameter is named ", inQuotes(name)});
  return *found->second;
}

void Registry::addGroup(std::string_view function, std::string_view name,
                        const Algorithm& algorithm) {
  checkUtf8(function, name);
  if (name.empty()) fail(function, {"a group needs a name"});
  if (groupByName.contains(name))
    fail(function, {"there already is a group named ", inQuotes(name)});
  checkName(function, algorithm);
  checkSettings(function, algorithm, ElementType::kDouble);
  tables.wait();

  const Tables::PlacedSchedule placed = tables.place(function, schedule);
  const Group& added = groups.emplace_back(Group{std::string(name), algorithm});
  try {
    groupByName.emplace(added.name, room.groups);
    tables.reserve(function, {.groups = room.groups + 1});
  } catch (...) {
    groupByName.erase(added.name);
    groups.pop_back();
    throw;
  }
  ++room.groups;
  tables.addGroup(algorithm, placed);
  tables.wait();  // the next step may come on another stream
}

Tables Registry::tablesOn(std::string_view function, Device device) const {
  Tables moved(function, device);
  moved.reserve(function, room);
  const Tables::PlacedSchedule common = moved.place(function, schedule);
  for (const Group& each : groups) {
    moved.addGroup(each.algorithm, each.schedule ? moved.place(function, *each.schedule) : common);
  }
  moved.setClock(tables.clock());
  moved.wait();
  return moved;
}

void Registry::checkNewName(std::string_view function, std::string_view name) const {
  checkUtf8(function, name);
  if (parameterByName.contains(name) || buffers.entries().contains(name))
    fail(function, {inQuotes(name), " has already been added"});
}

void Registry::checkFree(std::string_view function, std::string_view argument,
                         const Parameter& parameter, const View& view, bool ownIsFree) const {
  if (!parameters.empty() && view.device != tables.device()) {
    fail(function, {argument, " of ", inQuotes(parameter.name), " is on ", view.device.name(),
                    ", but the optimizer's tensors are on ", tables.device().name()});
  }
  if (const Parameter* holder = claims.holderOf(view, ownIsFree ? &parameter : nullptr)) {
    fail(function, {argument, " of ", inQuotes(parameter.name), " overlaps the value or state of ",
                    inQuotes(holder->name)});
  }
  if (const std::string* buffer = buffers.nameAt(view)) {
    fail(function,
         {argument, " of ", inQuotes(parameter.name), " overlaps the buffer ", inQuotes(*buffer)});
  }
}

void Registry::checkTraining(std::string_view function) const {
  if (evaluating) fail(function, {"the values hold the weights of eval(); call train() first"});
}

size_t Registry::workBytesFor(const TensorEntry& entry) const {
  if (entry.algorithm->wholeMatrix == nullptr) return lineBytes(entry);
  if (entry.range.size() == 0) return 0;
  const size_t most = mostStacked(entry);
  const std::vector<Parameter*>& members = groups[entry.group].members;
  size_t count = 1;
  for (size_t i = 0; i < members.size() && count < most; ++i) {
    const Parameter& other = *members[i];
    const TensorEntry outline{.range = other.range,
                              .group = entry.group,
                              .mixed = other.isMixed(),
                              .value = viewOf(other.value)};
    if (other.slot != entry.slot && stackTogether(outline, entry)) ++count;
  }
  return wholeMatrixBytes(entry, count);
}

void Registry::prepareStep() const {
  const Device device = tables.device();
  if (transport) transport->prepare(device);
  if (room.workBytes > 0) memoryOf(device).scratch(device);
  const auto multiplies = [](const Group& group) {
    return group.algorithm.declaration().wholeMatrix != nullptr && !group.members.empty();
  };
  if (countIf(groups, multiplies) > 0) backendOf(device).prepareProducts(device);
}

void Registry::entriesChanged() {
  entriesStale = true;
  if (tables.device().isGpu()) layOut();
}

Step Registry::layOut() {
  if (std::exchange(entriesStale, false)) {
    tables.clearTensors();
    for (Parameter& each : parameters) each.index = tables.append(each.entry(algorithmOf(each)));
    tables.publish();
  }
  return tables.step(calls);
}

void Registry::catchUp(const Parameter& table, RowList* rows) {
  if (!table.canLag(algorithmOf(table))) return;
  if (table.master != Master::kTaken) table.syncMaster();
  const Step step = layOut();
  catchUpRows(step, rows != nullptr ? rows->sort(table.index, {})
                                    : SparseGrad{table.index, table.value.getHeight()});
}

void Registry::setEvaluating(bool now) {
  evaluating = now;
  tables.setEvaluating(now);
  if (!sparse.empty()) entriesChanged();  // a table's entry points to its values in training
  tables.wait();
}

}  // namespace gradstep::detail
