// The public calls on weights alone.

#include "gradstep/optimizers/checkpoint/Checkpoint.h"
#include "gradstep/optimizers/checkpoint/WeightList.h"
#include "gradstep/optimizers/model/Model.h"
#include "gradstep/utils/detail/Checksum.h"

namespace gradstep {

using namespace detail;

namespace {

WeightList weightsOf(const NamedMatrices& matrices, WeightList weights = {}) {
  matrices.wait();
  for (const auto& [name, entry] : matrices.entries())
    weights.push_back({name, viewOf(entry.matrix), entry.layout()});
  return weights;
}

/// The parameters, in order, and then the buffers. `forSaving` is null for a load.
WeightList weightsOf(const Model& model, const EvalWeights* forSaving) {
  model.tables.wait();
  const NamedMatrices& buffers = model.parameters.buffers();
  WeightList weights;
  weights.reserve(model.parameters.size() + buffers.entries().size());
  for (const Parameter& each : model.parameters) {
    const bool provisional =
        forSaving != nullptr && !each.isReplaced() && valuesAreProvisional(model.tables, each);
    std::optional<Part> digits;
    if (provisional || (forSaving != nullptr && each.isReplaced() && is16Bit(each.type()))) {
      digits = partOf(each, *forSaving);
    } else if (each.states().has(kMaster)) {
      digits = digitsOf(each);
    }
    weights.push_back({each.name(), viewOf(each.value()), each.layout(), digits, provisional,
                       Finiteness::kAllFinite});
  }
  return weightsOf(buffers, std::move(weights));
}

}  // namespace

std::vector<TensorInfo> listWeights(const std::filesystem::path& path) {
  constexpr std::string_view kName = "listWeights";
  return reportingMemory(kName, [&] {
    const Shards shards(kName, path);
    std::vector<TensorInfo> list;
    list.reserve(shards.tensors().size());
    for (const Origin& each : shards.tensors())
      list.push_back({each.tensor->key, each.tensor->dtype, each.tensor->shape});
    return list;
  });
}

void checkCanSave(const std::filesystem::path& path) {
  const ReplacementFile trial(contextOf("checkCanSave", path), path);
}

Weights::Weights() : matrices_(std::make_unique<NamedMatrices>()) {}
Weights::Weights(Weights&& other) noexcept = default;
Weights& Weights::operator=(Weights&& other) noexcept = default;
Weights::~Weights() = default;

NamedMatrices& Weights::matrices() const {
  if (!matrices_) fail("Weights", {"it has been moved from"});
  return *matrices_;
}

void Weights::add(std::string_view name, const AnyMatrix& matrix, const TensorOptions& options) {
  matrices().add("Weights::add", name, matrix, options);
}

LoadReport Weights::load(const std::filesystem::path& path, const LoadWeightsOptions& options) {
  constexpr std::string_view kName = "Weights::load";
  return reportingMemory(
      kName, [&] { return WeightsLoad(kName, path, weightsOf(matrices()), options).apply(); });
}

void Weights::save(const std::filesystem::path& path, const SaveWeightsOptions& options) const {
  constexpr std::string_view kName = "Weights::save";
  reportingMemory(kName, [&] {
    Ranks alone;
    Writer(kName, path, contentsOf(kName, weightsOf(matrices()), options), alone).writeAll();
  });
}

void detail::saveWeightsOf(Model& model, const std::filesystem::path& path,
                           const SaveWeightsOptions& options) {
  constexpr std::string_view kName = "Optimizer::saveWeights";
  reportingMemory(kName, [&] {
    std::optional<EvalWeights> weights;
    std::optional<Writer> writer;
    model.agree(kName, [&](Call& call) {
      model.averaging.keepEdits(kName);
      Contents contents =
          contentsOf(kName, weightsOf(model, &weights.emplace(kName, model, kPieceSize)), options);
      // The processes must walk the same tensors in the same order.
      uint32_t names = 0;
      for (size_t i = 0; i < contents.count; ++i) {
        const Item item = contents.itemAt(i);
        names = checksum(concat({names, item.key, item.count, item.part.shared}));
      }
      call.arguments = {static_cast<double>(names), static_cast<double>(options.type)};
      writer.emplace(kName, path, std::move(contents), *model.ranks);
    });
    writer->writeAll();
  });
}

LoadReport detail::loadWeightsOf(Model& model, const std::filesystem::path& path,
                                 const LoadWeightsOptions& options) {
  constexpr std::string_view kName = "Optimizer::loadWeights";
  return reportingMemory(kName, [&] {
    std::optional<WeightsLoad> load;
    model.agree(kName, [&](Call& call) {
      model.averaging.checkTraining(kName);
      call.arguments[0] = load.emplace(kName, path, weightsOf(model, nullptr), options).identity();
    });
    const auto forEachLoaded = [&](const auto& visit) {
      size_t index = 0;
      for (const Parameter& each : model.parameters) {
        if (load->has(index++)) visit(each);
      }
    };
    LoadReport report;
    model.ranks->together([&] {
      // Otherwise idle steps from before would land on the new weights.
      forEachLoaded([&](const Parameter& each) { model.parameters.catchUp(each); });
      report = load->apply();
      forEachLoaded([](const Parameter& each) { each.restartAverage(); });
      model.tables.wait();
    });
    return report;
  });
}

}  // namespace gradstep
