#include "AdamFormula.h"
#include "support/Specs.h"

namespace gradstep::test {
namespace {

void lamb(Plain& p, double beta1, double beta2, double epsilon) {
  Values direction(p.w.size());
  for (size_t i = 0; i < p.w.size(); ++i) {
    direction[i] = adamDirection(p.g[i], p.state[0][i], p.state[1][i], beta1, beta2, p.t, epsilon) +
                   p.decay * p.w[i];
  }
  const bool plain = !p.trustRatio || norm2(p.w) == 0 || norm2(direction) == 0;
  const double ratio = plain ? 1 : norm2(p.w) / norm2(direction);
  for (size_t i = 0; i < p.w.size(); ++i) p.w[i] -= p.rate * ratio * direction[i];
}

const UpdateSpec kUpdate{"lambApply",
                         {{"value"}, readOnly("grad"), {"mom"}, positive("v")},
                         {fraction("beta1", 0.9),
                          fraction("beta2", 0.99),
                          whole("step", 3, {0, -1}),
                          {"epsilon", 0.01},
                          rate(),
                          {"weightDecay", 0.05}},
                         calling([](auto& m, const Values& s) {
                           lambApply(m[0], m[1], m[2], m[3], s[0], s[1], std::lround(s[2]), s[3],
                                     s[4], s[5]);
                         }),
                         [](std::vector<Values>& x, const Values& s) {
                           Plain p{x[0], x[1], {x[2], x[3]}, 1, s[2], s[4], s[5]};
                           lamb(p, s[0], s[1], s[3]);
                           x = {p.w, p.g, p.state[0], p.state[1]};
                         },
                         false};
TEST_UPDATE(Lamb, kUpdate);

const AlgorithmSpec kAlgorithm{
    Lamb{0.1, 0.8, 0.9, 0.01, 0.05},           "lamb", 0.1, 0.05, {"m", "v"},
    [](Plain& p) { lamb(p, 0.8, 0.9, 0.01); }, false};
TEST_ALGORITHM(Lamb, kAlgorithm);

DEVICE_SUITE(LambTest, AllPlaces);

TYPED_TEST(LambTest, FollowsTheTrajectoryOfOptax) {
  expectReferenceTrajectory("lamb", TypeParam::kPlace);
}

TYPED_TEST(LambTest, ARatioBeyondTheTypesRangeStillGivesItsStep) {
  const auto value = TypeParam::row({3000, 4000});
  lambApply(value, TypeParam::zeros(1, 2), TypeParam::row({2e-38, 0}), TypeParam::row({1, 1}), 0.9,
            0.999, 100000, 1e-6, 0.01);
  EXPECT_TRUE(near(value, {2950, 4000}, TypeParam::tolerance()));
}

TYPED_TEST(LambTest, AZeroNormMeansARatioOfOne) {
  const auto zeros = [] { return TypeParam::zeros(1, 2); };
  const auto value = zeros();
  lambApply(value, TypeParam::row({3, -4}), zeros(), zeros(), 0.9, 0.999, 1, 0, 0.1);
  EXPECT_TRUE(near(value, {-0.1, 0.1}, TypeParam::tolerance()));
  lambApply(value, zeros(), zeros(), zeros(), 0.9, 0.999, 1, 0, 0.1);
  EXPECT_TRUE(near(value, {-0.1, 0.1}, TypeParam::tolerance()));
}

}  // namespace
}  // namespace gradstep::test
