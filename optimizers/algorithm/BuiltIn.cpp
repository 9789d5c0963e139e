#include "gradstep/optimizers/algorithm/BuiltIn.h"

#include "gradstep/optimizers/algorithm/Declare.h"
#include "gradstep/optimizers/algorithm/Refusals.h"

namespace gradstep::detail {
namespace {

template <class... Settings>
auto declareAll(SettingsList<Settings...> /*list*/) {
  size_t index = 0;
  return std::array{declare<Settings>(builtInKernels(index++))...};
}

template <class... Settings>
constexpr bool checkAll(SettingsList<Settings...> /*list*/) {
  (checkDefinition<Settings>(), ...);
  return true;
}

static_assert(checkAll(BuiltIns{}));

}  // namespace

const Declaration& builtInDeclaration(size_t index) {
  static const auto all = declareAll(Compiled{});
  return all[index];
}

}  // namespace gradstep::detail
