#pragma once

#include <optional>

#include "gradstep/optimizers/step/Job.h"
#include "gradstep/utils/detail/FunctionRef.h"

namespace gradstep::detail {

class Model;

/// The processes that share a model. This class is a team of one, for which there is nothing to
/// exchange; the MPI component overrides it. All but the first two functions are collective.
class Team {
 public:
  virtual ~Team() = default;

  /// Whether this process writes the checkpoints.
  virtual bool leads() const { return true; }
  /// This process's part of a tensor of `count` elements that follows `before` others, or nothing
  /// if tensors are not shared out.
  virtual std::optional<Range> shareOf(size_t /*before*/, size_t /*count*/) const { return {}; }

  /// Runs `work`. If it throws in any process, throws in all.
  virtual void together(FunctionRef<void()> work) { work(); }
  /// Throws in all processes unless they make this call alike, on models that are alike.
  virtual void agree(std::string_view /*function*/, const Model& /*model*/,
                     std::initializer_list<double> /*arguments*/) {}

  /// Fills each parameter's meanGrad. Takes over the zeroing of the caller's gradients.
  virtual void averageGradients(const Model& /*model*/, StepRequest& /*request*/) {}
  virtual SumExchange* sumExchange() { return nullptr; }
  /// Hands each process the values that the others have updated.
  virtual void shareValues(const Model& /*model*/) {}
  /// Each process has filled in its `part` of `bytes`; the leader receives all parts.
  virtual void collect(std::span<std::byte> /*bytes*/, Range /*part*/) {}
};

}  // namespace gradstep::detail
