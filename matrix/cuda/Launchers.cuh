#pragma once

#include <unordered_map>

#include "gradstep/matrix/cuda/Elementwise.cuh"
#include "gradstep/matrix/cuda/RowWise.cuh"
#include "gradstep/matrix/detail/Builtin.h"

namespace gradstep::detail::cuda {

template <class Op>
void launchErased(const void* op, std::span<const View> views) {
  cuda::apply(*static_cast<const Op*>(op), OperandsOf<Op>{}, views);
}

/// The one view gives the rows and the device.
template <class Op>
void launchErasedOnRows(const void* op, std::span<const View> views) {
  const View& rows = views.front();
  applyToRows(*static_cast<const Op*>(op), {rows.height, rows.width}, rows.device);
}

/// The kernels of the library's own ops, by the op's type.
class Launchers {
 public:
  template <class... Ops>
  void add() {
    (launchers_.emplace(typeid(Ops), launchErased<Ops>), ...);
  }

  template <class... Ops>
  void addRowOps() {
    (launchers_.emplace(typeid(Ops), launchErasedOnRows<Ops>), ...);
  }

  GpuLauncher find(std::type_index op) const {
    const auto found = launchers_.find(op);
    if (found == launchers_.end()) fail("CUDA", {"no kernel was built for ", op.name()});
    return found->second;
  }

 private:
  std::unordered_map<std::type_index, GpuLauncher> launchers_;
};

}  // namespace gradstep::detail::cuda
