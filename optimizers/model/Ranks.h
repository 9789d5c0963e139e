#pragma once

#include "gradstep/optimizers/model/Parameter.h"

namespace gradstep::detail {

struct Model;
class Parameters;

/// What processes that share a model must have in common in a call, beside their optimizers.
struct Call {
  std::array<double, 6> arguments{};
  /// Whether it reads the gradients, and the values of tensors that have one.
  bool steps = false;
};

/// The processes that hold a model. This is a single one; sharding/ has the class for several.
class Ranks {
 public:
  virtual ~Ranks() = default;

  /// Whether this is the one that writes files.
  virtual bool leads() const { return true; }
  virtual bool allowsThreads() const { return true; }

  /// Tells a tensor that has no state yet whether its value is a part of a larger one.
  virtual void cut(std::string_view function, Parameter& parameter) const {
    if (parameter.options().wholeCount) fail(function, {"wholeCount needs a Team"});
  }
  /// Limits a tensor that is about to be added to this process's part of it.
  virtual void assign(std::string_view /*function*/, Parameter& /*parameter*/) {}
  virtual void noteAdded(const Parameter& /*parameter*/) {}
  virtual void noteRemoved(const Parameter& /*parameter*/) {}
  /// Refuses a step that goes tensor by tensor, if it cannot take one.
  virtual void checkCanUpdate(std::string_view /*function*/) const {}
  /// Gets what step() and shareReplaced() need on that device, so that they allocate nothing.
  virtual void prepare(Device /*device*/) {}

  // All processes make the following calls together.

  /// Runs `work`. If it throws in any process, throws in all.
  virtual void together(FunctionRef<void()> work) { work(); }
  /// Begins a collective call. It runs `prepare` together(), and throws in all processes unless
  /// they describe the call alike, on models that are alike.
  virtual void agree(const Model& /*model*/, std::string_view /*function*/,
                     FunctionRef<void(Call&)> prepare) {
    Call call;
    prepare(call);
  }
  virtual void step(const Parameters& /*parameters*/, Step& step) {
    stepBackendOf(step.device).run(step);
  }
  /// Gives each process the others' parts of the values that eval() replaces.
  virtual void shareReplaced(const Parameters& /*parameters*/) {}
  /// Each process has filled in its `part` of `bytes`, and the leader receives all parts.
  virtual void collect(std::span<std::byte> /*bytes*/, Range /*part*/) {}
};

}  // namespace gradstep::detail
