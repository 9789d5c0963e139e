#include "gradstep/optimizers/model/EvalOps.h"

#include "gradstep/matrix/cuda/Launchers.cuh"

namespace gradstep::detail {
namespace {

template <class T, class Narrow>
void addOps(cuda::Launchers& table) {
  table
      .add<TakeAverage<T>, AddEvalState<T>, TakeEdit<T>, ResetIfEdited<T, T>, JoinRemainder<Narrow>,
           TakeEdit<Narrow>, ResetIfEdited<Narrow, float>, ResetIfEdited<Narrow, int16_t>>();
}

cuda::Launchers allOps() {
  cuda::Launchers table;
  addOps<float, bfloat16>(table);
  addOps<double, float16>(table);
  return table;
}

}  // namespace

GpuLauncher evalOpLauncher(std::type_index op) {
  static const cuda::Launchers table = allOps();
  return table.find(op);
}

}  // namespace gradstep::detail
