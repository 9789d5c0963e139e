#pragma once

#include <set>
#include <variant>

#include "gradstep/optimizers/Options.h"
#include "gradstep/optimizers/checkpoint/Safetensors.h"
#include "gradstep/optimizers/step/Entries.h"

namespace gradstep::detail {

/// What a checkpoint holds beside its tensors. It is stored in the file's metadata. A custom
/// schedule's factors are a tensor, so only curves are here.
struct Manifest {
  struct Group {
    std::string algorithm;
    std::map<std::string, std::variant<double, bool>, std::less<>> settings;
    std::optional<Curve> schedule;
  };

  struct Parameter {
    ParameterOptions options;  ///< without the shape, which the tensor itself has
    bool sparse;
    TensorRecord record;
  };

  Rounding rounding;
  Clock clock;
  bool hasScaler;
  Curve schedule;
  /// Starts the key of every tensor that is not a value, and no parameter's name.
  std::string prefix;
  std::optional<double> averageDecay{};
  std::map<std::string, std::string> notes{};
  std::optional<AdaptiveClip> clip{};
  std::map<std::string, Group> groups{};
  std::map<std::string, Parameter> parameters{};
  std::set<std::string> buffers{};
};

Metadata encodeManifest(const Manifest& manifest);
/// Reads any version of the format. Checks the metadata's own checksum and every number's domain,
/// but for the settings', which only their algorithm knows.
Manifest decodeManifest(const std::string& context, const Metadata& metadata);

}  // namespace gradstep::detail
