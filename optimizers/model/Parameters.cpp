#include "gradstep/optimizers/model/Parameters.h"

#include "gradstep/matrix/detail/Backend.h"
#include "gradstep/matrix/detail/Checks.h"
#include "gradstep/optimizers/step/WholeMatrix.h"
#include "gradstep/utils/detail/Utf8.h"

namespace gradstep::detail {
namespace {

size_t viewsOf(const Parameter& parameter) {
  size_t count = 0;
  parameter.forEachHeld([&count](const View& /*view*/) { ++count; });
  return count;
}

size_t modelStatesOf(const Parameter& parameter) {
  return static_cast<size_t>(countIf(parameter.algorithm().declaration().states,
                                     [](const State& state) { return state.per == Per::kModel; }));
}

}  // namespace

std::span<const Parameter* const> Parameters::membersOf(const Group& group) const {
  if (group.index >= byGroup_.size()) return {};
  return byGroup_[group.index];
}

const Parameter& Parameters::named(std::string_view function, std::string_view name) const {
  const auto found = byName_.find(name);
  if (found == byName_.end()) fail(function, {"no parameter is named ", inQuotes(name)});
  return *slots_[found->second].parameter;
}

const Parameter* Parameters::anyInFamilyOf(const Group& group) const {
  for (const Group& each : groups_) {
    if (each.family == group.family && !membersOf(each).empty()) return membersOf(each).front();
  }
  return nullptr;
}

size_t Parameters::stateBytes() const {
  size_t bytes = 0;
  for (const Parameter& parameter : all_) {
    const size_t shared = modelStatesOf(parameter);
    bytes += parameter.states().bytes();
    if (shared > 0 && anyInFamilyOf(parameter.group()) == &parameter)
      bytes += shared * sizeof(double);
  }
  return bytes;
}

void Parameters::joinModel(std::string_view function, Parameter& parameter,
                           const StateMatrices& lent) const {
  const Parameter* const other =
      modelStatesOf(parameter) > 0 ? anyInFamilyOf(parameter.group()) : nullptr;
  if (other == nullptr) return;
  parameter.shareModelWith(function, *other);
  for (const auto& [name, matrix] : lent) {
    if (viewOf(matrix).data == viewOf(parameter.states().matrixNamed(function, name)).data)
      continue;
    fail(function, {inQuotes(name), " belongs to the whole model, so ", inQuotes(parameter.name()),
                    " must be given the matrix that ", inQuotes(other->name()), " has, or none"});
  }
}

void Parameters::checkNewName(std::string_view function, std::string_view name) const {
  checkUtf8(function, name);
  if (contains(name)) fail(function, {inQuotes(name), " has already been added"});
}

void Parameters::checkFree(std::string_view function, std::string_view argument,
                           const Parameter& parameter, const View& view,
                           const Parameter* ignored) const {
  const auto refuse = [&](std::initializer_list<Piece> why) {
    fail(function, {argument, " of ", inQuotes(parameter.name()), concat(why)});
  };
  if (size() > 0 && view.device != tables_.device()) {
    refuse({" is on ", view.device.name(), ", but the optimizer's tensors are on ",
            tables_.device().name()});
  }
  if (const Parameter* holder = aliases_.holderOf(view, ignored))
    refuse({" overlaps the value or state of ", inQuotes(holder->name())});
  if (const std::string* buffer = buffers_.nameAt(view))
    refuse({" overlaps the buffer ", inQuotes(*buffer)});
}

void Parameters::checkUnclaimed(std::string_view function, std::string_view argument,
                                const Parameter& parameter, const View& view,
                                const Parameter* ignored) {
  checkFree(function, argument, parameter, view, ignored);
  if (const Parameter* other = aliases_.gradientAt(view)) {
    fail(function, {argument, " of ", inQuotes(parameter.name()), " overlaps the ",
                    other->isSparse() ? "gradRows" : "gradient", " of ", inQuotes(other->name()),
                    "; if that has been freed, call dropGrad first"});
  }
}

Tables::Capacity Parameters::capacityWith(const Parameter& parameter) const {
  const TensorEntry entry = parameter.entry();
  Tables::Capacity needed{groups_.size(), atLeast(capacity_.slots, parameter.slot() + 1),
                          capacity_.chunks + chunksOf(entry), capacity_.workBytes,
                          capacity_.crossingSums + crossingSumsOf(entry)};
  if (!isTransformed(entry)) return needed;
  const size_t most = mostStacked(entry);
  size_t stacked = 1;
  for (const Parameter* other : membersOf(parameter.group())) {
    if (stacked < most && other->slot() != parameter.slot() &&
        other->range().size() == entry.range.size() && stackTogether(other->entry(), entry))
      ++stacked;
  }
  needed.workBytes = atLeast(needed.workBytes, wholeMatrixBytes(entry, stacked));
  return needed;
}

void Parameters::add(std::string_view function, Parameter parameter, States::Choice also,
                     const StateMatrices& lent) {
  const Device device = parameter.value().device();
  const size_t slot = freeSlots_.empty() ? slots_.size() : freeSlots_.back();
  checkNewName(function, parameter.name());
  checkUnclaimed(function, "value", parameter, viewOf(parameter.value()));
  if (parameter.hasGrad()) checkUnclaimed(function, "grad", parameter, viewOf(parameter.grad()));
  for (const auto& [name, matrix] : lent)
    checkUnclaimed(function, inQuotes(name), parameter, viewOf(matrix));
  if (parameter.lentSteps())
    checkUnclaimed(function, "stepCount", parameter, viewOf(*parameter.lentSteps()));
  if (also(kAverage)) parameter.checkAveraging(function);
  // So that even the first step can be captured.
  if (parameter.algorithm().declaration().wholeMatrix != nullptr)
    backendOf(device).prepareProducts(device);
  parameter.place(slot);
  ranks_.assign(function, parameter);
  parameter.keepStates(function, parameter.algorithm(), also, lent);
  joinModel(function, parameter, lent);

  const Tables::Capacity needed = capacityWith(parameter);
  const int64_t steps = tables_.clock().startingSteps;
  std::optional<Tables> moved;
  if (device != tables_.device())
    groups_.copyTo(function, moved.emplace(tables_.emptyOn(function, device)));
  byGroup_.resize(groups_.size());
  std::vector<const Parameter*>& members = byGroup_[parameter.group().index];
  makeRoom(members, members.size() + 1);
  makeRoom(sparse_, sparse_.size() + 1);
  makeRoom(sparseGrads_, sparse_.size() + 1);
  makeRoom(slots_, needed.slots);
  makeRoom(freeSlots_, needed.slots);
  aliases_.reserve(needed.slots, viewsOf(parameter));
  const Parameter& added = all_.emplace_back(std::move(parameter));
  try {
    byName_.emplace(added.name(), slot);
    (moved ? *moved : tables_).reserve(function, needed);
  } catch (...) {
    byName_.erase(added.name());
    all_.pop_back();
    throw;
  }

  if (moved) tables_ = std::move(*moved);
  freeSlots_.empty() ? void(slots_.emplace_back()) : freeSlots_.pop_back();
  slots_[slot] = {std::prev(all_.end())};
  members.push_back(&added);
  if (added.isSparse()) sparse_.push_back(&added);
  aliases_.claim(added);
  ranks_.noteAdded(added);
  tables_.setRecord(slot, {.steps = steps});
  const bool workspaceMoved = needed.workBytes > std::exchange(capacity_, needed).workBytes;
  if (entriesStale_ || workspaceMoved) return entriesChanged();
  slots_[slot].entry = tables_.append(added.entry());
  tables_.publish();
}

void Parameters::addBuffer(std::string_view function, std::string_view name,
                           const AnyMatrix& matrix, const TensorOptions& options) {
  checkNewName(function, name);
  checkWritable(function, writes(inQuotes(name), matrix));
  if (const Parameter* holder = aliases_.holderOf(viewOf(matrix)))
    fail(function, {inQuotes(name), " overlaps the value or state of ", inQuotes(holder->name())});
  if (const Parameter* holder = aliases_.gradientAt(viewOf(matrix)))
    fail(function, {inQuotes(name), " overlaps the gradient of ", inQuotes(holder->name())});
  buffers_.add(function, name, matrix, options);
}

void Parameters::remove(const Parameter& parameter) {
  tables_.wait();
  catchUp(parameter);  // its owner is left with up-to-date values
  tables_.wait();
  capacity_.chunks -= chunksOf(parameter.entry());
  capacity_.crossingSums -= crossingSumsOf(parameter.entry());
  freeSlots_.push_back(parameter.slot());
  std::erase(byGroup_[parameter.group().index], &parameter);
  std::erase(sparse_, &parameter);
  aliases_.release(parameter);
  ranks_.noteRemoved(parameter);
  byName_.erase(parameter.name());
  all_.erase(slots_[parameter.slot()].parameter);
  entriesChanged();
}

void Parameters::setValue(std::string_view function, std::string_view name,
                          const AnyMatrix& value) {
  const Parameter& parameter = named(function, name);
  Changes changes{parameter};
  changes[0].setValue(function, value);
  if (const std::string* buffer = buffers_.nameAt(viewOf(value)))
    fail(function, {"value overlaps the buffer ", inQuotes(*buffer)});
  reserve(changes);
  commit(changes);
}

void Parameters::setState(std::string_view function, std::string_view name,
                          std::string_view stateName, const AnyMatrix& matrix) {
  const Parameter& parameter = named(function, name);
  Changes changes{parameter};
  changes[0].setState(function, stateName, matrix);
  checkUnclaimed(function, inQuotes(stateName), parameter, viewOf(matrix), &parameter);
  const KeptState* const state = parameter.states().find({stateName});
  for (const Parameter& other : all_) {
    if (state == nullptr || state->declared->per != Per::kModel) break;
    if (&other != &parameter && other.group().family == parameter.group().family)
      changes.emplace_back(other).setState(function, stateName, matrix);
  }
  reserve(changes);
  commit(changes);
}

void Parameters::resize(std::string_view function, std::string_view name, const AnyMatrix& value,
                        const AnyMatrix* grad, const AnyMatrix& rows) {
  const Parameter& parameter = named(function, name);
  checkFree(function, "value", parameter, viewOf(value), &parameter);
  if (grad != nullptr) checkFree(function, "grad", parameter, viewOf(*grad), &parameter);
  tables_.wait();
  Changes changes{parameter};
  changes[0].resize(function, value, grad, rows);
  Tables::Capacity needed = capacityWith(changes[0]);
  needed.chunks -= chunksOf(parameter.entry());
  reserve(changes);
  tables_.reserve(function, needed);
  capacity_ = needed;
  commit(changes);
}

void Parameters::takeOptions(const Parameter& parameter, const ParameterOptions& options) {
  if (!entriesStale_) tables_.setOptions(entryOf(parameter), entryOptionsOf(options));
  mutableOf(parameter).takeOptions(options);
}

void Parameters::dropTraining() {
  tables_.wait();
  for (Parameter& each : all_) each.dropTraining();
  entriesChanged();
}

void Parameters::reserve(const Changes& changes) {
  size_t views = 0;
  for (const Parameter& changed : changes) views += viewsOf(changed);
  aliases_.reserve(slots_.size(), views);
}

void Parameters::commit(Changes& changes) {
  if (changes.empty()) return;
  tables_.wait();
  for (Parameter& changed : changes) {
    Parameter& held = mutableOf(changed);
    auto key = byName_.extract(held.name());
    held = std::move(changed);
    key.key() = held.name();
    byName_.insert(std::move(key));
    aliases_.claim(held);
  }
  entriesChanged();
}

void Parameters::entriesChanged() {
  entriesStale_ = true;
  if (tables_.device().isGpu()) layOut();
}

void Parameters::layOut() {
  if (!std::exchange(entriesStale_, false)) return;
  tables_.clearTensors();
  for (const Parameter& each : all_) slots_[each.slot()].entry = tables_.append(each.entry());
  tables_.publish();
}

}  // namespace gradstep::detail
