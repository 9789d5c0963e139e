#pragma once

#include <array>
#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

// What the compiler can tell of a user's functor, so that a slip such as a missing & is an error.
namespace gradstep::detail {

template <class Op>
concept MarkedForGpu = Op::kRunsOnGpu;

#ifdef __CUDACC_EXTENDED_LAMBDA__
template <class Op>
concept RunsOnGpu = MarkedForGpu<Op> || __nv_is_extended_host_device_lambda_closure_type(Op);
#else
template <class Op>
concept RunsOnGpu = MarkedForGpu<Op>;
#endif

template <class F>
constexpr bool makeFromBytes() {
  [[maybe_unused]] const F made = __builtin_bit_cast(F, std::array<unsigned char, sizeof(F)>{});
  return true;
}

/// A constant expression cannot make a reference or a pointer out of bytes.
template <class F>
concept HoldsOnlyNumbers = std::is_trivially_copyable_v<F> && requires {
  typename std::bool_constant<makeFromBytes<F>()>;
};

/// Whether it has a reference member, as a lambda with [&] has. Each clause alone holds for some
/// other types too. Assignment is looked at last, since GCC then stops taking a lambda for
/// trivially copyable.
template <class F>
inline constexpr bool kHoldsReference = [] {
  if constexpr (std::is_standard_layout_v<F> || HoldsOnlyNumbers<F>) {
    return false;
  } else {
    return !std::is_copy_assignable_v<F>;
  }
}();

/// Looks at one parameter of F's call operator, which takes arguments Before..., T, After....
template <class F, class Before, class T, class After>
struct ParameterProbe;

template <class F, class... Before, class T, class... After>
struct ParameterProbe<F, std::tuple<Before...>, T, std::tuple<After...>> {
  // Braces fit T and const T&, but not T& or auto. A volatile number fits T, but not const T&.
  static constexpr bool kPlainCopy = requires(const F& f, volatile T& number) {
    f(std::declval<Before>()..., {}, std::declval<After>()...);
    f(std::declval<Before>()..., number, std::declval<After>()...);
  };
  // This signature fits auto, but not auto& or auto&&.
  static constexpr bool kGenericCopy = requires {
    static_cast<void (F::*)(Before..., T, After...) const>(&F::operator());
  };
  // The braces keep auto from fitting.
  template <class Other>
  static constexpr bool kIsFor = requires(const F& f) {
    f(std::declval<Before>()..., {std::declval<Other>()}, std::declval<After>()...);
  };
};

template <class F, class Arguments, std::size_t... kBefore, std::size_t... kAfter>
auto probeBetween(std::index_sequence<kBefore...> /*before*/,
                  std::index_sequence<kAfter...> /*after*/)
    -> ParameterProbe<
        F, std::tuple<std::tuple_element_t<kBefore, Arguments>...>,
        std::remove_reference_t<std::tuple_element_t<sizeof...(kBefore), Arguments>>,
        std::tuple<std::tuple_element_t<sizeof...(kBefore) + 1 + kAfter, Arguments>...>>;

/// For the parameter at kAt, when F is called with that tuple's arguments.
template <class F, class Arguments, std::size_t kAt>
using ProbeOf = decltype(probeBetween<F, Arguments>(
    std::make_index_sequence<kAt>{},
    std::make_index_sequence<std::tuple_size_v<Arguments> - kAt - 1>{}));

/// Whether F is sure to take that argument by value.
template <class F, class Arguments, std::size_t kAt>
constexpr bool takesCopyOf() {
  return ProbeOf<F, Arguments, kAt>::kPlainCopy || ProbeOf<F, Arguments, kAt>::kGenericCopy;
}

/// Whether an op reaches nothing of its caller's, and seems meant to change its first operand: it
/// takes a copy of that, or it returns a result.
template <class Op, class... Ts>
constexpr bool losesItsResult() {
  if constexpr (takesCopyOf<Op, std::tuple<Ts...>, 0>() ||
                !std::is_void_v<std::invoke_result_t<const Op&, Ts&...>>) {
    return HoldsOnlyNumbers<Op>;
  } else {
    return false;
  }
}

}  // namespace gradstep::detail
