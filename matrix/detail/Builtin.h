#pragma once

#include <array>
#include <tuple>
#include <typeindex>

#include "gradstep/matrix/cpu/Elementwise.h"
#include "gradstep/matrix/detail/Checks.h"

// Running one of the library's own ops. nvcc builds their kernels apart from the CPU loops, and
// lists them in tables by the op's type.
namespace gradstep::detail {

using GpuLauncher = void (*)(const void* op, std::span<const View> views);
using GpuLauncherTable = GpuLauncher (*)(std::type_index op);

/// A matrix argument and its name in messages. The op's signature says whether it is written.
struct Named {
  std::string_view name;
  const AnyMatrix& matrix;
  Broadcast broadcast = Broadcast::kNone;
};

template <class Op>
using NamedOperands = std::array<Named, OperandsOf<Op>::kCount>;

/// Checks the operands, then applies the op on their device.
template <class Op>
void applyBuiltin(std::string_view function, const Op& op, const NamedOperands<Op>& operands,
                  Aliases aliases, Subnormals subnormals, GpuLauncherTable table) {
  using Types = OperandsOf<Op>;
  const auto views =
      std::apply([](const auto&... each) { return std::array{viewOf(each.matrix)...}; }, operands);
  std::array<Argument, Types::kCount> arguments;
  for (size_t i = 0; i < views.size(); ++i) {
    arguments[i] = {operands[i].name, &views[i], Types::kWritten[i], operands[i].broadcast};
  }
  checkElementwise(function, arguments, aliases);

  if (views.front().device.isGpu()) return table(typeid(Op))(&op, views);
  cpu::apply(op, Types{}, views, subnormals);
}

/// The launcher for an op in matrix/detail/Ops.h or RowOps.h.
GpuLauncher matrixOpLauncher(std::type_index op);

template <class Op>
void applyMethod(std::string_view function, const Op& op, const NamedOperands<Op>& operands) {
  applyBuiltin(function, op, operands, Aliases::kAccept, Subnormals::kKeep, matrixOpLauncher);
}

}  // namespace gradstep::detail
