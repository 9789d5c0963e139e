#pragma once

#include "gradstep/optimizers/Weights.h"
#include "gradstep/optimizers/checkpoint/Manifest.h"
#include "gradstep/optimizers/checkpoint/Reader.h"
#include "gradstep/optimizers/model/Model.h"

namespace gradstep::detail {

/// One call of Optimizer::load. Making it checks the whole file against the optimizer, allocates
/// all that loading needs, and changes nothing.
class Restoration {
 public:
  Restoration(Model& model, const std::filesystem::path& path, const LoadOptions& options);

  /// Tells this file from another.
  uint32_t identity() const;
  /// Reads the file again. It allocates nothing.
  LoadReport apply();

 private:
  struct FittedGroup {
    /// The settings of the file, or the optimizer's where it has none.
    Algorithm saved;
    /// Those to go on with.
    Algorithm next;
    std::optional<Schedule> schedule;
    Tables::PlacedSchedule placed;
  };

  struct Restart {
    Operand state;
    Range elements;
    double start;
  };

  [[noreturn]] void refuse(std::initializer_list<Piece> pieces) const;
  /// Refuses a difference in a strict load.
  void tolerate(std::initializer_list<Piece> difference) const;

  // Load.cpp: the run's settings.
  void checkAnyNameMatches() const;
  Algorithm settingsFrom(const Manifest::Group& stored, Algorithm algorithm) const;
  Schedule readSchedule(const Curve& curve, std::string_view group);
  void fitGroup(const Group& group);
  void findUnused();
  void applyClock();

  // LoadTensors.cpp: values, state and buffers.
  bool hasValue(const std::string& name) const;
  /// What the file has of the parameter's run, if that can go on here.
  const Manifest::Parameter* runOf(const Parameter& parameter) const;
  void fitParameter(const Parameter& parameter);
  bool isSaved(const Parameter& parameter, const State& state) const;
  /// Its value and its state. What the file lacks of that starts afresh.
  void planRun(const Parameter& parameter);
  void planState(const Parameter& parameter, const KeptState& state);
  void fitBuffer(const std::string& name, const NamedMatrices::Entry& buffer);
  void planValue(const std::string& name, Item item, bool withState);
  /// The item's tensor, whose type and shape suit it. 8-bit codes go with those scales.
  Origin originOf(const Item& item, const StoredTensor* scales = nullptr);

  Model& model_;
  LoadOptions options_;
  SafetensorsFile file_;
  Manifest manifest_;
  Reader reader_;
  /// How many of the file's tensors have found their place.
  size_t explained_ = 0;
  std::optional<double> averageDecay_;
  std::optional<AdaptiveClip> clip_;
  Schedule schedule_;
  Tables::PlacedSchedule common_;
  /// In the model's order.
  std::vector<FittedGroup> groups_;
  /// The parameters that get other matrices for their state.
  Parameters::Changes changes_;
  std::vector<Restart> restarts_;
  LoadReport report_;
};

inline constexpr std::string_view kLoad = "Optimizer::load";

}  // namespace gradstep::detail
