#include "support/Specs.h"

namespace gradstep::test {
namespace {

/// Returns the element's rate.
double adadelta(double g, double& accum, double& accumUpdate, double rou, double epsilon) {
  accum = rou * accum + (1 - rou) * g * g;
  const double r = std::sqrt((accumUpdate + epsilon) / (accum + epsilon));
  accumUpdate = rou * accumUpdate + (1 - rou) * g * r * g * r;
  return r;
}

const UpdateSpec kUpdate{
    "adadeltaApply",
    {{"value"}, readOnly("grad"), {"mom"}, positive("accum"), positive("accumUpdate"), {"lr"}},
    {fraction("rou", 0.9), {"epsilon", 0.01}, rate(), momentum("momentum"), {"decayRate", 0.05}},
    calling([](auto& m, const Values& s) {
      adadeltaApply(m[0], m[1], m[2], m[3], m[4], m[5], s[0], s[1], s[2], s[3], s[4]);
    }),
    perElement([](Values& x, const Values& s) {
      x[5] = adadelta(x[1], x[3], x[4], s[0], s[1]);
      tail(x[0], x[1], x[2], x[5], s[2], s[3], s[4]);
    })};
TEST_UPDATE(Adadelta, kUpdate);

AlgorithmSpec algorithm(double mu, const std::vector<std::string>& states) {
  return {Adadelta{0.5, 0.9, 0.01, mu, 0.05},
          "adadelta",
          0.5,
          0.05,
          states,
          perElementStep([=](const Plain& p, double& w, double g, auto& s) {
            tail(w, g, s[0], adadelta(g, s[1], s[2], 0.9, 0.01), p.rate, mu, p.decay);
          }),
          false};
}
TEST_ALGORITHM(Adadelta, algorithm(0, {"accum", "accumUpdate"}));
TEST_ALGORITHM(AdadeltaMomentum, algorithm(0.8, {"m", "accum", "accumUpdate"}));

DEVICE_SUITE(AdadeltaTest, AllPlaces);

TYPED_TEST(AdadeltaTest, FollowsTheTrajectoryOfPyTorch) {
  expectReferenceTrajectory("adadelta", TypeParam::kPlace);
}

TYPED_TEST(AdadeltaTest, AZeroDenominatorMeansNoStep) {
  const auto value = TypeParam::row({1});
  const auto zero = [] { return TypeParam::row({0}); };
  adadeltaApply(value, zero(), zero(), zero(), zero(), zero(), 0.95, 0, 1, 0, 0);
  EXPECT_TRUE(equals(value, {1}));
}

}  // namespace
}  // namespace gradstep::test
