#include "gradstep/optimizers/checkpoint/WeightList.h"

#include <algorithm>

#include "gradstep/optimizers/checkpoint/Seal.h"
#include "gradstep/utils/detail/Utf8.h"

namespace gradstep::detail {
namespace {

/// Calls visit(index, keys) with each weight's names in the file: its own, and then its aliases.
void forEachNamed(std::string_view function, const WeightList& weights, const Rename& rename,
                  const TiedNames& aliases,
                  FunctionRef<void(size_t, std::span<const std::string>)> visit) {
  std::map<std::string_view, std::vector<std::string>> further;
  for (const auto& [alias, name] : aliases) further[name].push_back(alias);
  std::vector<std::vector<std::string>> keys;
  keys.reserve(weights.size());
  for (const Weight& weight : weights) {
    auto tied = further.extract(weight.name);
    auto& names = keys.emplace_back(tied ? std::move(tied.mapped()) : std::vector<std::string>());
    names.insert(names.begin(), rename ? rename(weight.name) : weight.name);
  }
  for (const auto& [name, names] : further) {
    fail(function, {"the alias ", inQuotes(names.front()), " is of ", inQuotes(name),
                    ", which has not been added"});
  }
  for (size_t i = 0; i < keys.size(); ++i) visit(i, keys[i]);
}

/// That of a checkpoint's own tensors. Nothing for any other file.
std::optional<std::string_view> prefixOf(const SafetensorsFile& file) {
  const auto found = file.metadata().find(metadataKey("prefix"));
  if (found == file.metadata().end()) return std::nullopt;
  return found->second;
}

std::optional<ElementType> typeFor(WeightType type) {
  switch (type) {
    case WeightType::kFloat: return ElementType::kFloat;
    case WeightType::kDouble: return ElementType::kDouble;
    case WeightType::kBfloat16: return ElementType::kBfloat16;
    case WeightType::kFloat16: return ElementType::kFloat16;
    case WeightType::kOwn: break;
  }
  return std::nullopt;
}

}  // namespace

Contents contentsOf(std::string_view function, WeightList weights,
                    const SaveWeightsOptions& options) {
  std::vector<std::pair<std::string, size_t>> keys;
  forEachNamed(function, weights, options.rename, options.aliases,
               [&](size_t weight, std::span<const std::string> names) {
                 for (const std::string& name : names) keys.emplace_back(name, weight);
               });
  std::sort(keys.begin(), keys.end());
  for (size_t i = 0; i < keys.size(); ++i) {
    const std::string& key = keys[i].first;
    checkUtf8(function, key);
    if (key == kMetadataKey) fail(function, {"the format reserves the name ", key, "; rename it"});
    if (i > 0 && key == keys[i - 1].first)
      fail(function, {"two tensors would be saved as ", inQuotes(key)});
  }
  const size_t count = keys.size();
  return {{},
          count,
          [keys = std::move(keys), weights = std::move(weights),
           type = typeFor(options.type)](size_t i) {
            const Weight& weight = weights[keys[i].second];
            Item item = matrixItem(keys[i].first, weight.view, weight.layout);
            if (type && type != weight.view.type && isFloating(weight.view.type))
              item.savedAs = type;
            if (weight.digits && (weight.provisional || item.savedAs))
              item.replaceBy(*weight.digits);
            item.sound = weight.sound;
            return item;
          }};
}

WeightsLoad::WeightsLoad(std::string_view function, const std::filesystem::path& path,
                         const WeightList& weights, const LoadWeightsOptions& options)
    : shards_(function, path), reader_(function), found_(weights.size()) {
  const std::vector<Origin>& tensors = shards_.tensors();
  std::vector<bool> used(tensors.size());
  std::string firstMissing;
  const auto take = [&](size_t index, std::span<const std::string> keys) {
    const std::vector<const Origin*> origins = originsOf(keys);
    if (origins.empty()) {
      if (report_.missing.empty()) firstMissing = keys.front();
      return report_.missing.push_back(weights[index].name);
    }
    found_[index] = true;
    const Origin* const read = origins.front();
    const uint32_t sum = plan(weights[index], *read);
    for (const Origin* origin : origins) {
      // An alias whose numbers differ was not tied after all, and the caller should hear of it.
      if (origin == read ||
          (origin->tensor->dtype == read->tensor->dtype && reader_.check(*origin) == sum))
        used[static_cast<size_t>(origin - tensors.data())] = true;
    }
  };
  forEachNamed(function, weights, options.rename, options.aliases, take);

  for (size_t i = 0; i < tensors.size(); ++i) {
    const std::string& key = tensors[i].tensor->key;
    if (used[i]) continue;
    if (const auto prefix = prefixOf(*tensors[i].file); !prefix || !key.starts_with(*prefix))
      report_.unused.push_back(key);
  }
  if (weights.empty() && !report_.unused.empty())
    refuseForeignNames(shards_.context(), nullptr, report_.unused);
  if (report_.missing.empty()) return;
  if (report_.missing.size() == weights.size())
    refuseForeignNames(shards_.context(), &firstMissing, report_.unused);
  if (options.strict) fail(shards_.context(), {"tensor ", inQuotes(firstMissing), " is missing"});
}

std::vector<const Origin*> WeightsLoad::originsOf(std::span<const std::string> keys) const {
  std::vector<const Origin*> origins;
  if (shards_.tensors().empty()) return origins;
  const std::string_view prefix = prefixOf(*shards_.tensors().front().file).value_or("gradstep/");
  for (const std::string& key : keys) {
    if (const Origin* origin = shards_.find(valueKey(key, prefix))) origins.push_back(origin);
  }
  return origins;
}

uint32_t WeightsLoad::plan(const Weight& weight, const Origin& origin) {
  const StoredTensor& stored = *origin.tensor;
  Item item = matrixItem(stored.key, weight.view, weight.layout);
  if (weight.digits) item.part = *weight.digits;
  const std::optional<ElementType> type = stored.type();
  const bool converts = type != weight.view.type;
  if (!type || (converts && !(isFloating(*type) && isFloating(weight.view.type))) ||
      !weight.layout.fits(stored.shape)) {
    origin.refuse(item);
  }
  if (weight.view.readOnly) fail(shards_.context(), {inQuotes(weight.name), " is read-only"});
  if (converts) report_.converted.push_back(weight.name);

  // A checkpoint has more digits of its 16-bit weights: in their remainders, unless other weights
  // have taken the values' place.
  Origin best = origin;
  if (const auto prefix = prefixOf(*origin.file); prefix && (converts || weight.digits)) {
    const auto keyOf = [&](std::string_view state) { return stateKey(stored.key, state, *prefix); };
    const bool replaced = origin.file->find(keyOf(kTraining.name)) != nullptr;
    best = origin.refinedBy(keyOf(replaced ? kAverage.name : kMaster.name));
    if (best.side == nullptr) best = origin.refinedBy(keyOf(kValueDigits));
  }
  return reader_.plan(best, item);
}

LoadReport WeightsLoad::apply() {
  reader_.copyAll();
  return std::move(report_);
}

}  // namespace gradstep::detail
