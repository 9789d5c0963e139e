#include "gradstep/optimizers/step/Step.h"

#include "gradstep/optimizers/sharding/Transport.h"
#include "gradstep/optimizers/step/Backend.h"

namespace gradstep::detail {

void addUpOverRanks(const Step& step, NormSet norms) {
  const size_t doubles = step.tensorCount * (sizeof(SumSquares) / sizeof(double));
  forEachNorm(norms, [&](NormSet norm) {
    step.transport->addUp(
        rowView(step.ofTensors(norm), doubles, ElementType::kDouble, step.device));
  });
}

void catchUpRows(Step step, const SparseGrad& rows) {
  step.purpose = Purpose::kCatchUp;
  step.sparse = {&rows, 1};
  stepBackendOf(step.device).runRule(step, Batch::of(step.hostTensors[rows.tensor], rows.tensor));
}

}  // namespace gradstep::detail
