#pragma once

#include "gradstep/optimizers/Definition.h"

namespace gradstep::detail {

/// A rule that returns a number, with one more operand to receive it.
template <class Rule, class = OperandsOf<Rule>>
struct WithOutput;

template <class Rule, class T, class... Others>
struct WithOutput<Rule, Operands<T, Others...>> {
  Rule rule;

  GRADSTEP_HD void operator()(T& w, ParameterFor<Others>... others, T& output) const {
    output = rule(w, others...);
  }
};

}  // namespace gradstep::detail
