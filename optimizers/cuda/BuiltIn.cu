#include "gradstep/optimizers/algorithm/BuiltIn.h"

#include "gradstep/optimizers/cuda/Stages.cuh"

namespace gradstep::detail {
namespace {

template <class... Settings>
auto stagesOfAll(SettingsList<Settings...> /*list*/) {
  return std::array{cuda::stagesOf<Settings>()...};
}

}  // namespace

const cuda::Stages* builtInKernels(size_t index) { return stagesOfAll(Compiled{})[index]; }

}  // namespace gradstep::detail
