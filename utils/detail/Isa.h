#pragma once

#include <atomic>

namespace gradstep::detail {

/// The instruction sets that every CPU loop is compiled for, narrowest first.
enum class Isa { kBaseline, kAvx2, kAvx512 };

const char* nameOf(Isa isa);
/// The widest set that this CPU runs.
Isa bestIsa();
/// Zero, the baseline, until initialised: a call from another static initialiser is still safe.
extern std::atomic<Isa> isaInUse;
/// The set in use: the best one, unless a test has forced another.
inline Isa activeIsa() { return isaInUse.load(std::memory_order_relaxed); }
void forceIsa(Isa isa);

// Only these functions are compiled for the wider sets, and each has a name of its own. With -m
// flags the linker could pick a wide copy of a shared template, and crash an older CPU.
#ifdef __x86_64__
#define GRADSTEP_AVX2 gnu::target("avx2,fma,f16c")

template <class Body>
[[gnu::target("avx512f,avx512vl,avx512bw,avx512dq,avx2,fma,f16c"), gnu::flatten]] auto onAvx512(
    const Body& body) {
  return body();
}

template <class Body>
[[GRADSTEP_AVX2, gnu::flatten]] auto onAvx2(const Body& body) {
  return body();
}
#endif

template <class Body>
[[gnu::noinline, gnu::flatten]] auto onBaseline(const Body& body) {
  return body();
}

/// Starts loading a cache line, as far as L2. Taking it on to L1 would hold one of the few slots
/// that ordinary loads need, and gains nothing.
inline void prefetchLine(const void* address) {
  __builtin_prefetch(address, 0, 2);
  asm volatile("");  // GCC drops calls to a function that does nothing but prefetch
}

/// Runs `body` as compiled for the active instruction set.
template <class Body>
auto vectorised(const Body& body) {
#ifdef __x86_64__
  const Isa isa = activeIsa();
  if (isa == Isa::kAvx512) return onAvx512(body);
  if (isa == Isa::kAvx2) return onAvx2(body);
#endif
  return onBaseline(body);
}

}  // namespace gradstep::detail
