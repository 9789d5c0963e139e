#include "gradstep/optimizers/step/Step.h"

#include "gradstep/optimizers/sharding/Transport.h"

namespace gradstep::detail {

void addUpOverRanks(const Step& step, NormSet norms) {
  const size_t doubles = step.tensorCount * (sizeof(SumSquares) / sizeof(double));
  forEachNorm(norms, [&](NormSet norm) {
    step.transport->addUp(
        rowView(step.ofTensors(norm), doubles, ElementType::kDouble, step.device));
  });
}

}  // namespace gradstep::detail
