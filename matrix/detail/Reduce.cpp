#include "gradstep/matrix/detail/Reduce.h"

#include "gradstep/utils/detail/Memory.h"

namespace gradstep::detail {

Axis checkFold(std::string_view function, Slices slices, const View& out,
               std::span<const Argument> operands) {
  checkElementwise(function, operands, Aliases::kAccept);
  const View& x = *operands.front().view;
  if (slices == Slices::kWhole) return Axis::ofAll(x);
  const bool ofRows = slices == Slices::kRows;
  const Argument result{kThis, &out, true};
  checkShape(function, result, ofRows ? x.height : 1, ofRows ? 1 : x.width);
  for (const Argument& operand : operands) checkAccess(function, {result, operand});
  return ofRows ? Axis::ofRows(x) : Axis::ofColumns(x);
}

void fetchNumber(Device device, const View& result, FunctionRef<void(const View&)> compute) {
  if (!device.isGpu()) return compute(result);
  const Memory& memory = memoryOf(device);
  if (memory.capturing(device)) {
    fail("CUDA", {"cannot return a number to the host while the stream is being captured into a "
                  "graph"});
  }
  // A fold keeps its partial totals at the start of the scratch memory, so this goes at the end.
  void* const number = static_cast<std::byte*>(memory.scratch(device)) + Memory::kScratchBytes - 8;
  compute(rowView(number, 1, result.type, device));
  memory.copyAndWait(device, {result.data, number, result.bytes()});
}

double reduceWhole(Fold fold, const AnyMatrix& matrix) {
  const View& x = viewOf(matrix);
  double result = 0;
  fetchNumber(x.device, rowView(&result, 1, ElementType::kDouble), [&](const View& out) {
    backendOf(x.device).reduce({fold}, Axis::ofAll(x), x, {}, out);
  });
  return result;
}

void reduceSlices(std::string_view function, Fold fold, Slices slices, const AnyMatrix& out,
                  const AnyMatrix& b) {
  const Axis axis = checkFold(function, slices, viewOf(out), std::array{reads("b", b)});
  if (axis.slices() > 0) backendOf(b.device()).reduce({fold}, axis, viewOf(b), {}, viewOf(out));
}

double total(Total kind, const AnyMatrix& matrix) {
  const View& view = viewOf(matrix);
  return view.size() == 0 ? 0 : backendOf(view.device).total(kind, view, view);
}

double dotProduct(const AnyMatrix& a, const AnyMatrix& b) {
  checkElementwise("dot", std::array{reads(kThis, a), reads("other", b)}, Aliases::kAccept);
  return a.getElementCnt() == 0 ? 0
                                : backendOf(a.device()).total(Total::kDot, viewOf(a), viewOf(b));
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
  reduce(p > 0 ? Fold::kLargestMagnitude : Fold::kSmallestMagnitude);
  if (!isFinite(p)) return;
  if (p == 2) return reduce(Fold::kSquares);
  reduce(std::fabs(p) < reducers::kSmallestOrdinaryPower ? Fold::kSmallPowers : Fold::kPowers);
}

}  // namespace gradstep::detail
