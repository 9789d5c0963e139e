// Optimizer's calls that add, remove and look at parameters.

#include "gradstep/matrix/detail/Backend.h"
#include "gradstep/optimizers/Optimizer.h"
#include "gradstep/optimizers/registry/Registry.h"
#include "gradstep/utils/detail/Checksum.h"

namespace gradstep {

using namespace detail;

namespace {

constexpr std::string_view kSync = "Optimizer::syncFromValues";

void checkUnclaimed(std::string_view function, Registry& registry, std::string_view argument,
                    const Parameter& parameter, const View& view) {
  registry.checkFree(function, argument, parameter, view);
  if (const Parameter* other = registry.claims.gradientAt(view)) {
    fail(function, {argument, " of ", inQuotes(parameter.name), " overlaps the ",
                    other->table ? "gradRows" : "gradient", " of ", inQuotes(other->name),
                    "; if that has been freed, call dropGrad first"});
  }
}

Storage storageFor(ElementType type, Rounding rounding) {
  if (!is16Bit(type)) return Storage::kPlain;
  if (rounding == Rounding::kStochastic) return Storage::kStochastic;
  return type == ElementType::kBfloat16 ? Storage::kMasterOfBfloat16 : Storage::kMasterOfFloat16;
}

/// Decides which elements this process updates.
void share(std::string_view function, const Registry& registry, Parameter& parameter) {
  const size_t count = parameter.value.getElementCnt();
  parameter.range = {0, count};
  if (!registry.transport) return;
  if (parameter.table) {
    fail(function, {"a ShardedOptimizer cannot step the sparse table ", inQuotes(parameter.name)});
  }
  const Declaration& algorithm = registry.algorithmOf(parameter).declaration();
  const double cost = algorithm.wholeMatrix != nullptr
                          ? costOfProducts(parameter.value.getHeight(), parameter.value.getWidth())
                          : costOfPasses(count);
  const bool whole = algorithm.wholeMatrix != nullptr || algorithm.lineOperands > 0;
  const size_t grain = parameter.isMixed() ? Block::kSize : 1;
  parameter.placement = whole ? registry.policy.whole(cost) : registry.policy.cut(grain);
  parameter.range =
      parameter.placement.partOf(count, registry.transport->rank(), registry.transport->size());
  parameter.meanGrad = allocateMatrix(function, 1, parameter.range.size(),
                                      arithmeticType(parameter.type()), parameter.value.device());
}

/// Takes in the one checked parameter in `pending`.
void enrol(std::string_view function, Registry& r, std::list<Parameter>& pending) {
  Parameter& parameter = pending.front();
  Group& group = r.groups[parameter.group];
  const bool reusesSlot = !r.freeSlots.empty();
  parameter.slot = reusesSlot ? r.freeSlots.back() : r.room.slots;
  const TensorEntry entry = parameter.entry(group.algorithm);
  const Tables::Room room{r.room.groups, r.room.slots + (reusesSlot ? 0 : 1),
                          r.room.chunks + chunksOf(entry),
                          atLeast(r.room.workBytes, r.workBytesFor(entry))};
  const Clock clock = r.tables.clock();

  std::optional<Tables> moved;
  if (parameter.value.device() != r.tables.device())
    moved = r.tablesOn(function, parameter.value.device());
  makeRoom(group.members, group.members.size() + 1);
  makeRoom(r.sparse, r.sparse.size() + 1);
  makeRoom(r.sparseGrads, r.sparse.size() + 1);
  makeRoom(r.freeSlots, room.slots);
  makeRoom(r.sharedViews, r.transport ? room.slots : 0);
  r.claims.reserve(room.slots, 1 + parameter.states.size());
  r.parameterByName.emplace(parameter.name, pending.begin());
  try {
    (moved ? *moved : r.tables).reserve(function, room);
  } catch (...) {
    r.parameterByName.erase(parameter.name);
    throw;
  }

  if (moved) r.tables = std::move(*moved);
  r.parameters.splice(r.parameters.end(), pending);
  r.entriesStale = r.entriesStale || room.workBytes > r.room.workBytes;
  r.room = room;
  if (reusesSlot) r.freeSlots.pop_back();
  group.members.push_back(&parameter);
  if (parameter.table) r.sparse.push_back(&parameter);
  r.claims.claim(parameter);
  r.policy.add(parameter.placement, parameter.value.getElementCnt());
  r.anyMasterDue = r.anyMasterDue || parameter.master != Master::kTaken;
  r.tables.setRecord(parameter.slot, {.steps = clock.startingSteps});
  if (r.entriesStale) return r.entriesChanged();
  parameter.index = r.tables.append(entry);
  r.tables.publish();
}

void sync(Parameter& parameter) {
  parameter.syncMaster();
  if (parameter.master == Master::kDue) parameter.master = Master::kDueButSynced;
}

}  // namespace

void Optimizer::addAny(std::string_view name, const AnyMatrix& value, const AnyMatrix* grad,
                       const ParameterOptions& options, bool sparse) {
  const std::string_view function = sparse ? "Optimizer::addSparse" : "Optimizer::add";
  Registry& r = registry();
  r.checkNewName(function, name);

  std::list<Parameter> pending(1);
  Parameter& parameter = pending.front();
  parameter.name = name;
  parameter.nameHash = checksum(name);
  parameter.bind(function, value, grad);
  checkUnclaimed(function, r, "value", parameter, viewOf(value));
  if (grad != nullptr) checkUnclaimed(function, r, "grad", parameter, viewOf(*grad));
  parameter.group = r.groupIndex(function, options.group.empty() ? kDefaultGroup : options.group);
  parameter.options = options;
  parameter.options.group.clear();
  parameter.storage = storageFor(parameter.type(), r.rounding);
  parameter.stateStorage =
      options.stateStorage == StateStorage::kDefault ? r.stateStorage : options.stateStorage;
  if (sparse) parameter.table = std::make_shared<SparseTable>(value.device(), value.getHeight());

  const Algorithm& chosen = r.algorithmOf(parameter);
  parameter.checkKind(function, chosen);
  if (r.averageDecay) parameter.checkAveraging(function, chosen);
  checkSettings(function, chosen, parameter.type());
  parameter.checkOptions(function, chosen, options);
  // So that even the first step can be captured.
  if (chosen.declaration().wholeMatrix != nullptr)
    backendOf(value.device()).prepareProducts(value.device());
  share(function, r, parameter);
  parameter.factored = chosen.declaration().lineOperands == 2;
  parameter.makeRowSums(function);
  parameter.states = parameter.statesFor(function, chosen, [&r](const State& state) {
    return r.averageDecay && state.name == kAverage.name;
  });
  if (parameter.findState(kMaster) != nullptr) parameter.master = Master::kDue;
  enrol(function, r, pending);
}

void Optimizer::setAnyValue(std::string_view name, const AnyMatrix& value) {
  constexpr std::string_view kName = "Optimizer::setValue";
  Registry& r = registry();
  Parameter& parameter = r.parameter(kName, name);
  const View& view = viewOf(value);
  const View& old = viewOf(parameter.value);
  checkWritable(kName, writes("value", value));
  checkShape(kName, writes("value", value), old.height, old.width);
  if (view.type != old.type || view.device != old.device) {
    fail(kName, {"value is ", nameOf(view.type), " on ", view.device.name(), ", but ",
                 inQuotes(name), " is ", nameOf(old.type), " on ", old.device.name()});
  }
  if (const std::string* buffer = r.buffers.nameAt(view))
    fail(kName, {"value overlaps the buffer ", inQuotes(*buffer)});
  for (const KeptState& state : parameter.states) {
    if (overlap(view, viewOf(state.matrix))) fail(kName, {"value overlaps its own state"});
  }
  if (r.algorithmOf(parameter).declaration().wholeMatrix != nullptr && view.size() > 0)
    checkFitsBlas(kName, reads("value", value));
  r.claims.reserve(r.room.slots, 1 + parameter.states.size());
  r.tables.wait();
  parameter.value = value;
  r.claims.claim(parameter);
  r.entriesChanged();
}

void Optimizer::remove(std::string_view name) {
  Registry& r = registry();
  constexpr std::string_view kName = "Optimizer::remove";
  if (r.buffers.remove(name)) return;
  Parameter& parameter = r.parameter(kName, name);
  r.checkTraining(kName);
  r.tables.wait();
  if (parameter.table) r.catchUp(parameter);  // its owner is left with up-to-date values
  r.tables.wait();

  r.room.chunks -= chunksOf(parameter.entry(r.algorithmOf(parameter)));
  r.freeSlots.push_back(parameter.slot);
  std::erase(r.groups[parameter.group].members, &parameter);
  std::erase(r.sparse, &parameter);
  r.claims.release(parameter);
  r.policy.remove(parameter.placement);
  const auto place = r.parameterByName.extract(name).mapped();
  r.parameters.erase(place);
  r.entriesChanged();
}

std::vector<std::string> Optimizer::parameterNames() const {
  std::vector<std::string> names;
  for (const Parameter& parameter : registry().parameters) names.push_back(parameter.name);
  return names;
}

ParameterOptions Optimizer::options(std::string_view name) const {
  const Parameter& parameter = registry().parameter("Optimizer::options", name);
  ParameterOptions result = parameter.options;
  result.group = registry().groups[parameter.group].name;
  return result;
}

void Optimizer::setOptions(std::string_view name, const OptionChanges& changes) {
  constexpr std::string_view kName = "Optimizer::setOptions";
  Registry& r = registry();
  Parameter& parameter = r.parameter(kName, name);
  const ParameterOptions& old = parameter.options;
  if ((!changes.group.empty() && changes.group != r.groups[parameter.group].name) ||
      (!changes.shape.empty() && changes.shape != parameter.form().inFile()) ||
      (changes.scalar && !old.scalar) ||
      (changes.order != Order::kRowMajor && changes.order != old.order) ||
      (changes.stateStorage != StateStorage::kDefault &&
       changes.stateStorage != parameter.stateStorage)) {
    fail(kName, {"the stateStorage, the order, the group and the shape of ", inQuotes(name),
                 " were fixed when it was added"});
  }
  const ParameterOptions options{changes.rateScale.valueOr(old.rateScale),
                                 changes.weightDecay.valueOr(old.weightDecay),
                                 changes.trustRatio.valueOr(old.trustRatio)};
  parameter.checkOptions(kName, r.algorithmOf(parameter), options);
  if (!r.entriesStale) r.tables.setOptions(parameter.index, entryOptionsOf(options));
  parameter.takeOptions(options);
}

void Optimizer::syncFromValues() {
  registry().checkTraining(kSync);
  for (Parameter& parameter : registry().parameters) sync(parameter);
}

void Optimizer::syncFromValues(std::string_view name) {
  registry().checkTraining(kSync);
  sync(registry().parameter(kSync, name));
}

}  // namespace gradstep
