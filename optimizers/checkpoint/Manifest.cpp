#include "gradstep/optimizers/checkpoint/Manifest.h"

#include <algorithm>
#include <cstdio>

#include "gradstep/utils/detail/Checksum.h"
#include "gradstep/utils/detail/Json.h"

namespace gradstep::detail {
namespace {

constexpr const char* kVersion = "1";
/// In Curve::Kind's order.
constexpr std::array<std::string_view, 5> kCurveKinds{"constant", "cosine", "polynomial", "step",
                                                      "table"};

std::string keyOf(std::string_view field) { return concat({"gradstep.", field}); }

std::string hexOf(uint32_t number) {
  std::array<char, 9> digits{};
  std::snprintf(digits.data(), digits.size(), "%08x", number);
  return digits.data();
}

Json encodeSettings(AlgorithmSettings settings) {
  Json json;
  for (const Field& field : fieldsOf(settings)) {
    json[field.name] = field.number != nullptr ? Json(*field.number) : Json(*field.flag);
  }
  return json;
}

Json encodeCurve(const Curve& curve) {
  return {{"kind", kCurveKinds[static_cast<size_t>(curve.kind)]},
          {"warmupSteps", curve.warmupSteps},
          {"steps", curve.steps},
          {"finalFactor", curve.finalFactor},
          {"power", curve.power},
          {"gamma", curve.gamma}};
}

Json encodeScaler(const LossScaler& scaler, const Progress& progress) {
  return {{"scale", progress.lossScale},
          {"goodSteps", progress.goodSteps},
          {"initialScale", scaler.initialScale},
          {"minScale", scaler.minScale},
          {"growthFactor", scaler.growthFactor},
          {"backoffFactor", scaler.backoffFactor},
          {"growthInterval", scaler.growthInterval}};
}

Json encodeParameter(const Manifest::Entry& entry) {
  Json json{{"rateScale", entry.options.rateScale},
            {"trustRatio", entry.options.trustRatio},
            {"sparse", entry.sparse},
            {"stepsBefore", entry.stepsBefore}};
  if (entry.options.weightDecay) json["weightDecay"] = *entry.options.weightDecay;
  return json;
}

class Decoder {
 public:
  Decoder(const std::string& context, const Metadata& metadata)
      : context_(context), metadata_(metadata) {}

  void checkIntegrity() const {
    if (!hasManifest(metadata_)) {
      fail(context_, {"it is not a gradstep checkpoint; loadWeights reads plain weights"});
    }
    if (text("version") != kVersion) {
      fail(context_, {"its format version is ", inQuotes(text("version")),
                      ", but this release reads version ", kVersion});
    }
    Metadata copy = metadata_;
    if (hexOf(seal(copy)) != text("checksum")) {
      fail(context_, {"corrupt: its metadata fails its checksum"});
    }
  }

  Manifest manifest() const {
    const Json rounding = json("rounding");
    const OptimizerOptions options{
        rounding.at("stochastic").get<bool>() ? Rounding::kStochastic : Rounding::kMasterCopy,
        countOf(context_, "seed", rounding.at("seed"))};
    Manifest result{{settings(), options}, curve(), {steps("step", json("step"))}, text("prefix")};
    checkStepCount(context_, result.progress.steps);
    if (const Json stored = json("lossScaler"); !stored.is_null()) {
      result.setup.scaler = scaler(stored, result.progress);
    }
    const Json parameters = json("parameters");
    for (const auto& item : parameters.items()) result.parameters[item.key()] = entry(item.value());
    const Json checksums = json("crc32");
    for (const auto& item : checksums.items()) {
      const auto digits = item.value().get<std::string>();
      result.checksums[item.key()] =
          static_cast<uint32_t>(std::strtoul(digits.c_str(), nullptr, 16));
    }
    return result;
  }

 private:
  const std::string& text(std::string_view field) const {
    const auto found = metadata_.find(keyOf(field));
    if (found == metadata_.end()) fail(context_, {"its metadata lacks ", keyOf(field)});
    return found->second;
  }

  Json json(std::string_view field) const {
    return JsonDocument(context_, keyOf(field), text(field)).root();
  }

  int64_t steps(std::string_view what, const Json& value) const {
    const uint64_t count = countOf(context_, what, value);
    if (count > INT64_MAX) fail(context_, {what, " is too large: ", count});
    return static_cast<int64_t>(count);
  }

  AlgorithmSettings settings() const {
    AlgorithmSettings result = findAlgorithm(context_, text("algorithm"));
    const Json stored = json("settings");
    for (const Field& field : fieldsOf(result)) {
      if (field.number != nullptr) stored.at(field.name).get_to(*field.number);
      if (field.flag != nullptr) stored.at(field.name).get_to(*field.flag);
    }
    checkSettings(context_, result, ElementType::kDouble);
    return result;
  }

  Curve curve() const {
    const Json stored = json("schedule");
    const auto name = stored.at("kind").get<std::string>();
    const auto* const kind = std::find(kCurveKinds.begin(), kCurveKinds.end(), name);
    if (kind == kCurveKinds.end()) fail(context_, {"no schedule is named ", inQuotes(name)});
    return {static_cast<Curve::Kind>(kind - kCurveKinds.begin()),
            steps("warmupSteps", stored.at("warmupSteps")),
            steps("steps", stored.at("steps")),
            stored.at("finalFactor"),
            stored.at("power"),
            stored.at("gamma")};
  }

  LossScaler scaler(const Json& stored, Progress& progress) const {
    const LossScaler result{
        stored.at("initialScale"), stored.at("growthFactor"), stored.at("backoffFactor"),
        steps("growthInterval", stored.at("growthInterval")), stored.at("minScale")};
    const double scale = stored.at("scale");
    checkScaler(context_, result);
    checkScalar(context_, "the loss scale", scale, kLossScale);
    progress.lossScale = static_cast<float>(scale);
    progress.goodSteps = steps("goodSteps", stored.at("goodSteps"));
    checkStepCount(context_, progress.goodSteps);
    return result;
  }

  Manifest::Entry entry(const Json& stored) const {
    ParameterOptions options;
    stored.at("rateScale").get_to(options.rateScale);
    stored.at("trustRatio").get_to(options.trustRatio);
    if (stored.contains("weightDecay"))
      options.weightDecay = stored.at("weightDecay").get<double>();
    return {options, stored.at("sparse"), steps("stepsBefore", stored.at("stepsBefore"))};
  }

  const std::string& context_;
  const Metadata& metadata_;
};

}  // namespace

uint32_t seal(Metadata& metadata) {
  metadata.erase(keyOf("checksum"));
  uint32_t sum = 0;
  for (const auto& [key, value] : metadata) {
    for (const std::string* text : {&key, &value}) {
      sum = checksum(std::as_bytes(std::span(text->c_str(), text->size() + 1)), sum);
    }
  }
  metadata[keyOf("checksum")] = hexOf(sum);
  return sum;
}

Metadata encodeManifest(const Manifest& manifest) {
  const Setup& setup = manifest.setup;
  Json parameters = Json::object();
  for (const auto& [name, entry] : manifest.parameters) parameters[name] = encodeParameter(entry);
  Json checksums = Json::object();
  for (const auto& [key, sum] : manifest.checksums) checksums[key] = hexOf(sum);
  const Json rounding{{"stochastic", setup.options.rounding == Rounding::kStochastic},
                      {"seed", setup.options.seed}};
  const Json scaler = setup.scaler ? encodeScaler(*setup.scaler, manifest.progress) : Json();

  Metadata metadata{{"format", "pt"},  // loaders built on PyTorch look for this
                    {keyOf("version"), kVersion},
                    {keyOf("algorithm"), factsOf(setup.settings).name},
                    {keyOf("step"), std::to_string(manifest.progress.steps)},
                    {keyOf("settings"), encodeSettings(setup.settings).dump()},
                    {keyOf("schedule"), encodeCurve(manifest.curve).dump()},
                    {keyOf("lossScaler"), scaler.dump()},
                    {keyOf("rounding"), rounding.dump()},
                    {keyOf("parameters"), parameters.dump()},
                    {keyOf("prefix"), manifest.prefix},
                    {keyOf("crc32"), checksums.dump()}};
  seal(metadata);
  return metadata;
}

bool hasManifest(const Metadata& metadata) { return metadata.contains(keyOf("version")); }

Manifest decodeManifest(const std::string& context, const Metadata& metadata) {
  const Decoder decoder(context, metadata);
  decoder.checkIntegrity();
  return readingJson(context, "the metadata", [&] { return decoder.manifest(); });
}

}  // namespace gradstep::detail
