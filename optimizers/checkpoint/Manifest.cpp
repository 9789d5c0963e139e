#include "gradstep/optimizers/checkpoint/Manifest.h"

#include <algorithm>

#include "gradstep/optimizers/checkpoint/Seal.h"
#include "gradstep/optimizers/model/Limits.h"
#include "gradstep/utils/detail/Json.h"

namespace gradstep::detail {
namespace {

constexpr const char* kVersion = "3";
/// In Curve::Kind's order.
constexpr std::array<std::string_view, 5> kCurveKinds{"constant", "cosine", "polynomial", "step",
                                                      "table"};
/// In Order's.
constexpr std::array<std::string_view, 3> kOrders{"rowMajor", "transposed", "channelsLast"};

JsonWriter encode(const Curve& curve) {
  return JsonWriter()
      .add("kind", kCurveKinds[static_cast<size_t>(curve.kind)])
      .add("warmupSteps", curve.warmupSteps)
      .add("steps", curve.steps)
      .add("finalFactor", curve.finalFactor)
      .add("power", curve.power)
      .add("gamma", curve.gamma);
}

JsonWriter encode(const Clock::Scaling& loss) {
  return JsonWriter()
      .add("scale", loss.scale)
      .add("goodSteps", loss.goodSteps)
      .add("initialScale", loss.scaler.initialScale)
      .add("minScale", loss.scaler.minScale)
      .add("growthFactor", loss.scaler.growthFactor)
      .add("backoffFactor", loss.scaler.backoffFactor)
      .add("growthInterval", loss.scaler.growthInterval);
}

JsonWriter encode(const AdaptiveClip& clip) {
  return JsonWriter()
      .add("ratio", clip.ratio)
      .add("decay", clip.decay)
      .add("warmupSteps", clip.warmupSteps)
      .add("warmupNorm", clip.warmupNorm);
}

JsonWriter encode(const Manifest::Group& group) {
  JsonWriter settings;
  for (const auto& [name, value] : group.settings) {
    settings.add(name, std::visit([](auto held) { return Json(held); }, value));
  }
  JsonWriter json;
  json.add("algorithm", group.algorithm).addObject("settings", settings);
  if (group.schedule) json.addObject("schedule", encode(*group.schedule));
  return json;
}

JsonWriter encode(const Manifest::Parameter& parameter) {
  JsonWriter json;
  json.add("group", parameter.options.group)
      .add("rateScale", parameter.options.rateScale)
      .add("trustRatio", parameter.options.trustRatio)
      .add("sparse", parameter.sparse)
      .add("step", parameter.record.steps);
  if (parameter.options.weightDecay) json.add("weightDecay", *parameter.options.weightDecay);
  if (const size_t matrices = parameter.options.matrices.value_or(1); matrices != 1)
    json.add("matrices", uint64_t{matrices});
  if (parameter.sparse) json.add("age", parameter.record.age);
  if (parameter.options.order != Order::kRowMajor)
    json.add("order", kOrders[static_cast<size_t>(parameter.options.order)]);
  return json;
}

template <class Map>
std::string encodeAll(const Map& map) {
  JsonWriter json;
  for (const auto& [name, item] : map) json.addObject(name, encode(item));
  return json.text();
}

const Json::object_t& membersOf(const Json& json) { return json.get_ref<const Json::object_t&>(); }

class Decoder {
 public:
  Decoder(const std::string& context, const Metadata& metadata)
      : context_(context), metadata_(metadata) {}

  void checkIntegrity() const {
    if (!has("version")) {
      fail(context_, {"it is not a gradstep checkpoint; loadWeights reads plain weights"});
    }
    if (!isFormat1() && text("version") != "2" && text("version") != kVersion) {
      fail(context_, {"its format version is ", inQuotes(text("version")),
                      ", but this release reads versions up to ", kVersion});
    }
    if (!isSealed(metadata_)) {
      fail(context_, {"corrupt, or edited: its metadata fails its checksum; loadWeights may still "
                      "read its weights"});
    }
  }

  Manifest manifest() const {
    const JsonDocument rounding = json("rounding");
    const JsonDocument scaler = json("lossScaler");
    const bool stochastic = rounding.root().at("stochastic");
    const bool hasScaler = !scaler.root().is_null();
    Manifest result{stochastic ? Rounding::kStochastic : Rounding::kMasterCopy,
                    {.steps = stepCount("step", json("step").root()),
                     .loss = hasScaler ? scaling(scaler.root()) : Clock::Scaling{},
                     .seed = countOf(context_, "seed", rounding.root().at("seed"))},
                    hasScaler,
                    curve(json("schedule").root()),
                    text("prefix")};
    isFormat1() ? readFormat1(result) : readLaterFormat(result);
    return result;
  }

 private:
  bool has(std::string_view field) const { return metadata_.contains(metadataKey(field)); }
  bool isFormat1() const { return text("version") == "1"; }

  void readLaterFormat(Manifest& result) const {
    result.clock.startingSteps = stepCount("startingStep", json("startingStep").root());
    if (has("average")) {
      result.averageDecay = json("average").root().at("decay").get<double>();
      checkScalar(context_, "the average's decay", *result.averageDecay, kFraction);
    }
    if (has("adaptiveClip")) {
      const JsonDocument clip = json("adaptiveClip");
      const Json& stored = clip.root();
      result.clip = {stored.at("ratio"), stored.at("decay"),
                     steps("warmupSteps", stored.at("warmupSteps")), stored.at("warmupNorm")};
      checkClip(context_, *result.clip);
    }
    forEachIn("groups", [&](const std::string& name, const Json& stored) {
      Manifest::Group& made = result.groups[name] =
          group(stored.at("algorithm"), stored.at("settings"));
      if (stored.contains("schedule")) made.schedule = curve(stored.at("schedule"));
    });
    forEachIn("parameters", [&](const std::string& name, const Json& stored) {
      Manifest::Parameter& made = result.parameters[name] = parameter(stored, stored.at("group"));
      made.record.steps = stepCount("a parameter's step", stored.at("step"));
      if (made.sparse) made.record.age = stepCount("a table's age", stored.at("age"));
      if (stored.contains("matrices"))
        made.options.matrices = countOf(context_, "matrices", stored.at("matrices"));
      if (stored.contains("order"))
        made.options.order = named<Order>(kOrders, "order", stored.at("order"));
    });
    if (has("buffers"))
      forEachIn("buffers", [&](const std::string& name, const Json& /*empty*/) {
        result.buffers.insert(name);
      });
    if (has("notes"))
      forEachIn("notes", [&](const std::string& key, const Json& note) {
        result.notes[key] = note.get<std::string>();
      });
  }

  /// Format 1 has one algorithm and one count. Bias corrections and the rows' last steps followed
  /// that count, so every tensor takes it. The two algorithms that treat a first step apart have no
  /// bias correction, and counted from the step at which a dense tensor was added.
  void readFormat1(Manifest& result) const {
    const std::string& algorithm = text("algorithm");
    const bool countsFromAdding = algorithm == "rmsprop" || algorithm == "decayed_adagrad";
    const std::string only(kDefaultGroup);
    const int64_t now = result.clock.steps;
    result.groups[only] = group(algorithm, json("settings").root());
    forEachIn("parameters", [&](const std::string& name, const Json& stored) {
      Manifest::Parameter& made = result.parameters[name] = parameter(stored, only);
      const int64_t addedAt = steps("stepsBefore", stored.at("stepsBefore"));
      const bool own = countsFromAdding && !made.sparse && addedAt <= now;
      made.record = {.steps = own ? now - addedAt : now, .age = now};
    });
  }

  const std::string& text(std::string_view field) const {
    const auto found = metadata_.find(metadataKey(field));
    if (found == metadata_.end()) fail(context_, {"its metadata lacks ", metadataKey(field)});
    return found->second;
  }

  JsonDocument json(std::string_view field) const {
    return {context_, metadataKey(field), text(field)};
  }

  void forEachIn(std::string_view field,
                 FunctionRef<void(const std::string&, const Json&)> visit) const {
    forEachMember(context_, metadataKey(field), text(field),
                  [visit](const JsonMember& member) { visit(member.key, member.value); });
  }

  template <class Enum>
  Enum named(std::span<const std::string_view> names, std::string_view kind,
             const std::string& name) const {
    const auto found = std::find(names.begin(), names.end(), name);
    if (found == names.end()) fail(context_, {"no ", kind, " is named ", inQuotes(name)});
    return static_cast<Enum>(found - names.begin());
  }

  int64_t steps(std::string_view what, const Json& value) const {
    const uint64_t count = countOf(context_, what, value);
    if (count > INT64_MAX) fail(context_, {what, " is too large: ", count});
    return static_cast<int64_t>(count);
  }

  int64_t stepCount(std::string_view what, const Json& value) const {
    const int64_t count = steps(what, value);
    checkStepCount(context_, count);
    return count;
  }

  static Manifest::Group group(const std::string& algorithm, const Json& settings) {
    Manifest::Group result{algorithm, {}, {}};
    for (const auto& [name, value] : membersOf(settings)) {
      if (value.is_boolean()) {
        result.settings[name] = value.get<bool>();
      } else {
        result.settings[name] = value.get<double>();
      }
    }
    return result;
  }

  Curve curve(const Json& stored) const {
    return {named<Curve::Kind>(kCurveKinds, "schedule", stored.at("kind")),
            steps("warmupSteps", stored.at("warmupSteps")),
            steps("steps", stored.at("steps")),
            stored.at("finalFactor"),
            stored.at("power"),
            stored.at("gamma")};
  }

  Clock::Scaling scaling(const Json& stored) const {
    const LossScaler scaler{
        stored.at("initialScale"), stored.at("growthFactor"), stored.at("backoffFactor"),
        steps("growthInterval", stored.at("growthInterval")), stored.at("minScale")};
    const double scale = stored.at("scale");
    checkScaler(context_, scaler);
    checkScalar(context_, "the loss scale", scale, kLossScale);
    return {scaler, stepCount("goodSteps", stored.at("goodSteps")), static_cast<float>(scale)};
  }

  static Manifest::Parameter parameter(const Json& stored, const std::string& group) {
    ParameterOptions options{
        .rateScale = stored.at("rateScale"), .trustRatio = stored.at("trustRatio"), .group = group};
    if (stored.contains("weightDecay"))
      options.weightDecay = stored.at("weightDecay").get<double>();
    return {options, stored.at("sparse"), {}};
  }

  const std::string& context_;
  const Metadata& metadata_;
};

}  // namespace

Metadata encodeManifest(const Manifest& manifest) {
  const Clock& clock = manifest.clock;
  JsonWriter rounding;
  rounding.add("stochastic", manifest.rounding == Rounding::kStochastic).add("seed", clock.seed);

  Metadata metadata;
  const auto put = [&metadata](std::string_view field, std::string text) {
    metadata[metadataKey(field)] = std::move(text);
  };
  put("version", kVersion);
  put("step", std::to_string(clock.steps));
  put("startingStep", std::to_string(clock.startingSteps));
  put("groups", encodeAll(manifest.groups));
  put("schedule", encode(manifest.schedule).text());
  put("lossScaler", manifest.hasScaler ? encode(clock.loss).text() : "null");
  put("rounding", rounding.text());
  put("parameters", encodeAll(manifest.parameters));
  put("prefix", manifest.prefix);
  if (manifest.averageDecay)
    put("average", JsonWriter().add("decay", *manifest.averageDecay).text());
  if (manifest.clip) put("adaptiveClip", encode(*manifest.clip).text());
  JsonWriter buffers;
  for (const std::string& name : manifest.buffers) buffers.addObject(name, {});
  if (!manifest.buffers.empty()) put("buffers", buffers.text());
  JsonWriter notes;
  for (const auto& [key, note] : manifest.notes) notes.add(key, note);
  if (!manifest.notes.empty()) put("notes", notes.text());
  return metadata;
}

Manifest decodeManifest(const std::string& context, const Metadata& metadata) {
  const Decoder decoder(context, metadata);
  decoder.checkIntegrity();
  return readingJson(context, "the metadata", [&] { return decoder.manifest(); });
}

}  // namespace gradstep::detail
