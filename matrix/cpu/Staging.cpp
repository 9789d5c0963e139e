#include "gradstep/matrix/cpu/Staging.h"

#include "gradstep/matrix/cpu/Avx2.h"
#include "gradstep/matrix/cpu/Elementwise.h"

namespace gradstep::detail::cpu {
namespace {

#ifdef __x86_64__
/// Returns how many it did.
template <class To, class From>
[[GRADSTEP_AVX2]] size_t convertByAvx2(To* to, const From* from, size_t count, size_t lead) {
  size_t i = 0;
  for (; i + 32 <= count; i += 32) {
    is16Bit(kTypeOf<To>) ? prefetchElements<32>(to + i, lead)
                         : prefetchElements<32>(from + i, lead);
    avx2::convert(to + i, from + i);
    avx2::convert(to + i + 16, from + i + 16);
  }
  return i;
}
#endif

template <class To, class From>
struct Convert {
  void operator()(To& to, From from) const { to = roundTo<To>(from); }
};

template <class To, class From>
void convertRun(To* to, const From* from, size_t count, size_t lead) {
  size_t done = 0;
#ifdef __x86_64__
  if constexpr (requires { avx2::convert(to, from); }) {
    if (activeIsa() != Isa::kBaseline) done = convertByAvx2(to, from, count, lead);
  }
#endif
  if (done < count) streamRun(Convert<To, From>{}, count - done, lead, to + done, from + done);
}

}  // namespace

template <Real T>
void gather(const View& view, Range range, T* to, size_t lead) {
  visitFloating(view.type, [&]<class Stored>(Stored) {
    forEachRow(view, range, [to, lead](const void* from, size_t count, size_t done) {
      convertRun(to + done, static_cast<const Stored*>(from), count, lead);
    });
  });
}

template <Real T>
void scatter(const View& view, Range range, const T* from, size_t lead) {
  visitFloating(view.type, [&]<class Stored>(Stored) {
    forEachRow(view, range, [from, lead](void* to, size_t count, size_t done) {
      convertRun(static_cast<Stored*>(to), from + done, count, lead);
    });
  });
}

template void gather(const View&, Range, float*, size_t);
template void gather(const View&, Range, double*, size_t);
template void scatter(const View&, Range, const float*, size_t);
template void scatter(const View&, Range, const double*, size_t);

}  // namespace gradstep::detail::cpu
