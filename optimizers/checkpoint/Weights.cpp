// The public calls on weights alone.

#include "gradstep/optimizers/Optimizer.h"
#include "gradstep/optimizers/checkpoint/WeightList.h"
#include "gradstep/optimizers/registry/Registry.h"
#include "gradstep/utils/detail/Checksum.h"

namespace gradstep {

using namespace detail;

namespace {

WeightList weightsOf(const NamedMatrices& matrices, WeightList weights = {}) {
  matrices.wait();
  for (const auto& [name, entry] : matrices.entries())
    weights.push_back({name, viewOf(entry.matrix), entry.form()});
  return weights;
}

/// The parameters, in order, and then the buffers. `forSaving` is null for a load.
WeightList weightsOf(const Registry& registry, const EvalWeights* forSaving) {
  registry.tables.wait();
  WeightList weights;
  weights.reserve(registry.parameters.size() + registry.buffers.entries().size());
  for (const Parameter& each : registry.parameters) {
    const bool provisional =
        forSaving != nullptr && !each.replaced && valuesAreProvisional(registry, each);
    std::optional<Part> finer;
    if (provisional || (forSaving != nullptr && each.replaced && is16Bit(each.type()))) {
      finer = partOf(each, *forSaving);
    } else if (each.findState(kMaster) != nullptr) {
      finer = partOf(each, each.stateNamed("Optimizer", kMaster));
    }
    weights.push_back(
        {each.name, viewOf(each.value), each.form(), finer, provisional, Finiteness::kAllFinite});
  }
  return weightsOf(registry.buffers, std::move(weights));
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

void Weights::addAny(std::string_view name, const AnyMatrix& matrix, const TensorOptions& options) {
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
    Writer(kName, path, contentsOf(kName, weightsOf(matrices()), options), nullptr).writeAll();
  });
}

void Optimizer::saveWeights(const std::filesystem::path& path,
                            const SaveWeightsOptions& options) const {
  constexpr std::string_view kName = "Optimizer::saveWeights";
  const Registry& r = registry();
  reportingMemory(kName, [&] {
    std::optional<EvalWeights> weights;
    std::optional<Writer> writer;
    r.agree(kName, [&](Call& call) {
      Contents contents =
          contentsOf(kName, weightsOf(r, &weights.emplace(kName, r, kPieceSize)), options);
      // The processes must walk the same tensors in the same order.
      uint32_t names = 0;
      for (size_t i = 0; r.transport && i < contents.count; ++i) {
        const Item item = contents.itemAt(i);
        names = checksum(concat({names, item.key, item.count, item.finer.has_value()}));
      }
      call.arguments = {static_cast<double>(names), static_cast<double>(options.type)};
      writer.emplace(kName, path, std::move(contents), r.transport.get());
    });
    writer->writeAll();
  });
}

LoadReport Optimizer::loadWeights(const std::filesystem::path& path,
                                  const LoadWeightsOptions& options) {
  constexpr std::string_view kName = "Optimizer::loadWeights";
  Registry& r = registry();
  return reportingMemory(kName, [&] {
    std::optional<WeightsLoad> load;
    r.agree(kName, [&](Call& call) {
      r.checkTraining(kName);
      call.arguments[0] = load.emplace(kName, path, weightsOf(r, nullptr), options).identity();
    });
    const auto forEachLoaded = [&](const auto& visit) {
      size_t index = 0;
      for (Parameter& each : r.parameters) {
        if (load->has(index++)) visit(each);
      }
    };
    LoadReport report;
    r.together([&] {
      // Otherwise idle steps from before would land on the new weights.
      forEachLoaded([&r](const Parameter& each) {
        if (each.table) r.catchUp(each);
      });
      report = load->apply();
      forEachLoaded([&](Parameter& each) {
        syncFromValues(each.name);
        each.restartAverage(r.algorithmOf(each));
      });
      r.tables.wait();
    });
    return report;
  });
}

}  // namespace gradstep
