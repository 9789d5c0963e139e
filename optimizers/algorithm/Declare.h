#pragma once

#include <functional>

#include "gradstep/optimizers/algorithm/UndeclaredInputs.h"
#include "gradstep/optimizers/cpu/Stages.h"

// Makes the Declaration of an algorithm, ours or a user's.
namespace gradstep::detail {

template <class S, size_t kIndex>
Field fieldOf() {
  static constexpr auto kSetting = Definition<S>::kSettings[kIndex];
  static constexpr auto kMember = kMemberOf<S, kIndex>;
  using Number = std::remove_reference_t<std::invoke_result_t<decltype(kMember), S&>>;
  constexpr Field::Kind kKind = std::is_same_v<Number, bool> ? Field::Kind::kFlag
                                : std::is_integral_v<Number> ? Field::Kind::kWhole
                                                             : Field::Kind::kNumber;
  static_assert(
      kSetting.role == Role::kNone || kSetting.role == Role::kOfModel ||
          kKind == (kSetting.role == Role::kMaximize ? Field::Kind::kFlag : Field::Kind::kNumber),
      "the rate and the decay must be float or double, and maximize a bool");
  return {
      kSetting.name,
      kSetting.domain,
      kSetting.role,
      kKind,
      std::is_same_v<Number, int64_t> ? 0x1p53 : static_cast<double>(kLargest<Number>),
      [](const void* s) {
        return static_cast<double>(std::invoke(kMember, *static_cast<S*>(const_cast<void*>(s))));
      },
      [](void* s, double value) {
        std::invoke(kMember, *static_cast<S*>(s)) = static_cast<Number>(value);
      }};
}

template <class S, size_t... kIndex>
auto fieldsOf(std::index_sequence<kIndex...> /*all*/) {
  return std::array<Field, sizeof...(kIndex)>{fieldOf<S, kIndex>()...};
}

template <class S>
void runTransform(const void* settings, std::span<const View> parts, size_t count) {
  visitArithmetic(parts[0].type, [&]<class T>(T) {
    const auto part = [&](size_t i) { return BaseMatrixT<T>(AnyMatrix(parts[i], nullptr)); };
    WholeMatrix<T> matrix{part(0), part(1), {}, count};
    for (size_t i = 2; i < parts.size(); ++i) matrix.lines[i - 2] = part(i);
    S copy;
    std::memcpy(static_cast<void*>(&copy), settings, sizeof(S));
    // The step's rate and decay are on the device, and differ among the matrices of a stack.
    const StepContext unknown{.rate = kNan<double>, .decay = kNan<double>};
    Definition<S>::template transform<T>(settingsIn(unknown, copy), matrix);
  });
}

template <class S>
const WholeMatrixStage* wholeMatrixStageOf() {
  if constexpr (Definition<S>::kWholeMatrix) {
    static constexpr WholeMatrixStage kStage{Definition<S>::scratchFor, runTransform<S>,
                                             Definition<S>::kStacks};
    return &kStage;
  } else {
    return nullptr;
  }
}

template <class S>
decltype(Declaration::evalWeight) evalWeightOf() {
  if constexpr (Definition<S>::kEvalState.empty()) {
    return nullptr;
  } else {
    return [](const void* s) { return Definition<S>::evalWeight(*static_cast<const S*>(s)); };
  }
}

template <class S>
std::string_view conflictIn(const void* erased) {
  const S& settings = *static_cast<const S*>(erased);
  const std::string_view conflict = Definition<S>::conflictIn(settings);
  return conflict.empty() ? undeclaredInputOfFactor(settings) : conflict;
}

template <class S>
Declaration declare(const cuda::Stages* onGpu) {
  using D = Definition<S>;
  static const S defaults{};
  static const auto fields = fieldsOf<S>(std::make_index_sequence<std::size(D::kSettings)>{});
  static const cpu::Stages onCpu = cpu::stagesOf<S>();
  return {.name = D::kName,
          .type = &typeid(S),
          .settingsBytes = sizeof(S),
          .defaults = &defaults,
          .fields = fields,
          .states = kStatesOf<S>,
          .passes = passesOf<S>(D::kSumsOnlyWith.empty()),
          .passesWithSums = passesOf<S>(true),
          .sumsOnlyWith = D::kSumsOnlyWith,
          .operands = kOperandsOf<S>,
          .lineOperands = kLineOperandsOf<S>,
          .norms = D::kNorms,
          .sparse = D::kSparse,
          .wholeMatrix = wholeMatrixStageOf<S>(),
          .evalState = D::kEvalState,
          .evalWeight = evalWeightOf<S>(),
          .conflictIn = conflictIn<S>,
          .onCpu = &onCpu,
          .onGpu = onGpu};
}

}  // namespace gradstep::detail
