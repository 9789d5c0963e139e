#include "gradstep/matrix/detail/Ops.h"

#include "gradstep/matrix/cuda/Launchers.cuh"

namespace gradstep::detail {
namespace {

using namespace ops;

template <class T>
void addArithmetic(cuda::Launchers& table) {
  table.add<Fill<T>, Uniform<T>, Normal<T>, AddScalar<T>, MulScalar<T>, WeightedSum<T>, Multiply<T>,
            Divide<T>, Sqrt<T>, Exp<T>, Log<T>, Abs<T>, Clip<T>, SoftThreshold<T>, Normalize<T>,
            Broadcast<T, Along::kRow, Combine::kAdd>, Broadcast<T, Along::kRow, Combine::kMultiply>,
            Broadcast<T, Along::kColumn, Combine::kAdd>,
            Broadcast<T, Along::kColumn, Combine::kMultiply>>();
}

cuda::Launchers allOps() {
  cuda::Launchers table;
  addArithmetic<float>(table);
  addArithmetic<double>(table);
  table.add<Fill<bfloat16>, Fill<float16>, Fill<uint8_t>, Fill<int16_t>, Fill<int32_t>,
            Fill<int64_t>, BoundedInverse>();
  return table;
}

}  // namespace

GpuLauncher matrixOpLauncher(std::type_index op) {
  static const cuda::Launchers table = allOps();
  return table.find(op);
}

}  // namespace gradstep::detail
