#pragma once

#include <string_view>

namespace gradstep::detail {

/// Refuses a name that JSON, and so a checkpoint, cannot hold.
void checkUtf8(std::string_view function, std::string_view name);

}  // namespace gradstep::detail
