// Kernels fetch packs in several ways, by type, alignment and stride. All must meet the same
// numbers.

#include "support/Support.h"

namespace gradstep::test {
namespace {

using EveryPlace = testing::Types<On<float, false>, On<float, true>, On<double, true>,
                                  On<bfloat16, true>, On<float16, true>>;
DEVICE_SUITE(Layouts, EveryPlace);

/// Calls body(height, width, layout, eighths between -2 and 2).
template <class Body>
void forEachLayout(const Body& body) {
  for (const auto& [height, width] :
       {std::pair<size_t, size_t>{3, 2}, {41, 12}, {9, 1028}, {67, 131}, {130, 132}}) {
    Values numbers = randomValues(height * width, width);
    for (double& x : numbers) x = std::round(8 * x) / 8;
    for (const Layout layout : {Layout{}, Layout{1, 0}, Layout{8, 4}, Layout{4, 3}})
      body(height, width, layout, numbers);
  }
}

TYPED_TEST(Layouts, ConvertToEveryTypeAndMultiplyExactly) {
  forEachLayout([](size_t height, size_t width, Layout layout, const Values& numbers) {
    const auto from = TypeParam::matrix(height, width, numbers, layout);
    for (int type = 0; type < 4; ++type) {
      const AnyMatrix to = Place{static_cast<ElementType>(type), TypeParam::kPlace.gpu}.matrix(
          height, width, Values(numbers.size()), layout);
      visitMatrix(to, [&](auto typed) { typed.copyFrom(from); });
      EXPECT_TRUE(equals(to, numbers)) << width;
      EXPECT_TRUE(fenceStands(to, layout));
    }
    double squares = 0;
    for (const double x : numbers) squares += x * x;
    EXPECT_EQ(from.dot(TypeParam::matrix(height, width, numbers, {0, 4})), squares) << width;
  });
}

TYPED_TEST(Layouts, GiveTheSameNormsAndTheirGradients) {
  const double rounding = detail::is16Bit(TypeParam::kPlace.type) ? 0x1p-7 : TypeParam::tolerance();
  forEachLayout([&](size_t height, size_t width, Layout layout, const Values& numbers) {
    for (const int axis : {0, 1}) {
      const auto sliceOf = [&](size_t i) { return axis == 0 ? i % width : i / width; };
      Values norms(axis == 0 ? width : height), dy(norms.size()), dx;
      for (size_t i = 0; i < numbers.size(); ++i) norms[sliceOf(i)] += numbers[i] * numbers[i];
      for (size_t s = 0; s < norms.size(); ++s)
        norms[s] = std::sqrt(norms[s]), dy[s] = static_cast<double>(s % 7);
      for (size_t i = 0; i < numbers.size(); ++i)
        dx.push_back(dy[sliceOf(i)] * numbers[i] / norms[sliceOf(i)]);

      const auto x = TypeParam::matrix(height, width, numbers, layout);
      const auto y = TypeParam::matrix(1, norms.size(), Values(norms.size()), layout);
      const auto gradient = TypeParam::matrix(height, width, Values(numbers.size()), layout);
      pNorm(y, x, {.axis = axis});
      pNormGrad(gradient, x, y, TypeParam::row(dy), {.axis = axis});
      EXPECT_TRUE(near(y, norms, rounding)) << width;
      EXPECT_TRUE(near(gradient, dx, rounding)) << width;
      EXPECT_TRUE(fenceStands(gradient, layout));
    }
  });
}

}  // namespace
}  // namespace gradstep::test
