#include "gradstep/optimizers/checkpoint/Checkpoint.h"
#include "gradstep/optimizers/checkpoint/Manifest.h"
#include "gradstep/optimizers/checkpoint/Writer.h"
#include "gradstep/optimizers/model/Model.h"

namespace gradstep::detail {
namespace {

constexpr std::string_view kSave = "Optimizer::save";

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

Manifest manifestOf(const Model& model, const std::string& prefix) {
  Manifest manifest{model.options.rounding,
                    model.tables.clock(),
                    model.tables.hasScaler(),
                    model.groups.schedule().curve(),
                    prefix,
                    model.averaging.decay(),
                    model.notes,
                    model.stepping.clip()};
  for (const Group& group : model.groups) manifest.groups[group.name] = describe(group);
  const std::span records = model.tables.readRecords();
  for (const Parameter& parameter : model.parameters) {
    Manifest::Parameter& stored = manifest.parameters[parameter.name()];
    stored = {parameter.options(), parameter.isSparse(), records[parameter.slot()]};
    stored.options.group = parameter.group().name;
  }
  for (const auto& [name, buffer] : model.parameters.buffers().entries())
    manifest.buffers.insert(name);
  return manifest;
}

/// Makes the item for one tensor of a checkpoint.
struct ItemMaker {
  /// The file has a parameter's weights under its name, for whoever reads no more than that. If the
  /// values are provisional, those weights are computed, and the values are beside them for
  /// resuming.
  enum class Weights { kValues, kComputed, kInTraining, kDigits };
  using OfWeights = std::tuple<const Parameter*, Weights>;
  using OfState = std::tuple<const Parameter*, const KeptState*, decltype(&stateItem)>;
  using OfBuffer = const NamedMatrices::Entries::value_type*;
  using OfSchedule = std::pair<const Group*, const Schedule*>;
  using Tensor = std::variant<OfWeights, OfState, OfBuffer, OfSchedule>;

  std::string prefix;
  const EvalWeights* weights;

  Item operator()(OfWeights tensor) const {
    using enum Weights;
    const auto [parameter, which] = tensor;
    const std::string& name = parameter->name();
    Item item = matrixItem(valueKey(name, prefix), viewOf(parameter->value()), parameter->layout());
    if (which == kComputed) item.replaceBy(partOf(*parameter, *weights));
    if (which == kDigits) item.part = partOf(*parameter, *weights);
    if (which == kInTraining || which == kDigits)
      item.key = stateKey(name, which == kDigits ? kValueDigits : kTraining.name, prefix);
    return item;
  }
  Item operator()(const OfState& tensor) const {
    const auto [parameter, state, make] = tensor;
    return make(*parameter, *state, prefix);
  }
  Item operator()(OfBuffer buffer) const {
    Item item = matrixItem(valueKey(buffer->first, prefix), viewOf(buffer->second.matrix),
                           buffer->second.layout());
    item.sound = Finiteness::kHasInfinity;
    return item;
  }
  Item operator()(OfSchedule tensor) const {
    const std::string group = tensor.first != nullptr ? tensor.first->name : "";
    return scheduleItem(scheduleKey(group, prefix), tensor.second->table());
  }
};

Contents contentsOf(const Model& model, const EvalWeights& weights) {
  using enum ItemMaker::Weights;
  ItemMaker maker{freePrefix(model.parameters), &weights};
  Metadata metadata = encodeManifest(manifestOf(model, maker.prefix));
  std::vector<ItemMaker::Tensor> tensors;
  for (const Parameter& parameter : model.parameters) {
    const auto add = [&](auto... part) { tensors.emplace_back(std::tuple(&parameter, part...)); };
    const bool provisional = valuesAreProvisional(model.tables, parameter);
    const bool computed = provisional && !parameter.isReplaced();
    add(computed ? kComputed : kValues);
    for (const KeptState& state : parameter.states().all()) {
      add(&state, is8Bit(state.codec) ? codesItem : stateItem);
      if (is8Bit(state.codec)) add(&state, &scalesItem);
    }
    if (computed) add(kInTraining);
    if (provisional && is16Bit(parameter.type())) add(kDigits);
  }
  for (const auto& buffer : model.parameters.buffers().entries()) tensors.emplace_back(&buffer);
  model.parameters.buffers().wait();
  const auto addFactors = [&tensors](const Group* group, const Schedule& schedule) {
    if (!schedule.table().empty()) tensors.emplace_back(std::pair(group, &schedule));
  };
  addFactors(nullptr, model.groups.schedule());
  for (const Group& group : model.groups) {
    if (group.schedule) addFactors(&group, *group.schedule);
  }
  const size_t count = tensors.size();
  return {std::move(metadata), count,
          [maker = std::move(maker), tensors = std::move(tensors)](size_t i) {
            return std::visit(maker, tensors[i]);
          }};
}

}  // namespace

void saveCheckpoint(Model& model, const std::filesystem::path& path) {
  reportingMemory(kSave, [&] {
    std::optional<EvalWeights> weights;
    std::optional<Writer> writer;
    model.agree(kSave, [&](Call& /*call*/) {
      model.averaging.keepEdits(kSave);
      writer.emplace(kSave, path, contentsOf(model, weights.emplace(kSave, model, kPieceSize)),
                     *model.ranks);
    });
    writer->writeAll();
  });
}

}  // namespace gradstep::detail
