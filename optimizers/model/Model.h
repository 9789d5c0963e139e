#pragma once

#include "gradstep/optimizers/model/Averaging.h"
#include "gradstep/optimizers/model/Parameters.h"
#include "gradstep/optimizers/model/Stepping.h"

namespace gradstep::detail {

/// All that an Optimizer has been told. Each part guards itself, and the functions here are those
/// that take several parts.
///
/// Every call checks and allocates first, and only then changes anything, by steps that cannot
/// fail. So a refusal, or a lack of memory, leaves the optimizer as it was.
struct Model {
  Model(const Algorithm& algorithm, const OptimizerOptions& chosen, std::shared_ptr<Ranks> holders);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model() = default;

  const OptimizerOptions options;
  const std::shared_ptr<Ranks> ranks;
  Tables tables{"Optimizer", Device::cpu()};
  Groups groups{tables};
  Parameters parameters{tables, groups, *ranks};
  Averaging averaging{*this};
  Stepping stepping{*this};
  std::map<std::string, std::string> notes;

  /// Whether every parameter has that state of the library's.
  bool keepsForAll(const State& state) const {
    return &state == &kAverage ? averaging.decay().has_value() : isOfClip(state) && stepping.clip();
  }

  /// As Ranks::agree. No step may be under way.
  void agree(std::string_view function, FunctionRef<void(Call&)> prepare) const {
    stepping.checkClosed(function);
    ranks->agree(*this, function, prepare);
  }

  /// As yet it has no state, and is no part of the model.
  Parameter parameterFor(std::string_view function, std::string_view name, Parameter::Kind kind,
                         const AnyMatrix& value, const AnyMatrix* grad,
                         const ParameterOptions& asked) const;
  void add(std::string_view function, std::string_view name, Parameter::Kind kind,
           const AnyMatrix& value, const AnyMatrix* grad, const ParameterOptions& asked);

  /// Refuses a call that names no group, if there are tensors and none is in a group that it
  /// reaches.
  void checkReachesTensors(std::string_view function, std::string_view reason,
                           FunctionRef<bool(const Group&)> reaches) const;
  /// Checks them against the group's members, and adds any state that they need.
  void changeSettings(std::string_view function, const Group& group, const Algorithm& settings);
  /// Does neither, and cannot fail.
  void takeSettings(const Group& group, const Algorithm& settings);
};

}  // namespace gradstep::detail
