#pragma once

#include "gradstep/optimizers/Optimizer.h"
#include "gradstep/optimizers/algorithm/Declaration.h"

// What the bindings share. They learn types and settings' names only as they run.
namespace gradstep::detail {

class UntypedOptimizer final : public Optimizer {
 public:
  using Optimizer::Optimizer;

  using Optimizer::addAny;
  using Optimizer::addAnyBuffer;
  using Optimizer::addAnySparseGrad;
  using Optimizer::catchUpAny;
  using Optimizer::readAnyState;
  using Optimizer::registry;
  using Optimizer::resizeAny;
  using Optimizer::setAnyGrad;
  using Optimizer::setAnySparseGrad;
  using Optimizer::setAnyValue;
  using Optimizer::writeAnyState;
};

inline const Field& fieldNamed(std::string_view function, const Algorithm& algorithm,
                               std::string_view name) {
  if (const Field* field = algorithm.declaration().find(name)) return *field;
  std::vector<std::string_view> names;
  for (const Field& field : algorithm.declaration().fields) names.push_back(field.name);
  fail(function,
       {algorithm.name(), " has no setting ", inQuotes(name), "; it has ", listOf(names)});
}

inline void setByName(std::string_view function, Algorithm& algorithm, std::string_view name,
                      double value) {
  const Field& field = fieldNamed(function, algorithm, name);
  checkField(function, field, value);
  field.set(algorithm.data(), value);
}

}  // namespace gradstep::detail
