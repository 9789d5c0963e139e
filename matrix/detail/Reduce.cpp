#include "gradstep/matrix/detail/Reduce.h"

namespace gradstep::detail {
namespace {

void sumAlong(std::string_view function, const Axis& axis, const AnyMatrix& sums,
              const AnyMatrix& b) {
  checkAccess(function, {writes(kThis, sums), reads("b", b)});
  if (axis.slices() > 0)
    backendOf(b.device()).reduce({Fold::kSum}, axis, viewOf(b), {}, viewOf(sums));
}

}  // namespace

double total(Total kind, const AnyMatrix& matrix) {
  const View& view = viewOf(matrix);
  return view.size() == 0 ? 0 : backendOf(view.device).total(kind, view, view);
}

double dotProduct(const AnyMatrix& a, const AnyMatrix& b) {
  checkElementwise("dot", std::array{reads(kThis, a), reads("other", b)}, Aliases::kAccept);
  return a.getElementCnt() == 0 ? 0
                                : backendOf(a.device()).total(Total::kDot, viewOf(a), viewOf(b));
}

void sumRows(const AnyMatrix& sums, const AnyMatrix& b) {
  checkShape("rowSums", writes(kThis, sums), b.getHeight(), 1);
  sumAlong("rowSums", {b.getHeight(), b.getWidth(), 1}, sums, b);
}

void sumColumns(const AnyMatrix& sums, const AnyMatrix& b) {
  checkShape("colSums", writes(kThis, sums), 1, b.getWidth());
  sumAlong("colSums", {1, b.getHeight(), b.getWidth()}, sums, b);
}

void checkProduct(const AnyMatrix& c, const AnyMatrix& a, const AnyMatrix& b,
                  const MulOptions& options) {
  const auto extent = [](const AnyMatrix& m, bool transposed) {
    return transposed ? Extent{m.getWidth(), m.getHeight()} : Extent{m.getHeight(), m.getWidth()};
  };
  const Extent left = extent(a, options.transposeA);
  const Extent right = extent(b, options.transposeB);
  if (left.width != right.height) {
    fail("mul", {"cannot multiply a (", left.height, " x ", left.width, ") by b (", right.height,
                 " x ", right.width, "), transposes applied"});
  }
  const std::array arguments{writes(kThis, c), reads("a", a), reads("b", b)};
  checkShape("mul", arguments[0], left.height, right.width);
  checkAccess("mul", arguments);
  for (const Argument& argument : arguments) checkFitsBlas("mul", argument);
}

void reduceNorm(double p, const Axis& axis, const View& x, const View& out) {
  const auto reduce = [&](Fold fold) { backendOf(x.device).reduce({fold, p}, axis, x, out, out); };
  if (p == 0) return reduce(Fold::kNonZeros);
  if (p == 1) return reduce(Fold::kAbsSum);
  if (x.type != ElementType::kDouble) {
    if (p == 2) return reduce(Fold::kSquares);
    if (p == 3 || p == 4) return reduce(Fold::kLowPowers);
    if (p == 0.5 || p == 1.5 || p == 2.5 || p == 3.5) return reduce(Fold::kHalfPowers);
  }

  // The extreme magnitude is the norm for infinite p, and for other p the scale of a second pass.
  reduce(p > 0 ? Fold::kLargest : Fold::kSmallest);
  if (!isFinite(p)) return;
  if (p == 2) return reduce(Fold::kSquares);
  reduce(std::fabs(p) < reducers::kSmallestOrdinaryPower ? Fold::kSmallPowers : Fold::kPowers);
}

}  // namespace gradstep::detail
