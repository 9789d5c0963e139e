#include <algorithm>

#include "gradstep/optimizers/Optimizer.h"
#include "gradstep/optimizers/checkpoint/Reader.h"
#include "gradstep/optimizers/registry/Registry.h"

namespace gradstep {

using namespace detail;

namespace {

constexpr std::string_view kName = "Optimizer::load";

/// Making one checks the whole file against the optimizer, allocates all that loading needs, and
/// changes nothing. apply() then reads the file again.
class Restoration {
 public:
  Restoration(Registry& registry, const std::filesystem::path& path)
      : registry_(registry),
        file_(kName, path),
        manifest_(decodeManifest(file_.context(), file_.header().metadata)),
        schedule_(readSchedule(manifest_.schedule, "")) {
    if (manifest_.rounding != registry.rounding) {
      refuse({"it was saved ", manifest_.rounding == Rounding::kStochastic ? "with" : "without",
              " stochastic rounding, unlike this optimizer"});
    }
    const Tables::PlacedSchedule common = registry.tables.place(kName, schedule_);
    for (const Group& group : registry.groups) fitGroup(group, common);
    for (const Parameter& parameter : registry.parameters) fitParameter(parameter);
    refuseExtra("group", manifest_.groups, registry.groupByName);
    refuseExtra("parameter", manifest_.parameters, registry.parameterByName);
    for (const Item& item : items_) checkForm(item);
    if (items_.size() + scheduleTensors_ != file_.header().tensors.size()) {
      refuse({"it has tensors that its metadata does not explain"});
    }
    for (const Item& item : items_) file_.checksumOf(item, &manifest_);
    registry.claims.reserve(registry.room.slots, items_.size() + registry.parameters.size());
    registry.tables.wait();
  }

  /// Tells this file from another.
  uint32_t identity() const {
    Metadata metadata = file_.header().metadata;
    return seal(metadata);
  }

  void apply() {
    Registry& r = registry_;
    r.schedule = schedule_;
    r.hasScaler = manifest_.hasScaler;
    manifest_.clock.latestCall = r.tables.clock().latestCall;
    if (manifest_.averageDecay) r.averageDecay = manifest_.averageDecay;
    manifest_.clock.averageDecay = r.averageDecay.value_or(0);
    r.evaluating = false;
    r.tables.setClock(manifest_.clock);
    for (size_t i = 0; i < groups_.size(); ++i) {
      r.groups[i].algorithm = groups_[i].algorithm;
      r.groups[i].schedule = groups_[i].schedule;
      r.tables.setSettings(i, groups_[i].algorithm);
      r.tables.setSchedule(i, groups_[i].placed);
    }

    const std::span records = r.tables.readRecords(r.room.slots);
    auto states = states_.begin();
    for (Parameter& parameter : r.parameters) {
      const Manifest::Parameter& stored = manifest_.parameters.find(parameter.name)->second;
      parameter.takeOptions(stored.options);
      parameter.states.swap(*states++);
      parameter.master = Master::kTaken;
      parameter.training.reset();
      if (!manifest_.averageDecay) parameter.restartAverage();
      if (parameter.table) parameter.dropRows();
      records[parameter.slot].steps = stored.record.steps;
      records[parameter.slot].age = stored.record.age;
      r.claims.claim(parameter);
    }
    r.tables.writeRecords(records);
    r.entriesChanged();
    for (const Item& item : items_) file_.copyInto(item);
  }

 private:
  struct FittedGroup {
    Algorithm algorithm;
    std::optional<Schedule> schedule;
    Tables::PlacedSchedule placed;
  };

  [[noreturn]] void refuse(std::initializer_list<Piece> pieces) const {
    fail(file_.context(), pieces);
  }

  template <class Stored, class Ours>
  void refuseExtra(std::string_view kind, const Stored& stored, const Ours& ours) const {
    for (const auto& [name, item] : stored) {
      if (ours.contains(name)) continue;
      refuse({"it has the ", kind, " ", inQuotes(name),
              ", which has not been added to the optimizer"});
    }
  }

  /// A setting that the file lacks takes its default.
  Algorithm settingsFrom(const Manifest::Group& stored, Algorithm algorithm) const {
    const Declaration& declaration = algorithm.declaration();
    for (const Field& field : declaration.fields)
      field.set(algorithm.data(), field.get(declaration.defaults));
    for (const auto& [name, value] : stored.settings) {
      const Field* const field = declaration.find(name);
      if (field == nullptr ||
          (field->kind == Field::Kind::kFlag) != std::holds_alternative<bool>(value)) {
        refuse({algorithm.name(), " has no setting ", inQuotes(name),
                " of the kind that the file has"});
      }
      const double number = std::visit([](auto held) { return static_cast<double>(held); }, value);
      checkField(file_.context(), *field, number);
      field->set(algorithm.data(), number);
    }
    return algorithm;
  }

  void fitGroup(const Group& group, const Tables::PlacedSchedule& common) {
    const auto found = manifest_.groups.find(group.name);
    if (found == manifest_.groups.end())
      refuse({"the group ", inQuotes(group.name), " is missing"});
    const Manifest::Group& stored = found->second;
    if (stored.algorithm != group.algorithm.name()) {
      refuse({"its algorithm for the group ", inQuotes(group.name), " is ", stored.algorithm,
              ", but the optimizer's is ", group.algorithm.name()});
    }
    FittedGroup& fitted =
        groups_.emplace_back(FittedGroup{settingsFrom(stored, group.algorithm), {}, common});
    if (!stored.schedule) return;
    fitted.schedule = readSchedule(*stored.schedule, group.name);
    fitted.placed = registry_.tables.place(kName, *fitted.schedule);
  }

  void fitParameter(const Parameter& parameter) {
    const std::string who = inQuotes(parameter.name);
    const auto found = manifest_.parameters.find(parameter.name);
    if (found == manifest_.parameters.end()) refuse({"tensor ", who, " is missing"});
    const Manifest::Parameter& stored = found->second;
    if (stored.sparse != (parameter.table != nullptr)) {
      refuse({who, " is ", stored.sparse ? "sparse" : "dense", " in the file, but not here"});
    }
    if (const std::string& ours = registry_.groups[parameter.group].name;
        stored.options.group != ours) {
      refuse({who, " is in the group ", inQuotes(stored.options.group), " in the file, but in ",
              inQuotes(ours), " here"});
    }
    const Algorithm& algorithm = groups_[parameter.group].algorithm;
    checkSettings(file_.context(), algorithm, parameter.type());
    parameter.checkOptions(file_.context(), algorithm, stored.options);

    const auto inFile = [&](const State& state) {
      return file_.header().tensors.contains(stateKey(parameter, state, manifest_.prefix));
    };
    const auto keeps = [&](const State& state) {
      return state.name == kAverage.name ? manifest_.averageDecay || registry_.averageDecay
                                         : inFile(state);
    };
    if (manifest_.averageDecay) parameter.checkAveraging(file_.context(), algorithm);
    const Item value = valueItem(parameter, manifest_.prefix);
    items_.push_back(value);
    // A file saved after eval() goes on from the values that were in training.
    if (inFile(kTraining))
      items_.emplace_back(value).key = stateKey(parameter, kTraining, manifest_.prefix);
    for (const KeptState& state :
         states_.emplace_back(parameter.statesFor(file_.context(), algorithm, keeps))) {
      if (state.declared.name == kAverage.name && !manifest_.averageDecay) continue;
      items_.push_back(stateItem(parameter, state, manifest_.prefix));
    }
  }

  Schedule readSchedule(const Curve& curve, std::string_view group) {
    std::vector<double> table;
    if (curve.kind == Curve::Kind::kTable) {
      const std::string key = scheduleKey(group, manifest_.prefix);
      table.resize(std::min<size_t>(file_.tensor(key).bytes.size() / sizeof(double),
                                    Schedule::kMostCustomSteps));
      const Item item = scheduleItem(key, table);
      checkForm(item);
      file_.checksumOf(item, &manifest_);
      file_.copyInto(item);
      ++scheduleTensors_;
    }
    return {curve, std::move(table), file_.context()};
  }

  void checkForm(const Item& item) const {
    const StoredTensor& stored = file_.tensor(item.key);
    const auto is = [&stored](ElementType type, const Shape& shape) {
      return stored.dtype == dtypeOf(type) && stored.shape == shape;
    };
    using enum ElementType;
    const std::optional<Recoding>& state = item.recoding;
    const bool fits = state ? is(kFloat, state->shape) || is(kBfloat16, state->shape) ||
                                  is(kInt32, shapeOfBlocks(state->count))
                            : is(item.view.type, item.shape);
    if (!fits) file_.refuse(item);
  }

  Registry& registry_;
  Reader file_;
  Manifest manifest_;
  size_t scheduleTensors_ = 0;
  Schedule schedule_;
  // In the registry's order.
  std::vector<FittedGroup> groups_;
  std::vector<std::vector<KeptState>> states_;
  std::vector<Item> items_;
};

}  // namespace

void Optimizer::load(const std::filesystem::path& path) {
  std::optional<Restoration> restoration;
  registry().agree(kName, [&](Call& call) {
    call.arguments[0] = restoration.emplace(registry(), path).identity();
  });
  registry().together([&] { restoration->apply(); });
}

}  // namespace gradstep
