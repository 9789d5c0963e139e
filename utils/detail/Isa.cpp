#include "gradstep/utils/detail/Isa.h"

#include "gradstep/utils/Error.h"

namespace gradstep::detail {

std::atomic<Isa> isaInUse = bestIsa();

const char* nameOf(Isa isa) {
  if (isa == Isa::kAvx512) return "avx512";
  return isa == Isa::kAvx2 ? "avx2" : "baseline";
}

Isa bestIsa() {
#ifdef __x86_64__
  __builtin_cpu_init();
  // F16C is older than AVX2, and every CPU with AVX2 has it.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::kBaseline;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  return avx512 ? Isa::kAvx512 : Isa::kAvx2;
#else
  return Isa::kBaseline;
#endif
}

void forceIsa(Isa isa) {
  if (isa > bestIsa()) fail("forceIsa", {"this CPU lacks ", nameOf(isa)});
  isaInUse = isa;
}

}  // namespace gradstep::detail
