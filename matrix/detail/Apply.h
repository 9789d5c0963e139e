#pragma once

#include <array>
#include <string>

#include "gradstep/matrix/cpu/Elementwise.h"
#include "gradstep/matrix/detail/Checks.h"

// The emulated GPU of the tests defines GRADSTEP_BUILDS_KERNELS without nvcc.
#if defined(__CUDACC__) || defined(GRADSTEP_BUILDS_KERNELS)
#include "gradstep/matrix/cuda/Elementwise.cuh"
#define GRADSTEP_THIS_COMPILER ::gradstep::detail::CudaCompiler
#else
#define GRADSTEP_THIS_COMPILER ::gradstep::detail::HostCompiler
#endif

// Running a user's op.
namespace gradstep::detail {

/// The apply templates take one of these as a template argument, so their instances in .cu files
/// and in plain C++ files are different symbols, and the linker cannot swap them.
struct HostCompiler;
struct CudaCompiler;

template <class Op>
concept MarkedForGpu = Op::kRunsOnGpu;

#ifdef __CUDACC_EXTENDED_LAMBDA__
template <class Op>
concept RunsOnGpu = MarkedForGpu<Op> || __nv_is_extended_host_device_lambda_closure_type(Op);
#else
template <class Op>
concept RunsOnGpu = MarkedForGpu<Op>;
#endif

namespace cuda {
/// Defined in matrix/cuda/Elementwise.cuh.
template <class Op, class... Elements>
void apply(const Op& op, Operands<Elements...> operands, std::span<const View> views);
}  // namespace cuda

/// "this matrix", "b", "c" and so on.
std::string_view operandName(size_t index);
[[noreturn]] void refuseOnGpu(std::string_view function, bool opIsMarked);

template <class Compiler, class Op, class Types>
void applyUserOp(std::string_view function, const Op& op, Types operands,
                 const std::array<View, Types::kCount>& views) {
  std::array<Argument, Types::kCount> arguments{};
  for (size_t i = 0; i < views.size(); ++i) {
    arguments[i] = {operandName(i), &views[i], Types::kWritten[i]};
  }
  checkElementwise(function, arguments, Aliases::kAccept);

  if (!views.front().device.isGpu()) {
    if (writesAliases(operands, views)) return cpu::applyInPlace(op, operands, views);
    cpu::apply(op, operands, views, Subnormals::kKeep);
  } else if constexpr (RunsOnGpu<Op> && std::is_same_v<Compiler, CudaCompiler>) {
    cuda::apply(op, operands, views);
  } else {
    refuseOnGpu(function, RunsOnGpu<Op>);
  }
}

}  // namespace gradstep::detail
