#pragma once

#include "gradstep/optimizers/Weights.h"
#include "gradstep/optimizers/checkpoint/Manifest.h"
#include "gradstep/optimizers/checkpoint/Reader.h"
#include "gradstep/optimizers/registry/Registry.h"

namespace gradstep::detail {

/// One call of Optimizer::load. Making it checks the whole file against the optimizer, allocates
/// all that loading needs, and changes nothing.
class Restoration {
 public:
  Restoration(Registry& registry, const std::filesystem::path& path, const LoadOptions& options);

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

  [[noreturn]] void refuse(std::initializer_list<Piece> pieces) const;
  /// Refuses a difference in a strict load.
  void tolerate(std::initializer_list<Piece> difference) const;

  // Load.cpp: the run's settings.
  void checkAnyNameMatches() const;
  Algorithm settingsFrom(const Manifest::Group& stored, Algorithm algorithm) const;
  Schedule readSchedule(const Curve& curve, std::string_view group);
  void fitGroup(const Group& group, const Tables::PlacedSchedule& common);
  void findUnused();
  void applyClock();

  // LoadTensors.cpp: values, state and buffers.
  bool hasValue(const std::string& name) const;
  /// What the file has of the parameter's run, if that can go on here.
  const Manifest::Parameter* runOf(const Parameter& parameter) const;
  void fitParameter(Parameter& parameter);
  /// Its value, and those of `states` that the file has.
  void planRun(const Parameter& parameter, std::span<const KeptState> states,
               FunctionRef<bool(const State&)> isSaved);
  void fitBuffer(const std::string& name, const NamedMatrices::Entry& buffer);
  /// With its master copy, if that is not to be read from the file's own.
  void planValue(const std::string& name, Item item, const std::optional<Part>& master,
                 bool withState);
  /// The item's tensor, whose type and shape suit it.
  Origin originOf(const Item& item);

  Registry& registry_;
  LoadOptions options_;
  SafetensorsFile file_;
  Manifest manifest_;
  Reader reader_;
  /// How many of the file's tensors have found their place.
  size_t explained_ = 0;
  std::optional<double> averageDecay_;
  Schedule schedule_;
  /// In the registry's order.
  std::vector<FittedGroup> groups_;
  /// The parameters that get other matrices for their state.
  std::vector<std::pair<Parameter*, std::vector<KeptState>>> newStates_;
  LoadReport report_;
};

inline constexpr std::string_view kLoad = "Optimizer::load";

}  // namespace gradstep::detail
