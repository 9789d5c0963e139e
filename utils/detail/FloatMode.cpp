#include "gradstep/utils/detail/FloatMode.h"

namespace gradstep::detail {
namespace {

#if defined(__x86_64__)

constexpr uint64_t kDefaultMode = 0x1f80;  // MXCSR: all traps masked, round to nearest
constexpr uint64_t kFlushBits = 0x8040;    // flush-to-zero and denormals-are-zero

uint64_t readMode() { return __builtin_ia32_stmxcsr(); }
void writeMode(uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(mode)); }

#elif defined(__aarch64__)

constexpr uint64_t kDefaultMode = 0;
constexpr uint64_t kFlushBits = uint64_t{1} << 24;  // FPCR.FZ

uint64_t readMode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void writeMode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }

#else
#error "gradstep supports x86-64 and AArch64"
#endif

}  // namespace

FloatMode::FloatMode(Subnormals subnormals) : callers_(readMode()) {
  writeMode(subnormals == Subnormals::kFlush ? kDefaultMode | kFlushBits : kDefaultMode);
}

FloatMode::~FloatMode() { writeMode(callers_); }

}  // namespace gradstep::detail
