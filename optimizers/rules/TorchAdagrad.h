#pragma once

#include "gradstep/optimizers/Definition.h"

namespace gradstep {
namespace detail {

template <class T>
struct TorchAdagradRule {
  T epsilon;
  T rate;
  T decay;

  GRADSTEP_HD void operator()(T& w, T g, T& accum) const {
    g += decay * w;
    accum += g * g;
    w -= rate * divideOrZero(g, std::sqrt(accum) + epsilon);
  }
};

}  // namespace detail

template <>
struct Definition<TorchAdagrad> : DefinitionBase {
  static constexpr std::string_view kName = "torch_adagrad";
  static constexpr Setting<TorchAdagrad> kSettings[]{
      {"learningRate", &TorchAdagrad::learningRate, kNonNegative, Role::kRate},
      {"learningRateDecay", &TorchAdagrad::learningRateDecay, kNonNegative},
      {"weightDecay", &TorchAdagrad::weightDecay, kNonNegative, Role::kDecay},
      {"initialAccumulatorValue", &TorchAdagrad::initialAccumulatorValue, kNonNegative},
      {"epsilon", &TorchAdagrad::epsilon, kNonNegative},
      {"maximize", &TorchAdagrad::maximize, kFinite, Role::kMaximize}};
  static constexpr State kStates[]{{.name = "accum",
                                    .nonNegative = true,
                                    .startFrom = "initialAccumulatorValue",
                                    .fine = true,
                                    .torchName = "sum"}};
  static constexpr SparseRows kSparse = SparseRows::kLazy;

  template <class T>
  GRADSTEP_HD static detail::TorchAdagradRule<T> rule(const TorchAdagrad& s, const StepContext& c) {
    return {T(s.epsilon), T(c.rate / (1 + static_cast<double>(c.step - 1) * s.learningRateDecay)),
            T(c.decay)};
  }
};

}  // namespace gradstep
