#include "gradstep/matrix/detail/Apply.h"

namespace gradstep::detail {

std::string_view operandName(size_t index) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz";
  if (index == 0) return kThis;
  return index < kLetters.size() ? kLetters.substr(index, 1) : "a later operand";
}

void refuseOnGpu(std::string_view function, std::string_view what, bool isMarked) {
  fail(function,
       {what, " cannot run on a GPU matrix",
        isMarked
            ? " from a plain C++ file: make this call in a .cu file, so that nvcc builds its kernel"
            : ": make it a functor with a GRADSTEP_HD call operator and `static constexpr bool "
              "kRunsOnGpu = true`, in a .cu file"});
}

}  // namespace gradstep::detail
