#include "support/Specs.h"

namespace gradstep::test {
namespace {

void lars(Plain& p, double mu, double coefficient, double epsilon) {
  const double w = norm2(p.w);
  const double g = norm2(p.g);
  const bool plain = !p.trustRatio || w == 0 || g == 0;
  const double local = plain ? p.rate : p.rate * coefficient * w / (g + p.decay * w + epsilon);
  for (size_t i = 0; i < p.w.size(); ++i) {
    p.state[0][i] = mu * p.state[0][i] + local * (p.g[i] + p.decay * p.w[i]);
    p.w[i] -= p.state[0][i];
  }
}

const UpdateSpec kUpdate{
    "larsMomentumApply",
    {{"value"}, readOnly("grad"), {"velocity"}},
    {rate(), momentum("mu"), {"larsCoeff", 0.7}, {"larsWeightDecay", 0.05}, {"epsilon", 0.01}},
    calling([](auto& m, const Values& s) {
      larsMomentumApply(m[0], m[1], m[2], s[0], s[1], s[2], s[3], s[4]);
    }),
    [](std::vector<Values>& x, const Values& s) {
      Plain p{x[0], x[1], {x[2]}, 1, 1, s[0], s[3]};
      lars(p, s[1], s[2], s[4]);
      x = {p.w, p.g, p.state[0]};
    }};
TEST_UPDATE(Lars, kUpdate);

AlgorithmSpec algorithm(double mu, const std::vector<std::string>& states) {
  return {Lars{0.1, mu, 0.7, 0.05, 0.01},
          "lars",
          0.1,
          0.05,
          states,
          [mu](Plain& p) { lars(p, mu, 0.7, 0.01); },
          false};
}
TEST_ALGORITHM(Lars, algorithm(0.8, {"velocity"}));
TEST_ALGORITHM(LarsWithoutMomentum, algorithm(0, {}));

DEVICE_SUITE(LarsTest, AllPlaces);

TYPED_TEST(LarsTest, AZeroNormMeansThePlainRate) {
  const auto value = TypeParam::zeros(1, 2);
  larsMomentumApply(value, TypeParam::row({3, 4}), TypeParam::zeros(1, 2), 0.1, 0.9);
  EXPECT_TRUE(near(value, {-0.3, -0.4}, TypeParam::tolerance()));
}

TYPED_TEST(LarsTest, ARatioBeyondTheTypesRangeStillGivesItsStep) {
  const auto value = TypeParam::row({3e4, 4e4});
  larsMomentumApply(value, TypeParam::row({2e-38, 0}), TypeParam::zeros(1, 2), 1, 0, 0.001, 0);
  EXPECT_TRUE(near(value, {29950, 40000}, TypeParam::tolerance()));
}

TYPED_TEST(LarsTest, ItsNormsNeitherOverflowNorUnderflow) {
  const bool wide = std::is_same_v<typename TypeParam::T, double>;
  for (const double size : {wide ? 1e200 : 1e20, wide ? 1e-200 : 1e-25}) {
    const auto value = TypeParam::row({3 * size, 4 * size});
    larsMomentumApply(value, TypeParam::row({6 * size, 8 * size}), TypeParam::zeros(1, 2), 1, 0,
                      0.5, 0);
    EXPECT_TRUE(near(value, {1.5 * size, 2 * size}, TypeParam::tolerance(), 0));
  }
}

}  // namespace
}  // namespace gradstep::test
