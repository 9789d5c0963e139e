#include "gradstep/matrix/cpu/Blas.h"

#include <array>

#include "gradstep/matrix/cpu/Avx2.h"
#include "gradstep/matrix/cpu/Elementwise.h"
#include "gradstep/matrix/cpu/Fold.h"
#include "gradstep/matrix/cpu/OpenBlas.h"
#include "gradstep/matrix/cpu/Staging.h"

namespace gradstep::detail::cpu {
namespace {

// BLAS sums in the elements' own type, so it gets short blocks, whose sums are added in double.
// It runs blocks this short on the calling thread, and their lengths fit its 32-bit integers.
template <class T>
constexpr size_t kBlock = std::is_same_v<T, float> ? 256 : 1024;

double dot(const float* a, const float* b, size_t n) {
  return openBlas().sdot(static_cast<int>(n), a, 1, b, 1);
}
double dot(const double* a, const double* b, size_t n) {
  return openBlas().ddot(static_cast<int>(n), a, 1, b, 1);
}
double absSum(const float* a, size_t n) { return openBlas().sasum(static_cast<int>(n), a, 1); }
double absSum(const double* a, size_t n) { return openBlas().dasum(static_cast<int>(n), a, 1); }

template <class T>
constexpr auto kOnes = [] {
  std::array<T, kBlock<T>> ones{};
  ones.fill(1);
  return ones;
}();

template <class T>
void addSquares(SumSquares& total, const T* x, size_t n) {
  const double sum = dot(x, x, n);
  if (isSound<T>(sum, n)) {
    total.middle += sum;
  } else if constexpr (std::is_same_v<T, float>) {
    total.middle += foldRun(reducers::Squares<float>{}, x, n);
  } else {
    for (size_t i = 0; i < n; ++i) total.add(x[i]);
  }
}

/// BLAS has no bfloat16, and widening a block for it takes three times as long as reading it.
/// Returns whether the block was added.
bool addBfloat16Squares([[maybe_unused]] SumSquares& total, [[maybe_unused]] const View& view,
                        [[maybe_unused]] Range block) {
#ifdef __x86_64__
  if (view.type != ElementType::kBfloat16 || block.size() != kBlock<float> ||
      activeIsa() == Isa::kBaseline)
    return false;
  // Rows with gaps are packed, so that the layout cannot change the bits.
  uint16_t packed[kBlock<float>];
  const void* x = view.contiguous() ? view.addressOf(block.begin) : packed;
  if (!view.contiguous()) {
    forEachRow(view, block, [&](const void* from, size_t count, size_t done) {
      std::memcpy(packed + done, from, count * sizeof(bfloat16));
    });
  }
  const double sum = avx2::squaresOf(static_cast<const bfloat16*>(x), kBlock<float>);
  if (!isSound<float>(sum, kBlock<float>)) return false;
  total.middle += sum;
  return true;
#else
  return false;
#endif
}

template <class T>
double blockTotal(Total kind, const T* a, const T* b, size_t n) {
  if (kind == Total::kAbsSum) {
    const double sum = absSum(a, n);
    return isFinite(sum) ? sum : foldRun(reducers::AbsSum<T>{}, a, n);
  }
  double sum = dot(a, b, n);
  if (std::is_same_v<T, float> && !isSound<T>(sum, n)) {
    sum = 0;
    for (size_t i = 0; i < n; ++i) sum += double{a[i]} * double{b[i]};
  }
  return sum;
}

template <class T>
double rangeTotal(Total kind, const View& a, const View& b, Range range) {
  std::array<T, kBlock<T>> bufferA;
  std::array<T, kBlock<T>> bufferB;
  double total = 0;
  forEachTile(range, kBlock<T>, [&](Range block) {
    const T* other = kind == Total::kDot ? stage(b, block, bufferB.data()) : kOnes<T>.data();
    total += blockTotal(kind, stage(a, block, bufferA.data()), other, block.size());
  });
  return total;
}

/// Calls add(measure(piece)) in order, on pieces that depend on the size alone, so that the thread
/// count cannot change the bits.
template <class Measure, class Add>
void inPieces(const View& view, const Measure& measure, const Add& add) {
  constexpr size_t kMostPieces = 512;
  constexpr size_t kGrain = 8192;
  const size_t pieceSize = ceilDiv(ceilDiv(view.size(), kGrain), kMostPieces) * kGrain;
  const size_t pieces = ceilDiv(view.size(), pieceSize);
  std::array<decltype(measure(Range{})), kMostPieces> parts;
  parallelFor(pieces, view.bytes(), [&](size_t i) {
    parts[i] = measure(Range{i * pieceSize, atMost((i + 1) * pieceSize, view.size())});
  });
  for (size_t i = 0; i < pieces; ++i) add(parts[i]);
}

}  // namespace

SumSquares sumSquares(const View& view, Range range) {
  return visitArithmetic(view.type, [&]<class T>(T) {
    std::array<T, kBlock<T>> buffer;
    SumSquares total{};
    forEachTile(range, kBlock<T>, [&](Range block) {
      if (addBfloat16Squares(total, view, block)) return;
      addSquares(total, stage(view, block, buffer.data(), kStreamingLead), block.size());
    });
    return total;
  });
}

double blasTotal(Total kind, const View& a, const View& b) {
  const FloatMode mode(Subnormals::kKeep);
  if (kind == Total::kNorm2) {
    SumSquares squares{};
    inPieces(
        a, [&](Range piece) { return sumSquares(a, piece); },
        [&](const SumSquares& part) { squares.add(part); });
    return squares.norm();
  }
  double total = 0;
  const auto measure = a.type == ElementType::kDouble ? rangeTotal<double> : rangeTotal<float>;
  inPieces(
      a, [&](Range piece) { return measure(kind, a, b, piece); },
      [&](double part) { total += part; });
  return total;
}

}  // namespace gradstep::detail::cpu
