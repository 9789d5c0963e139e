#include "gradstep/matrix/Orthogonalize.h"

#include <algorithm>

#include "gradstep/matrix/detail/NewtonSchulz.h"

namespace gradstep {

using namespace detail;

namespace {

template <class T>
void checkOptions(std::string_view function, const OrthogonalizeOptions& options) {
  const auto check = [function](const Coefficients& each) {
    checkScalar<T>(function, "a", each.a, kFinite);
    checkScalar<T>(function, "b", each.b, kFinite);
    checkScalar<T>(function, "c", each.c, kFinite);
  };
  checkScalar(function, "iterations", options.iterations, kIterations);
  check({options.a, options.b, options.c});
  for (const Coefficients& each : options.coefficients) check(each);
  checkScalar<T>(function, "epsilon", options.epsilon, kNonNegative);
  if (!options.conflict().empty()) fail(function, {options.conflict()});
}

}  // namespace

std::string_view OrthogonalizeOptions::conflict() const {
  constexpr OrthogonalizeOptions kUsual;
  const size_t listed = listedCoefficients(*this).size();
  const bool hasOwn = a != kUsual.a || b != kUsual.b || c != kUsual.c;
  if ((hasOwn ? 1 : 0) + (polarExpress ? 1 : 0) + (listed > 0 ? 1 : 0) > 1)
    return "give only one of polarExpress, a list of coefficients, and your own a, b and c";
  if (std::cmp_greater(listed, iterations))
    return "the list of coefficients is longer than the number of iterations";
  const auto isZero = [](const Coefficients& each) { return each == Coefficients{}; };
  if (!std::all_of(coefficients + listed, std::end(coefficients), isZero))
    return "the list of coefficients goes on after three zeros, which end it";
  return {};
}

template <Real T>
void orthogonalize(BaseMatrixT<T> out, const BaseMatrixT<T>& x, const OrthogonalizeOptions& options,
                   std::type_identity_t<BaseMatrixT<T>>* workspace) {
  constexpr std::string_view kName = "orthogonalize";
  checkOptions<T>(kName, options);
  const std::array arguments{writes("out", out), reads("x", x)};
  checkElementwise(kName, arguments, Aliases::kAccept);
  if (x.getElementCnt() == 0) return;
  checkFitsBlas(kName, arguments[0]);
  const AnyMatrix scratch =
      takeWorkspace(kName, workspace, orthogonalizeScratch(x.getHeight(), x.getWidth()), arguments);
  newtonSchulz(viewOf(out), viewOf(x), 1, viewOf(scratch), options, 1);
}

template <Real T>
void orthogonalizeEach(BaseMatrixT<T> stack, size_t count, BaseMatrixT<T> scratch,
                       const OrthogonalizeOptions& options, double scale) {
  constexpr std::string_view kName = "orthogonalizeEach";
  checkOptions<T>(kName, options);
  checkScalar<T>(kName, "scale", scale, kFinite);
  checkAccess(kName, {writes("stack", stack), writes("scratch", scratch)});
  if (stack.getElementCnt() == 0) return;
  if (count == 0 || stack.getHeight() % count != 0 || !stack.isContiguous())
    fail(kName,
         {"stack is ", shapeOf(viewOf(stack)), ", which is not ", count, " matrices without gaps"});
  const size_t height = stack.getHeight() / count;
  checkFitsBlas(kName, writes("stack", stack.subRowMatrix(0, height)));
  const size_t needed = count * orthogonalizeScratch(height, stack.getWidth());
  if (scratch.getElementCnt() < needed || !scratch.isContiguous() ||
      addressesOf(viewOf(scratch)).begin % sizeof(double) != 0)
    fail(kName, {"scratch needs ", needed, " elements without gaps, at a multiple of 8 bytes"});
  newtonSchulz(viewOf(stack), viewOf(stack), count, viewOf(scratch), options, scale);
}

template decltype(orthogonalizeEach<float>) orthogonalizeEach<float>;
template decltype(orthogonalizeEach<double>) orthogonalizeEach<double>;
template decltype(orthogonalize<float>) orthogonalize<float>;
template decltype(orthogonalize<double>) orthogonalize<double>;

}  // namespace gradstep
