#include "gradstep/matrix/PNorm.h"

#include <algorithm>
#include <optional>

#include "gradstep/matrix/detail/Reduce.h"
#include "gradstep/utils/detail/Domain.h"

namespace gradstep::detail {
namespace {

/// Empty if the product overflows.
std::optional<size_t> productOf(std::span<const size_t> dims) {
  if (std::find(dims.begin(), dims.end(), 0) != dims.end()) return 0;
  size_t product = 1;
  for (const size_t dim : dims) {
    if (__builtin_mul_overflow(product, dim, &product)) return std::nullopt;
  }
  return product;
}

/// The checked options, applied to x.
struct Layout {
  Axis axis{};
  Shape result;

  Layout(std::string_view function, const AnyMatrix& x, const PNormOptions& options) {
    if (isNan(options.porder)) fail(function, {"porder must be a number, but is nan"});
    checkScalar(function, "epsilon", options.epsilon, kNonNegative);
    const Shape dims = options.dims.empty() ? Shape{x.getHeight(), x.getWidth()} : options.dims;
    if (!holds(dims, x.getElementCnt())) {
      fail(function, {"dims ", textOf(dims), " do not hold the elements of x, which is ",
                      shapeOf(viewOf(x))});
    }
    const ptrdiff_t rank = std::ssize(dims);
    if (options.axis < -rank || options.axis >= rank) {
      fail(function, {"axis ", options.axis, " is out of range for dims ", textOf(dims)});
    }
    const ptrdiff_t index = options.axis < 0 ? options.axis + rank : options.axis;
    const auto along = dims.begin() + index;
    if (*along == 0 && options.porder < 0) {
      fail(function, {"porder ", options.porder, " is undefined on axis ", options.axis,
                      ", whose length is 0"});
    }

    result = dims;
    result[static_cast<size_t>(index)] = 1;
    if (!productOf(result)) fail(function, {"the result's size overflows for dims ", textOf(dims)});
    if (!options.keepdim) result.erase(result.begin() + index);
    axis = {productOf({dims.begin(), along}).value_or(0), *along,
            productOf({along + 1, dims.end()}).value_or(0)};
  }

  void checkResult(std::string_view function, std::string_view name, const AnyMatrix& m) const {
    if (m.getElementCnt() != axis.slices()) {
      fail(function, {name, " is ", shapeOf(viewOf(m)), ", but the result's shape ", textOf(result),
                      " has ", axis.slices(), " elements"});
    }
  }
};

}  // namespace

std::string textOf(const Shape& shape) {
  std::string text;
  for (const size_t dim : shape) text += concat({text.empty() ? "" : ", ", dim});
  return concat({"[", text, "]"});
}

bool holds(const Shape& shape, size_t count) { return productOf(shape) == count; }

Shape pNormShapeOf(const AnyMatrix& x, const PNormOptions& options) {
  return Layout("pNormShape", x, options).result;
}

void runPNorm(const AnyMatrix& out, const AnyMatrix& x, const PNormOptions& options) {
  constexpr std::string_view kName = "pNorm";
  const Layout layout(kName, x, options);
  layout.checkResult(kName, "out", out);
  checkAccess(kName, {writes("out", out), reads("x", x)});
  if (out.getElementCnt() > 0) reduceNorm(options.porder, layout.axis, viewOf(x), viewOf(out));
}

void runPNormGrad(const AnyMatrix& dx, const AnyMatrix& x, const AnyMatrix& out,
                  const AnyMatrix& dout, const PNormOptions& options) {
  constexpr std::string_view kName = "pNormGrad";
  const Layout layout(kName, x, options);
  checkSameShape(kName, std::array{reads("x", x), writes("dx", dx)});
  layout.checkResult(kName, "out", out);
  layout.checkResult(kName, "dout", dout);
  checkAccess(kName, {writes("dx", dx), reads("x", x), reads("out", out), reads("dout", dout)});
  if (x.getElementCnt() == 0) return;

  const MatrixBackend& backend = backendOf(x.device());
  AnyMatrix ties;
  if (!isFinite(options.porder)) {
    ties =
        allocateMatrix(kName, 1, layout.axis.slices(), arithmeticType(viewOf(x).type), x.device());
    backend.reduce({Fold::kTies}, layout.axis, viewOf(x), viewOf(out), viewOf(ties));
  }
  backend.pNormGrad({viewOf(dx), viewOf(x), viewOf(out), viewOf(dout), viewOf(ties), layout.axis,
                     options.porder, options.epsilon});
}

}  // namespace gradstep::detail
