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

/// stageOperand() for a column.
template <class Word>
void repeatColumn(const View& column, size_t width, Range range, Word* buffer) {
  vectorised([=]() __attribute__((always_inline)) {
    constexpr size_t kBlock = kStagingSlack / sizeof(Word);
    const Word* from = static_cast<const Word*>(column.data) + range.begin / width * column.stride;
    size_t rowEnd = width - range.begin % width;
    for (size_t i = 0; i < range.size(); i = rowEnd, rowEnd += width, from += column.stride) {
      const Word value = *from;
      for (const size_t end = atMost(rowEnd, range.size()); i < end; i += kBlock) {
#pragma omp simd
        for (size_t k = 0; k < kBlock; ++k) buffer[i + k] = value;
      }
    }
  });
}

/// stageOperand() for a row. Each copy doubles the rows that the buffer holds.
void repeatRow(const View& row, Range range, std::byte* buffer) {
  const size_t unit = sizeOf(row.type);
  const size_t bytes = range.size() * unit;
  const size_t skipped = range.begin % row.width * unit;
  const size_t head = row.bytes() - skipped;
  const auto* const from = static_cast<const std::byte*>(row.data);
  std::memcpy(buffer, from + skipped, head);
  std::memcpy(buffer + head, from, atMost(skipped, bytes - head));
  for (size_t done = row.bytes(); done < bytes; done *= 2)
    std::memcpy(buffer + done, buffer, atMost(done, bytes - done));
}

}  // namespace

const void* stageOperand(const View& operand, size_t width, Range range, ElementType type,
                         void* buffer) {
  if (operand.type != type) {
    gather(operand, range, static_cast<float*>(buffer));
  } else if (operand.width != width) {
    visitWord(type, [&]<class Word>(Word) {
      repeatColumn(operand, width, range, static_cast<Word*>(buffer));
    });
  } else if (operand.height > 1 && operand.contiguous()) {
    return operand.addressOf(range.begin);
  } else if (const size_t col = range.begin % width; col + range.size() <= width) {
    return operand.addressOf(operand.height > 1 ? range.begin : col);
  } else if (operand.height == 1) {
    repeatRow(operand, range, static_cast<std::byte*>(buffer));
  } else {
    forEachRow(operand, range, [&](const void* from, size_t count, size_t done) {
      std::memcpy(static_cast<std::byte*>(buffer) + done * sizeOf(type), from,
                  count * sizeOf(type));
    });
  }
  return buffer;
}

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
