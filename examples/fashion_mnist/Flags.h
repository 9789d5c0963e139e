#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "gradstep/optimizers/Options.h"

namespace fashion {

struct Flags {
  std::string data = "/usr/share/datasets/fashion-mnist";
  std::string optimizer = "adam";
  std::optional<double> rate;
  int64_t epochs = 5;
  size_t batch = 128;
  uint64_t seed = 1;
  std::string device = "cpu";
  std::string precision = "float";
  gradstep::StateStorage state = gradstep::StateStorage::kDefault;
  std::optional<double> clip;
  std::optional<double> adaptiveClip;
  bool inBackward = false;
  std::optional<double> average;
  /// A run that resumes takes these two from its file, unless they are given.
  std::optional<std::string> schedule;
  std::optional<int64_t> warmup;
  std::string checkpoint;
  std::string resume;
  std::string compare;
};

/// The flags, or the exit status if help or an error has been printed instead.
std::variant<Flags, int> parseFlags(int argc, char** argv);

}  // namespace fashion
