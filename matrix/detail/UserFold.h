#pragma once

#include "gradstep/matrix/cpu/Fold.h"
#include "gradstep/matrix/detail/Apply.h"

// Running a user's fold: applyRow, applyCol and fold.
namespace gradstep::detail {

/// What a fold gives one number for.
enum class Slices { kRows, kColumns, kWhole };

/// Checks the operands, of which the first gives the shape, and `out` unless the fold is of the
/// whole matrix. Returns the axis to fold along.
Axis checkFold(std::string_view function, Slices slices, const View& out,
               std::span<const Argument> operands);

/// Has `compute` write one number on `device`, and brings it to `result`, which is on the host.
void fetchNumber(Device device, const View& result, FunctionRef<void(const View&)> compute);

/// Terms are combined in the widest type of their kind, so that long sums do not drift or overflow.
template <class T>
using Widened = std::conditional_t<std::is_integral_v<T>, int64_t, double>;

/// A reducer, as Axis.h describes it, from a user's combiner and term.
template <class Combiner, class Term, class... Elements>
struct UserReducer {
  static_assert(std::is_invocable_r_v<double, const Term&, Elements...>,
                "term must take one element of each operand, by value or const reference, and "
                "return a number");
  using WideTerm = Widened<std::decay_t<std::invoke_result_t<const Term&, Elements...>>>;
  /// Whole only if the terms, the start and the combiner's result all are.
  using Total =
      std::common_type_t<WideTerm,
                         Widened<decltype(std::declval<Combiner>().template identity<WideTerm>())>,
                         Widened<std::invoke_result_t<const Combiner&, WideTerm, WideTerm>>>;
  static constexpr bool kScaled = false;

  Combiner combiner;
  Term makeTerm;

  GRADSTEP_HD Total identity() const { return Total(combiner.template identity<Total>()); }
  GRADSTEP_HD Total combine(Total a, Total b) const { return Total(combiner(a, b)); }
  /// For the CPU. A kernel calls makeTerm itself.
  Total term(Elements... x) const { return Total(makeTerm(Elements(x)...)); }
};

template <class Combiner>
concept Aggregate = requires(const Combiner& combiner) {
  combiner.template identity<double>();
};

template <class Combiner, class Term, class... Matrices>
using ReducerFor = UserReducer<Combiner, std::decay_t<Term>, ElementOf<Matrices>...>;

namespace cuda {
/// Defined in matrix/cuda/Fold.cuh.
template <class Out, class... Elements, class Reducer>
void foldOperands(const Reducer& reducer, const Axis& axis, std::span<const View> views,
                  const View& out);
}  // namespace cuda

/// Catches the habits of std::accumulate, which go wrong when partial totals are combined.
template <class Reducer>
void checkCombiner(std::string_view function, const Reducer& reducer) {
  const auto differ = [](auto a, auto b) {
    return a != b && !(isNan(double(a)) && isNan(double(b)));
  };
  const auto start = reducer.identity();
  if (differ(reducer.combine(start, start), start)) {
    fail(function, {"the combiner's start is ", start, ", but combined with itself gives ",
                    reducer.combine(start, start), ": use 0 for a sum, and 1 for a product"});
  }
  if (differ(reducer.combine(start, 2), reducer.combine(2, start))) {
    fail(function, {"the combiner treats its two arguments differently, but either may be a total: "
                    "move the work on one element into the term"});
  }
}

/// `out` holds elements of type Out. For a whole matrix it is one number on the host.
template <class Compiler, class Out, class Combiner, class Term, class... Matrices>
void applyUserFold(std::string_view function, Slices slices, const View& out,
                   const Combiner& combiner, const Term& term, const Matrices&... matrices) {
  using Reducer = ReducerFor<Combiner, Term, Matrices...>;
  static_assert(Floating<Out> || std::is_integral_v<typename Reducer::Total>,
                "a matrix of whole numbers cannot hold a floating-point total: make the term and "
                "the combiner return whole numbers");
  const Reducer reducer{combiner, term};
  checkCombiner(function, reducer);
  const UserOperands<sizeof...(Matrices)> operands(slices == Slices::kWhole ? 0 : 1, matrices...);
  const Axis axis = checkFold(function, slices, out, operands.arguments);
  const Device device = operands.views.front().device;

  if (!device.isGpu()) {
    cpu::foldOperands<Out, ElementOf<Matrices>...>(reducer, axis, operands.views, out);
  } else if constexpr (RunsOnGpu<Combiner> && RunsOnGpu<Term> &&
                       std::is_same_v<Compiler, CudaCompiler>) {
    const auto compute = [&](const View& onDevice) {
      cuda::foldOperands<Out, ElementOf<Matrices>...>(reducer, axis, operands.views, onDevice);
    };
    slices == Slices::kWhole ? fetchNumber(device, out, compute) : compute(out);
  } else {
    refuseOnGpu(function, RunsOnGpu<Combiner> ? "term" : "combiner",
                RunsOnGpu<Combiner> && RunsOnGpu<Term>);
  }
}

}  // namespace gradstep::detail
