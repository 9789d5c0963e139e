#include "gradstep/optimizers/Optimizer.h"
#include "gradstep/optimizers/checkpoint/Manifest.h"
#include "gradstep/optimizers/checkpoint/Writer.h"
#include "gradstep/optimizers/registry/Registry.h"

namespace gradstep {

using namespace detail;

namespace {

constexpr std::string_view kName = "Optimizer::save";

Manifest::Group describe(const Group& group) {
  Manifest::Group result{std::string(group.algorithm.name()), {}, {}};
  for (const Field& field : group.algorithm.declaration().fields) {
    const double value = field.get(group.algorithm.data());
    auto& stored = result.settings[std::string(field.name)] = value;
    if (field.kind == Field::Kind::kFlag) stored = value != 0;
  }
  if (group.schedule) result.schedule = group.schedule->curve();
  return result;
}

Manifest manifestOf(const Registry& registry, const std::string& prefix) {
  Manifest manifest{registry.rounding,
                    registry.tables.clock(),
                    registry.hasScaler,
                    registry.schedule.curve(),
                    prefix,
                    registry.averageDecay,
                    registry.notes};
  for (const Group& group : registry.groups) manifest.groups[group.name] = describe(group);
  const std::span records = registry.tables.readRecords(registry.room.slots);
  for (const Parameter& parameter : registry.parameters) {
    Manifest::Parameter& stored = manifest.parameters[parameter.name];
    stored = {parameter.options, parameter.table != nullptr, records[parameter.slot]};
    stored.options.group = registry.groups[parameter.group].name;
  }
  for (const auto& [name, buffer] : registry.buffers.entries()) manifest.buffers.insert(name);
  return manifest;
}

/// Makes the item for one tensor of a checkpoint.
struct ItemMaker {
  using OfParameter = std::pair<const Parameter*, const KeptState*>;
  /// The file has a parameter's weights under its name, for whoever reads no more than that. If the
  /// values are provisional, it has them beside the weights, for resuming.
  enum class Provisional { kWeights, kValues, kDigits };
  using OfProvisional = std::pair<const Parameter*, Provisional>;
  using OfBuffer = const NamedMatrices::Entries::value_type*;
  using OfSchedule = std::pair<const Group*, const Schedule*>;
  using Tensor = std::variant<OfParameter, OfProvisional, OfBuffer, OfSchedule>;

  std::string prefix;
  const EvalWeights* weights;

  Item operator()(OfParameter tensor) const {
    const Parameter& parameter = *tensor.first;
    if (tensor.second != nullptr) return stateItem(parameter, *tensor.second, prefix);
    return matrixItem(valueKey(parameter.name, prefix), viewOf(parameter.value), parameter.form());
  }
  Item operator()(OfProvisional tensor) const {
    const auto [parameter, which] = tensor;
    Item item = (*this)(OfParameter{parameter, nullptr});
    if (which != Provisional::kValues) item.replaceBy(partOf(*parameter, *weights));
    if (which == Provisional::kDigits) item.savedAs.reset();
    if (which != Provisional::kWeights)
      item.key = stateKey(parameter->name,
                          which == Provisional::kValues ? kTraining.name : kValueDigits, prefix);
    return item;
  }
  Item operator()(OfBuffer buffer) const {
    Item item = matrixItem(valueKey(buffer->first, prefix), viewOf(buffer->second.matrix),
                           buffer->second.form());
    item.sound = Finiteness::kHasInfinity;
    return item;
  }
  Item operator()(OfSchedule tensor) const {
    const std::string group = tensor.first != nullptr ? tensor.first->name : "";
    return scheduleItem(scheduleKey(group, prefix), tensor.second->table());
  }
};

Contents contentsOf(const Registry& registry, const EvalWeights& weights) {
  using enum ItemMaker::Provisional;
  ItemMaker maker{freePrefix(registry), &weights};
  Metadata metadata = encodeManifest(manifestOf(registry, maker.prefix));
  std::vector<ItemMaker::Tensor> tensors;
  for (const Parameter& parameter : registry.parameters) {
    const auto add = [&](auto part) { tensors.emplace_back(std::pair(&parameter, part)); };
    if (parameter.master != Master::kTaken) parameter.syncMaster();
    const bool provisional = valuesAreProvisional(registry, parameter);
    const bool computed = provisional && !parameter.replaced;
    computed ? add(kWeights) : add(static_cast<const KeptState*>(nullptr));
    for (const KeptState& state : parameter.states) add(&state);
    if (computed) add(kValues);
    if (parameter.replaced) add(&parameter.replaced->training);
    if (provisional && is16Bit(parameter.type())) add(kDigits);
  }
  for (const auto& buffer : registry.buffers.entries()) tensors.emplace_back(&buffer);
  registry.buffers.wait();
  const auto addFactors = [&tensors](const Group* group, const Schedule& schedule) {
    if (!schedule.table().empty()) tensors.emplace_back(std::pair(group, &schedule));
  };
  addFactors(nullptr, registry.schedule);
  for (const Group& group : registry.groups) {
    if (group.schedule) addFactors(&group, *group.schedule);
  }
  const size_t count = tensors.size();
  return {std::move(metadata), count,
          [maker = std::move(maker), tensors = std::move(tensors)](size_t i) {
            return std::visit(maker, tensors[i]);
          }};
}

}  // namespace

void Optimizer::save(const std::filesystem::path& path) const {
  Registry& r = registry();
  reportingMemory(kName, [&] {
    std::optional<EvalWeights> weights;
    std::optional<Writer> writer;
    r.agree(kName, [&](Call& /*call*/) {
      r.keepEdits(kName);
      writer.emplace(kName, path, contentsOf(r, weights.emplace(kName, r, kPieceSize)),
                     r.transport.get());
    });
    writer->writeAll();
  });
}

}  // namespace gradstep
