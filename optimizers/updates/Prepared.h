#pragma once

#include "gradstep/optimizers/rules/WithOutput.h"

// Some *Apply functions take numbers that no settings struct has, such as the powers of Adam's
// betas. They make the rule themselves, and this makes an algorithm of it.
namespace gradstep {
namespace detail {

/// With kOutput, one more operand receives what the rule returns.
template <template <class> class Rule, bool kOutput = false>
struct Prepared {
  alignas(double) std::byte rule[sizeof(Rule<double>)];
};

}  // namespace detail

template <template <class> class Rule, bool kOutput>
struct Definition<detail::Prepared<Rule, kOutput>> : DefinitionBase {
  using Settings = detail::Prepared<Rule, kOutput>;

  static constexpr std::string_view kName = "prepared";
  static constexpr std::array<Setting<Settings>, 0> kSettings{};
  static constexpr std::array<State, detail::OperandsOf<Rule<float>>::kCount - (kOutput ? 1 : 2)>
      kStates{};

  template <class T>
  GRADSTEP_HD static auto rule(const Settings& s, const StepContext& /*c*/) {
    const Rule<T> made = *reinterpret_cast<const Rule<T>*>(s.rule);
    if constexpr (kOutput) {
      return detail::WithOutput<Rule<T>>{made};
    } else {
      return made;
    }
  }
};

}  // namespace gradstep
