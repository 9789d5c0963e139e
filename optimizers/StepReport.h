#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "gradstep/optimizers/Options.h"

namespace gradstep {
namespace detail {
struct Plan;
struct Model;
}  // namespace detail

/// What one step did. On a GPU, asking waits for the device, and throws once 64 later steps have
/// been taken. The report of a step captured in a graph tells of its latest replay.
class StepReport {
 public:
  /// Whether the step left the values, the state and the step counts as they were.
  bool skipped() const { return outcome().skipped; }
  /// The 2-norm of all gradients, unscaled but not clipped. NaN if no option needed it.
  double gradNorm() const { return outcome().gradNorm; }
  /// Whether rows held on a GPU were out of range. That skips a step(), and an update().
  bool badRows() const { return outcome().badRows; }

  // These throw once the optimizer has taken another step, or is gone.

  /// The same norm of one tensor's gradient; 0 if it had none.
  double gradNorm(std::string_view name) const;
  /// Whether the step was skipped, or left this tensor alone since its gradient was not finite.
  bool skipped(std::string_view name) const;
  /// The tensors whose own gradients were not finite, or whose rows were out of range.
  std::vector<std::string> skippedTensors() const;
  /// The rate that the group used, with its schedule's factor; or would have, but for a skip.
  double learningRate(std::string_view group = kDefaultGroup) const;

  /// A report on no step, which throws when asked.
  StepReport() = default;
  /// For the library's use: on the latest step.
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
