#include "gradstep/matrix/detail/Ops.h"

#include "gradstep/matrix/cuda/Launchers.cuh"
#include "gradstep/matrix/detail/RowOps.h"

namespace gradstep::detail {
namespace {

using namespace ops;

template <class T>
void addArithmetic(cuda::Launchers& table) {
  table.add<Fill<T>, Uniform<T>, Normal<T>, AddScalar<T>, MulScalar<T>, WeightedSum<T>, Multiply<T>,
            Divide<T>, Sqrt<T>, Exp<T>, Log<T>, Abs<T>, Sign<T>, Larger<T>, Smaller<T>, Clip<T>,
            LowPower<T>, Power<T>, Sigmoid<T>, Tanh<T>, ReluDerivative<T>, SigmoidDerivative<T>,
            TanhDerivative<T>, SoftThreshold<T>, SoftThresholdByRate<T>, ShrinkByRate<T>,
            Normalize<T>>();
  table.addRowOps<Softmax<T>, LogSoftmax<T>, ArgMax<T>, AddToRows<T>>();
}

cuda::Launchers allOps() {
  cuda::Launchers table;
  addArithmetic<float>(table);
  addArithmetic<double>(table);
  table.add<Fill<bfloat16>, Fill<float16>, Fill<uint8_t>, Fill<int16_t>, Fill<int32_t>,
            Fill<int64_t>, BoundedInverse>();
  table.addRowOps<ArgMax<bfloat16>, ArgMax<float16>, SelectRows<uint8_t>, SelectRows<uint16_t>,
                  SelectRows<uint32_t>, SelectRows<uint64_t>>();
  return table;
}

}  // namespace

GpuLauncher matrixOpLauncher(std::type_index op) {
  static const cuda::Launchers table = allOps();
  return table.find(op);
}

}  // namespace gradstep::detail
