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

/// The checked options, applied to x. It allocates nothing, since a step may take norms.
struct Layout {
  Axis axis{};

  Layout(std::string_view function, const AnyMatrix& x, const PNormOptions& options)
      : options_(options), ofMatrix_{x.getHeight(), x.getWidth()} {
    if (isNan(options.porder)) fail(function, {"porder must be a number, but is nan"});
    checkScalar(function, "epsilon", options.epsilon, kNonNegative);
    const std::span<const size_t> dims = this->dims();
    const auto text = [dims] { return textOf({dims.begin(), dims.end()}); };
    if (productOf(dims) != x.getElementCnt()) {
      fail(function,
           {"dims ", text(), " do not hold the elements of x, which is ", shapeOf(viewOf(x))});
    }
    const ptrdiff_t rank = std::ssize(dims);
    if (options.axis < -rank || options.axis >= rank) {
      fail(function, {"axis ", options.axis, " is out of range for dims ", text()});
    }
    index_ = options.axis < 0 ? options.axis + rank : options.axis;
    const auto along = dims.begin() + index_;
    if (*along == 0 && options.porder < 0) {
      fail(function, {"porder ", options.porder, " is undefined on axis ", options.axis,
                      ", whose length is 0"});
    }

    const std::optional before = productOf({dims.begin(), along});
    const std::optional after = productOf({along + 1, dims.end()});
    const bool isEmpty = before == 0 || after == 0;
    if (!isEmpty && !(before && after && productOf(std::array{*before, *after})))
      fail(function, {"the result's size overflows for dims ", text()});
    axis = {before.value_or(0), *along, after.value_or(0)};
  }

  Shape result() const {
    Shape shape(dims().begin(), dims().end());
    shape[static_cast<size_t>(index_)] = 1;
    if (!options_.keepdim) shape.erase(shape.begin() + index_);
    return shape;
  }

  void checkResult(std::string_view function, std::string_view name, const AnyMatrix& m) const {
    if (m.getElementCnt() != axis.slices()) {
      fail(function, {name, " is ", shapeOf(viewOf(m)), ", but the result's shape ",
                      textOf(result()), " has ", axis.slices(), " elements"});
    }
  }

 private:
  std::span<const size_t> dims() const {
    return options_.dims.empty() ? std::span<const size_t>(ofMatrix_) : options_.dims;
  }

  const PNormOptions& options_;
  std::array<size_t, 2> ofMatrix_;
  ptrdiff_t index_ = 0;
};

}  // namespace

std::string textOf(const Shape& shape) {
  std::string text;
  for (const size_t dim : shape) text += concat({text.empty() ? "" : ", ", dim});
  return concat({"[", text, "]"});
}

bool holds(const Shape& shape, size_t count) { return productOf(shape) == count; }

Shape pNormShapeOf(const AnyMatrix& x, const PNormOptions& options) {
  return Layout("pNormShape", x, options).result();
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
