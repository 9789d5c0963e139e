#include "support/NewtonSchulz.h"

namespace gradstep::test {
namespace {

DEVICE_SUITE(Orthogonalize, AllPlaces);

constexpr OrthogonalizeOptions kExact{.tensorCores = false};

/// Five iterations magnify a rounding up to 484 times.
template <class P>
double toleranceOf() {
  return 30 * P::tolerance();
}

/// What the iteration does to singular values.
Values iterated(Values spectrum) {
  const double norm = norm2(spectrum);
  for (double& s : spectrum) {
    s /= norm;
    for (int i = 0; i < 5; ++i) s = 3.4445 * s - 4.775 * std::pow(s, 3) + 2.0315 * std::pow(s, 5);
  }
  return spectrum;
}

TYPED_TEST(Orthogonalize, MatchesThePlainIterationInEveryFormAndLayout) {
  typename TypeParam::M workspace;
  for (const auto& [height, width] : std::vector<std::pair<size_t, size_t>>{{1, 1},
                                                                            {1, 70},
                                                                            {70, 1},
                                                                            {33, 33},
                                                                            {20, 30},
                                                                            {30, 20},
                                                                            {17, 70},
                                                                            {70, 17},
                                                                            {140, 300},
                                                                            {300, 140}}) {
    for (const int32_t iterations : {0, 1, 2, 3, 5, 6, 9}) {
      if (height * width > 9999 && iterations != 5) continue;
      SCOPED_TRACE(detail::concat({height, " x ", width, ", ", iterations}));
      const OrthogonalizeOptions options{iterations, 2.5, -2.25, 0.75, 1e-7, false};
      const Values start = randomValues(height * width, height);
      const Values expected = plainNewtonSchulz(start, width, options);
      const auto x = TypeParam::matrix(height, width, start, {1, 3});
      const auto out = TypeParam::matrix(height, width, Values(start.size(), kNaN), {2, 1});
      if (workspace.getElementCnt() > 0) workspace.assign(kNaN);
      orthogonalize(out, x, options, &workspace);
      EXPECT_LT(distance(valuesOf(out), expected), toleranceOf<TypeParam>());
      EXPECT_TRUE(equals(x, start));
      orthogonalize(x, x, options);
      EXPECT_LT(distance(valuesOf(x), expected), toleranceOf<TypeParam>());
      EXPECT_TRUE(fenceStands(x, {1, 3}) && fenceStands(out, {2, 1}));
    }
  }
}

TYPED_TEST(Orthogonalize, MapsTheSingularValuesOfIllConditionedAndRankOneMatrices) {
  Values falling(48);
  for (size_t k = 0; k < falling.size(); ++k) falling[k] = std::pow(0.7, k);
  for (const Values& spectrum : {falling, Values{0, 0, 5}}) {
    for (const auto& [height, width] : {std::pair<size_t, size_t>{48, 50}, {48, 200}, {200, 48}}) {
      const auto x = TypeParam::matrix(height, width, withSpectrum(spectrum, height, width));
      const Values expected = withSpectrum(iterated(spectrum), height, width);
      const auto out = x.clone();
      orthogonalize(out, x, kExact);
      EXPECT_LT(distance(valuesOf(out), expected), 200 * TypeParam::tolerance());
      // In TF32, the directions that have nothing in them gather noise. PyTorch's bfloat16 has 8
      // times as much.
      orthogonalize(out, x);
      EXPECT_LT(distance(valuesOf(out), expected), spectrum.size() > 3 ? 0.05 : 0.25);
    }
  }
}

TYPED_TEST(Orthogonalize, TakesAnyScaleAndZeroAndLetsNanThrough) {
  const double largest = TypeParam::kPlace.type == ElementType::kDouble ? 1e300 : 1.7e38;
  const Values start = randomValues(40, 1);
  for (const double scale : {largest, 1 / std::sqrt(largest), 1e-30}) {
    auto x = TypeParam::matrix(4, 10, start);
    x.mulScalar(scale);
    orthogonalize(x, x, {.epsilon = 0, .tensorCores = false});
    EXPECT_LT(distance(valuesOf(x), plainNewtonSchulz(start, 10)), toleranceOf<TypeParam>())
        << scale;
  }
  for (const double epsilon : {0.0, 1e-7}) {
    const auto x = TypeParam::zeros(4, 10);
    orthogonalize(x, x, {.epsilon = epsilon});
    EXPECT_TRUE(equals(x, Values(40)));
  }
  for (const double bad : {kNaN, kInf}) {
    const auto x = TypeParam::matrix(2, 2, {1, bad, 2, 3});
    orthogonalize(x, x);
    EXPECT_TRUE(equals(x, Values(4, kNaN)));
  }
}

TYPED_TEST(Orthogonalize, ConvergesToThePolarFactorWithTheClassicalCoefficients) {
  const auto x = TypeParam::matrix(3, 9, withSpectrum({9, 1, 0.1}, 3, 9));
  orthogonalize(x, x, {14, 1.875, -1.25, 0.375, 0, false});
  EXPECT_LT(distance(valuesOf(x), withSpectrum({1, 1, 1}, 3, 9)), toleranceOf<TypeParam>());
}

TYPED_TEST(Orthogonalize, TakesEachOfAStackInItsCallersScratch) {
  auto stack = TypeParam::matrix(6, 5, randomValues(30, 1));
  auto scratch = TypeParam::zeros(2, orthogonalizeScratch(3, 5));
  EXPECT_TRUE(refuses([&] { orthogonalizeEach(stack, 4, scratch); }, {"6 x 5", "4 matrices"}));
  EXPECT_TRUE(
      refuses([&] { orthogonalizeEach(stack, 2, scratch.subRowMatrix(0, 1)); }, {"scratch needs"}));
  const auto before = stack.clone();
  orthogonalizeEach(stack, 2, scratch, kExact, -2);
  stack.mulScalar(-0.5);
  for (const size_t first : {0U, 3U}) {
    const Values expected = plainNewtonSchulz(valuesOf(before.subRowMatrix(first, first + 3)), 5);
    EXPECT_LT(distance(valuesOf(stack.subRowMatrix(first, first + 3)), expected),
              toleranceOf<TypeParam>());
  }
}

TYPED_TEST(Orthogonalize, RefusesBadArgumentsAndWritesNothing) {
  auto all = TypeParam::filled(100, 4, 1);
  const auto x = all.subRowMatrix(0, 2);
  EXPECT_TRUE(refuses([&] { orthogonalize(x, x, {.iterations = -1}); }, {"iterations"}));
  EXPECT_TRUE(refuses([&] { orthogonalize(x, x, {.b = kNaN}); }, {"orthogonalize", "b"}));
  EXPECT_TRUE(refuses([&] { orthogonalize(x, TypeParam::zeros(4, 2)); }, {"4 x 2"}));
  EXPECT_TRUE(refuses([&] { orthogonalize(x, all.subRowMatrix(1, 3)); }, {"overlap"}));
  EXPECT_TRUE(refuses([&] { orthogonalize(x, x, {}, &all); }, {"workspace", "overlap"}));
  EXPECT_TRUE(equals(all, Values(400, 1)));
  orthogonalize(TypeParam::zeros(0, 3), TypeParam::zeros(0, 3));
}

}  // namespace
}  // namespace gradstep::test
