#pragma once

#include <array>
#include <string>

#include "gradstep/matrix/cpu/Elementwise.h"
#include "gradstep/matrix/detail/Checks.h"
#include "gradstep/matrix/detail/Functors.h"

// The emulated GPU of the tests defines GRADSTEP_BUILDS_KERNELS without nvcc.
#if defined(__CUDACC__) || defined(GRADSTEP_BUILDS_KERNELS)
#include "gradstep/matrix/cuda/Elementwise.cuh"
#include "gradstep/matrix/cuda/Fold.cuh"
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

/// What asRowVector() and asColVector() return.
template <class T>
struct BroadcastVector {
  using value_type = T;
  AnyMatrix vector;
  Broadcast broadcast;
};

template <class Matrix>
concept Broadcasting = std::same_as<Matrix, BroadcastVector<typename Matrix::value_type>>;

/// What an apply template takes as an operand.
template <class Matrix>
concept MatrixOrBroadcast = std::derived_from<Matrix, AnyMatrix> || Broadcasting<Matrix>;

template <class Matrix>
using ElementOf = typename Matrix::value_type;

/// "this matrix", "b", "c" and so on.
std::string_view operandName(size_t index);
/// `what` is "op", "term" or "combiner".
[[noreturn]] void refuseOnGpu(std::string_view function, std::string_view what, bool isMarked);

/// The operands of an apply template, for the checks and for the loops.
template <size_t kCount>
struct UserOperands {
  std::array<Argument, kCount> arguments;
  std::array<View, kCount> views;

  /// The first is called operandName(firstName).
  template <class... Matrices>
  explicit UserOperands(size_t firstName, const Matrices&... matrices)
      : arguments{argumentOf(matrices)...}, views{*argumentOf(matrices).view...} {
    for (size_t i = 0; i < kCount; ++i) arguments[i].name = operandName(firstName + i);
  }

 private:
  static Argument argumentOf(const AnyMatrix& matrix) { return reads({}, matrix); }
  template <class T>
  static Argument argumentOf(const BroadcastVector<T>& operand) {
    return {{}, &viewOf(operand.vector), false, operand.broadcast};
  }
};

namespace cuda {
/// Defined in matrix/cuda/Elementwise.cuh.
template <class Op, class... Elements>
void apply(const Op& op, Operands<Elements...> operands, std::span<const View> views);
}  // namespace cuda

template <class... Matrices, class... Elements>
constexpr bool writesBroadcast(Operands<Elements...> /*operands*/) {
  return ((Broadcasting<Matrices> && !std::is_const_v<Elements>) || ...);
}

template <class Compiler, class Op, class... Matrices>
void applyUserOp(std::string_view function, const Op& op, const Matrices&... matrices) {
  using Types = ProbedOperands<Op, ElementOf<Matrices>...>;
  static_assert(std::is_invocable_v<const Op&, ElementOf<Matrices>&...>,
                "op must be callable, as a const object, on one element of each operand");
  if constexpr (Types::kWritten == std::array<bool, Types::kCount>{}) {
    static_assert(!losesItsResult<Op, ElementOf<Matrices>...>(),
                  "op writes none of its operands, so it changes nothing: write float& x for one "
                  "that it writes, or use fold() to get a number");
  }
  static_assert(!writesBroadcast<Matrices...>(Types{}),
                "op cannot write an operand that is broadcast: take that one by value, or use "
                "applyRow or applyCol");

  UserOperands<Types::kCount> operands(0, matrices...);
  for (size_t i = 0; i < Types::kCount; ++i) operands.arguments[i].written = Types::kWritten[i];
  checkElementwise(function, operands.arguments, Aliases::kAccept);

  const std::span<const View> views = operands.views;
  if (!views.front().device.isGpu()) {
    if (writesAliases(Types{}, views)) return cpu::applyInPlace(op, Types{}, views);
    cpu::apply(op, Types{}, views, Subnormals::kKeep);
  } else if constexpr (RunsOnGpu<Op> && std::is_same_v<Compiler, CudaCompiler>) {
    cuda::apply(op, Types{}, views);
  } else {
    refuseOnGpu(function, "op", RunsOnGpu<Op>);
  }
}

}  // namespace gradstep::detail
