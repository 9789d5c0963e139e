#pragma once

#include <string_view>

namespace gradstep::detail {

/// Refuses text that JSON, and so a checkpoint, cannot hold.
void checkUtf8(std::string_view function, std::string_view text, std::string_view what = "name");

}  // namespace gradstep::detail
