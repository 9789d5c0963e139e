#include "gradstep/optimizers/algorithm/BuiltIn.h"

#include "gradstep/optimizers/algorithm/Declare.h"

namespace gradstep::detail {
namespace {

template <class... Settings>
auto declareAll(SettingsList<Settings...> /*list*/) {
  size_t index = 0;
  return std::array{declare<Settings>(builtInKernels(index++))...};
}

}  // namespace

const Declaration& builtInDeclaration(size_t index) {
  static const auto all = declareAll(BuiltIns{});
  return all[index];
}

}  // namespace gradstep::detail
