#include "gradstep/matrix/detail/Backend.h"

#include <algorithm>

#include "gradstep/matrix/cpu/Blas.h"
#include "gradstep/matrix/cpu/Fold.h"
#include "gradstep/matrix/cpu/Products.h"
#include "gradstep/matrix/cpu/Staging.h"
#include "gradstep/matrix/cpu/Transpose.h"
#include "gradstep/matrix/cpu/VectorMath.h"

namespace gradstep::detail {
namespace cpu {
namespace {

constexpr size_t kTile = 1024;

template <class Body>
void parallelTiles(const View& view, const Body& body) {
  parallelFor(ceilDiv(view.size(), kTile), 2 * view.bytes(), [&](size_t i) {
    body(Range{i * kTile, atMost((i + 1) * kTile, view.size())});
  });
}

/// Gives each element of `tile` the number that perSlice() has for its slice.
template <class T, class PerSlice>
void spread(const Axis& axis, Range tile, T* to, const PerSlice& perSlice) {
  const size_t group = axis.length * axis.inner;
  size_t outer = tile.begin / group;
  for (size_t i = tile.begin; i < tile.end; ++outer) {
    const size_t count = atMost((outer + 1) * group, tile.end) - i;
    const size_t period = atMost(axis.inner, count);
    size_t col = i % axis.inner;
    for (size_t k = 0; k < period; ++k, col = col + 1 < axis.inner ? col + 1 : 0) {
      to[k] = perSlice(outer * axis.inner + col);
    }
    for (size_t done = period; done < count; done *= 2) {
      std::copy_n(to, atMost(done, count - done), to + done);
    }
    to += count;
    i += count;
  }
}

template <class T, class Op>
void gradientOfTile(const PNormGradient& job, const Op& op, Range tile) {
  std::array<T, kTile> x;
  std::array<T, kTile> y;
  std::array<T, kTile> dy;
  spread(job.axis, tile, y.data(), [&](size_t slice) { return job.y.load<T>(slice); });
  spread(job.axis, tile, dy.data(), [&](size_t slice) { return upstreamOf<T>(job, slice); });
  T* const dx = inPlace<T>(job.dx, tile);
  applyRun<Op, T, const T, const T, const T>(op, {}, tile.size(), dx != nullptr ? dx : x.data(),
                                             stage(job.x, tile, x.data()), y.data(), dy.data());
  if (dx == nullptr) scatter(job.dx, tile, x.data());
}

/// The loops of one of the library's reducers, on elements that are T or are widened to it.
template <class Reducer, class T>
class BuiltinLoops final : public LoopsOf<Reducer, T> {
 public:
  BuiltinLoops(const Reducer& reducer, const View& x, const View& out)
      : LoopsOf<Reducer, T>(reducer, {&x, 1}), out_(out) {}

  void finish(const Partials& partials, size_t firstSlice) const override {
    const auto* const totals = static_cast<const typename Reducer::Total*>(partials.totals);
    std::array<double, kMostStaged> results;
    for (size_t i = 0; i < partials.count; ++i)
      results[i] = this->reducer().finish(totals[i], this->scaleAt(partials.scales, i));
    if (partials.count == 1) return out_.store(firstSlice, results[0]);
    scatter(out_, Range{0, partials.count}.shifted(firstSlice), results.data());
  }

 private:
  View out_;
};

class Backend final : public MatrixBackend {
 public:
  void convert(const View& to, const View& from) const override {
    if (to.type == from.type) return copyBytes(to, from);
    visitArithmetic(from.type, [&]<class T>(T) {
      parallelTiles(to, [&](Range tile) {
        std::array<T, kTile> buffer;
        scatter(to, tile, stage(from, tile, buffer.data()));
      });
    });
  }

  double total(Total kind, const View& a, const View& b) const override {
    return blasTotal(kind, a, b);
  }

  void reduce(const Reduction& reduction, const Axis& axis, const View& x, const View& scale,
              const View& out) const override {
    visitArithmetic(x.type, [&]<class T>(T) {
      visitReducer<T>(reduction, [&]<class Reducer>(const Reducer& reducer) {
        fold(BuiltinLoops<Reducer, T>(reducer, x, out), axis, x, Reducer::kScaled ? scale : View{});
      });
    });
  }

  void transpose(const View& to, const View& from) const override { cpu::transpose(to, from); }

  void pNormGrad(const PNormGradient& job) const override {
    visitArithmetic(job.x.type, [&]<class T>(T) {
      visitPNormGradOp<T>(job, [&](const auto& op) {
        parallelTiles(job.x, [&](Range tile) { gradientOfTile<T>(job, op, tile); });
      });
    });
  }

  void prepareProducts(Device /*device*/) const override {}
  size_t productThreads() const override { return cpu::productThreads(); }
  void multiply(const Products& job) const override { cpu::multiply(job); }
  void multiplyLower(const Products& job) const override { cpu::multiplyLower(job); }
  void mirror(const Mirroring& job) const override { cpu::mirror(job); }

 private:
  static void copyBytes(const View& to, const View& from) {
    const size_t unit = sizeOf(to.type);
    const auto addressIn = [unit](const View& view, Position at) {
      return static_cast<std::byte*>(view.data) + (at.row * view.stride + at.col) * unit;
    };
    forEachRun(std::array{to, from}, false, Subnormals::kKeep, [&](Position at, size_t count) {
      std::memcpy(addressIn(to, at), addressIn(from, at), count * unit);
    });
  }
};

}  // namespace
}  // namespace cpu

const MatrixBackend& cpuBackend() {
  static const cpu::Backend backend;
  return backend;
}

}  // namespace gradstep::detail
