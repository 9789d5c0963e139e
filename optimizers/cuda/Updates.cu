// The kernels of the ops in updates/Ops.h.

#include "gradstep/matrix/cuda/Launchers.cuh"
#include "gradstep/optimizers/step/Backend.h"
#include "gradstep/optimizers/updates/Ops.h"

namespace gradstep::detail {
namespace {

template <class T>
void addRules(cuda::Launchers& table) {
  table.add<SparseMomentumRule<T>, WithOutput<AdadeltaRule<T>>, WithOutput<BufferedAdagradRule<T>>,
            WithOutput<RmspropRule<T>>, WithOutput<DecayedAdagradRule<T>>, AdamRule<T>,
            PlainAdamWRule<T>, AdamaxRule<T>, ProximalAdagradRule<T>, SgdRule<T>, PlainSgdRule<T>,
            LionRule<T>, MuonOpeningRule<T>, MuonRule<T>, TakeAverage<T>, AddEvalState<T>,
            TakeEdit<T>, ResetIfEdited<T, T>>();
}

template <class Narrow>
void addNarrowOps(cuda::Launchers& table) {
  table.add<FollowValue<Narrow>, TakeEdit<Narrow>, ResetIfEdited<Narrow, float>>();
}

cuda::Launchers allRules() {
  cuda::Launchers table;
  addRules<float>(table);
  addRules<double>(table);
  addNarrowOps<bfloat16>(table);
  addNarrowOps<float16>(table);
  return table;
}

}  // namespace

GpuLauncher ruleLauncher(std::type_index rule) {
  static const cuda::Launchers table = allRules();
  return table.find(rule);
}

}  // namespace gradstep::detail
