#pragma once

#include "gradstep/optimizers/step/Control.h"
#include "gradstep/utils/detail/Buffer.h"

namespace gradstep {

/// What one step did. On a GPU, asking waits for the device, and throws once 64 later steps have
/// been taken. The report of a step captured in a graph tells of its latest replay.
class StepReport {
 public:
  /// Whether the step left the values, the state and the step count as they were.
  bool skipped() const { return outcome().skipped; }
  /// The 2-norm of all gradients, unscaled but not clipped. NaN if no option needed it.
  double gradNorm() const { return outcome().gradNorm; }
  /// Whether it was skipped because rows held on a GPU were out of range.
  bool badRows() const { return outcome().badRows; }

  /// A report on no step, which throws when asked.
  StepReport() = default;
  /// For the library's use.
  StepReport(const detail::Buffer<detail::Outcome>& recent, uint64_t serial);

 private:
  detail::Outcome outcome() const;

  detail::Buffer<detail::Outcome> recent_;
  uint64_t serial_ = 0;
  detail::Outcome known_;
};

}  // namespace gradstep
