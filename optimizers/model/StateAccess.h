#pragma once

#include "gradstep/optimizers/model/Parameter.h"

// A user's view of a parameter's state. These wait for a GPU where they copy.
namespace gradstep::detail {

/// The matrix itself, which must be of that type.
AnyMatrix stateOfType(std::string_view function, const Parameter& parameter, std::string_view name,
                      ElementType type);
Shape shapeOfState(std::string_view function, const Parameter& parameter, std::string_view name);
AnyMatrix readState(std::string_view function, const Parameter& parameter, std::string_view name,
                    ElementType type);
void writeState(std::string_view function, const Parameter& parameter, std::string_view name,
                const AnyMatrix& numbers);

}  // namespace gradstep::detail
