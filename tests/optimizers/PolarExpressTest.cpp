// Muon's iteration with other coefficients in each round: Polar Express's, or the user's.

#include <numeric>

#include "support/NewtonSchulz.h"
#include "support/TestModel.h"

namespace gradstep::test {
namespace {

DEVICE_SUITE(PolarExpressTest, AllPlaces);

TYPED_TEST(PolarExpressTest, FollowsTheTrajectoriesOfEmergingOptimizersInFloat) {
  expectReferenceTrajectory("muon", TypeParam::kPlace, 1e-5, "muon_by_lists");
}

TYPED_TEST(PolarExpressTest, TakesSingularValuesAboveAThousandthCloseToOneInEveryForm) {
  Values spectrum(24);
  for (size_t k = 0; k < spectrum.size(); ++k) spectrum[k] = std::pow(0.755, k);
  ASSERT_GT(spectrum.back() / norm2(spectrum), 1e-3);
  for (const auto& [height, width] : {std::pair<size_t, size_t>{24, 25}, {24, 200}, {200, 24}}) {
    const Values start = withSpectrum(spectrum, height, width);
    const auto x = TypeParam::matrix(height, width, start);
    orthogonalize(x, x, {.tensorCores = false, .polarExpress = true});
    const Values result = valuesOf(x);
    EXPECT_LT(distance(result, plainNewtonSchulz(start, width, kPolarExpress)),
              400 * TypeParam::tolerance());
    for (size_t k = 0; k < spectrum.size(); ++k) {
      Values one(k + 1);
      one.back() = 1;
      const Values direction = withSpectrum(one, height, width);
      EXPECT_NEAR(std::inner_product(result.begin(), result.end(), direction.begin(), 0.0), 0.99,
                  0.14)
          << k;
    }
  }
}

// A singular value that rounding takes past a polynomial's range would grow without bound.
TYPED_TEST(PolarExpressTest, StaysBoundedAtLowRankInTheGramFormAndInTf32) {
  constexpr size_t kShort = 8, kLong = 32;
  for (const int32_t iterations : {5, 8, 12}) {
    for (uint64_t seed = 0; seed < 24; ++seed) {
      const size_t rank = 1 + seed % 4;
      CpuMatrixT<double> product(kShort, kLong), gram(kShort, kShort);
      product.mul(On<double, false>::matrix(kShort, rank, randomValues(kShort * rank, seed)),
                  On<double, false>::matrix(rank, kLong, randomValues(kLong * rank, seed + 50)));
      const auto x = TypeParam::matrix(kShort, kLong, valuesOf(product));
      orthogonalize(x, x, {.iterations = iterations, .polarExpress = true});
      setValues(product, valuesOf(x));
      gram.mul(product, product, {.transposeB = true});
      for (int i = 0; i < 4; ++i) gram.mul(gram.clone(), gram.clone());
      // Between the largest singular value and 1.06 times that.
      EXPECT_NEAR(std::pow(gram.getNorm2(), 1.0 / 32), 1.02, 0.18) << iterations << " " << seed;
    }
  }
}

TYPED_TEST(PolarExpressTest, TheLastOfAListRepeatsAndACheckpointKeepsIt) {
  const Muon settings{.learningRate = 1,
                      .weightDecay = 0,
                      .momentum = 0,
                      .tensorCores = false,
                      .coefficients = {{4, -6, 3}, {2, -1.5, 0.5}}};
  const OrthogonalizeOptions spelt{
      .coefficients = {{4, -6, 3}, {2, -1.5, 0.5}, {2, -1.5, 0.5}, {2, -1.5, 0.5}, {2, -1.5, 0.5}}};
  const TemporaryDirectory directory;
  const auto value = TypeParam::zeros(3, 8);
  const auto grad = TypeParam::matrix(3, 8, randomValues(24, 1));
  Optimizer saved(settings), loaded(Muon{});
  for (Optimizer* each : {&saved, &loaded}) each->add("w", value, grad);
  saved.save(directory / "list");
  loaded.load(directory / "list");
  EXPECT_EQ(loaded.algorithm().get("b2"), -1.5);
  loaded.step();
  Values expected = plainNewtonSchulz(valuesOf(grad), 8, spelt);
  for (double& x : expected) x = -x;
  EXPECT_TRUE(near(value, expected, 3 * TypeParam::tolerance()));
}

TEST(PolarExpress, CoefficientsThatWouldDoNothingAreRefused) {
  const auto refusesSettings = [](const Muon& settings, const char* words) {
    return refuses([&] { Optimizer{settings}; }, {words});
  };
  EXPECT_TRUE(refusesSettings({.a = 2, .polarExpress = true}, "only one of"));
  EXPECT_TRUE(refusesSettings({.polarExpress = true, .coefficients = {{2, -1, 0}}}, "only one of"));
  EXPECT_TRUE(
      refusesSettings({.iterations = 1, .coefficients = {{2, -1, 0}, {2, -1, 0}}}, "longer"));
  EXPECT_TRUE(refusesSettings({.coefficients = {{2, -1, 0}, {}, {2, -1, 0}}}, "three zeros"));
  EXPECT_TRUE(refusesSettings({.coefficients = {{2, -1, 0}, {2, kNaN, 0}}}, "b2"));
  const CpuMatrix x(2, 2);
  EXPECT_TRUE(
      refuses([&] { orthogonalize(x, x, {.c = 0, .polarExpress = true}); }, {"only one of"}));
}

}  // namespace
}  // namespace gradstep::test
