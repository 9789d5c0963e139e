#pragma once

#include <array>
#include <span>
#include <type_traits>
#include <utility>

#include "gradstep/matrix/detail/View.h"

// What an element-wise op reads and writes, worked out from how it can be called.
namespace gradstep::detail {

/// An op's operands: T for one that it writes, const T for one that it only reads.
template <class... Elements>
struct Operands {
  static constexpr size_t kCount = sizeof...(Elements);
  static constexpr std::array<bool, kCount> kWritten{!std::is_const_v<Elements>...};
};

/// An op whose first parameter is a Position is told which element it is at.
struct Position {
  size_t row;
  size_t col;
};

template <class Parameter>
using ElementFor = std::conditional_t<std::is_reference_v<Parameter>,
                                      std::remove_reference_t<Parameter>, const Parameter>;

template <class Element>
using ParameterFor =
    std::conditional_t<std::is_const_v<Element>, std::remove_const_t<Element>, Element&>;

template <class Method>
struct Signature;

template <class Result, class Op, class... Parameters>
struct Signature<Result (Op::*)(Parameters...) const> {
  using Type = Operands<ElementFor<Parameters>...>;
};

template <class Result, class Op, class... Parameters>
struct Signature<Result (Op::*)(Position, Parameters...) const> {
  using Type = Operands<ElementFor<Parameters>...>;
};

/// The operands of one of the library's ops, which each have a single call operator.
template <class Op>
using OperandsOf = typename Signature<decltype(&Op::operator())>::Type;

template <class Op>
concept Positional = requires {
  typename Op::NeedsPosition;
};

/// The operands of a user's op, which may be generic: it writes those that cannot be temporaries.
template <class Op, class Indices, class... Ts>
struct Probe;

template <class Op, size_t... kIndex, class... Ts>
struct Probe<Op, std::index_sequence<kIndex...>, Ts...> {
  template <size_t kProbed>
  struct At {
    static constexpr bool kRead =
        std::is_invocable_v<const Op&, std::conditional_t<kIndex == kProbed, Ts, Ts&>...>;
  };
  using Type = Operands<std::conditional_t<At<kIndex>::kRead, const Ts, Ts>...>;
};

template <class Op, class... Ts>
using ProbedOperands = typename Probe<Op, std::index_sequence_for<Ts...>, Ts...>::Type;

/// The rectangle that an element-wise loop walks.
struct Extent {
  size_t height;
  size_t width;
};

/// Whether a checked operand is a row or a column that is repeated to fill the shape of `first`.
inline bool isBroadcast(const View& operand, const View& first) {
  return operand.size() != first.size();
}

inline bool anyBroadcast(std::span<const View> views) {
  for (const View& view : views) {
    if (isBroadcast(view, views.front())) return true;
  }
  return false;
}

/// Contiguous operands are walked as one long row, unless the loop must know the true rows.
inline Extent extentOf(std::span<const View> views, bool needsRows) {
  const View& first = views.front();
  bool oneRow = !needsRows;
  for (const View& view : views) oneRow = oneRow && (view.contiguous() || isBroadcast(view, first));
  return oneRow ? Extent{1, first.size()} : Extent{first.height, first.width};
}

/// Whether two written operands are the same elements. The op must then work on memory itself:
/// of two copies, the one stored last would undo the other's changes.
template <class... Elements>
bool writesAliases(Operands<Elements...> operands, std::span<const View> views) {
  for (size_t i = 0; i < views.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      const bool bothWritten = operands.kWritten[i] && operands.kWritten[j];
      if (bothWritten && views[i].data == views[j].data) return true;
    }
  }
  return false;
}

}  // namespace gradstep::detail
