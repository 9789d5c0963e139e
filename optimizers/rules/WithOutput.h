#pragma once

#include "gradstep/optimizers/Definition.h"

namespace gradstep::detail {

/// Wraps a rule that returns a number, and stores that number in an extra last operand.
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
