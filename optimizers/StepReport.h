#pragma once

/// @file
/// The result of an optimizer step.

#include <cstdint>
#include <memory>
#include <vector>

#include "gradstep/optimizers/Options.h"

namespace gradstep {
namespace detail {
struct Plan;
struct Model;
}  // namespace detail

/// What one step did. On a GPU, each query waits for the device, and throws once 64 later steps
/// have been taken. For a step captured in a CUDA graph, the report describes the latest replay.
class StepReport {
 public:
  /// Whether the step was skipped, leaving the values, the state and the step counts unchanged.
  bool skipped() const { return outcome().skipped; }
  /// The global 2-norm of all gradients, after unscaling and before clipping. It is NaN if the step
  /// did not need a norm.
  double gradNorm() const { return outcome().gradNorm; }
  /// Whether sparse row indices held on a GPU were out of range. That skips the whole of an
  /// Optimizer::step(), or the table's Optimizer::update().
  bool badRows() const { return outcome().badRows; }

  /// @name Results per tensor and per group
  /// These throw once the optimizer has taken another step or has been destroyed.
  /// @{

  /// The 2-norm of one tensor's gradient, after unscaling and before clipping. It is 0 if the
  /// tensor had no gradient.
  double gradNorm(std::string_view name) const;
  /// Whether the whole step was skipped, or this tensor was because its gradient was not finite.
  bool skipped(std::string_view name) const;
  /// The names of the tensors whose own gradients were not finite, or whose row indices were out of
  /// range.
  std::vector<std::string> skippedTensors() const;
  /// The group's learning rate in this step, with the schedule applied. A skipped step reports the
  /// rate that it would have used.
  double learningRate(std::string_view group = kDefaultGroup) const;

  /// @}

  /// Makes an empty report, whose queries throw.
  StepReport() = default;
  /// For the library's use: makes the report of the model's latest step.
  explicit StepReport(const std::shared_ptr<detail::Model>& model);

 private:
  struct Outcome {
    uint64_t call = 0;
    double gradNorm = 0;
    bool skipped = false;
    bool badRows = false;

    static Outcome of(const detail::Plan& plan);
  };

  Outcome outcome() const;
  std::shared_ptr<const detail::Model> whileLatest() const;

  uint64_t call_ = 0;
  Outcome onCpu_;
  std::shared_ptr<const detail::Plan> onGpu_;
  Device device_;
  std::weak_ptr<const detail::Model> model_;
};

}  // namespace gradstep
