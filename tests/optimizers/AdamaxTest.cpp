#include "support/Specs.h"

namespace gradstep::test {
namespace {

void adamax(double& w, double g, double& m, double& u, double beta1, double beta2, double t,
            double eta) {
  m = beta1 * m + (1 - beta1) * g;
  u = std::isnan(g) ? g : std::max(beta2 * u, std::abs(g));
  if (u != 0) w -= eta / (1 - std::pow(beta1, t)) * m / u;
}

const UpdateSpec kUpdate{
    "adamaxApply",
    {{"value"}, readOnly("grad"), {"mom"}, positive("u")},
    {fraction("beta1", 0.9), fraction("beta2", 0.2), whole("step", 3, {0, -1}), rate("alpha")},
    calling([](auto& m, const Values& s) {
      adamaxApply(m[0], m[1], m[2], m[3], s[0], s[1], std::lround(s[2]), s[3]);
    }),
    perElement([](Values& x, const Values& s) {
      adamax(x[0], x[1], x[2], x[3], s[0], s[1], s[2], s[3]);
    })};
TEST_UPDATE(Adamax, kUpdate);

const AlgorithmSpec kAlgorithm{Adamax{0.1, 0.8, 0.9},
                               "adamax",
                               0.1,
                               0,
                               {"m", "u"},
                               perElementStep([](const Plain& p, double& w, double g, auto& s) {
                                 adamax(w, g, s[0], s[1], 0.8, 0.9, p.t, p.rate);
                               }),
                               false};
TEST_ALGORITHM(Adamax, kAlgorithm);

DEVICE_SUITE(AdamaxTest, AllPlaces);

TYPED_TEST(AdamaxTest, FollowsTheTrajectoryOfPyTorch) {
  expectReferenceTrajectory("adamax", TypeParam::kPlace);
}

TYPED_TEST(AdamaxTest, AZeroDenominatorMeansNoStep) {
  const auto value = TypeParam::row({1, 1});
  adamaxApply(value, TypeParam::row({0, 2}), TypeParam::zeros(1, 2), TypeParam::zeros(1, 2), 0.9,
              0.999, 1, 0.1);
  EXPECT_TRUE(near(value, {1, 0.9}, TypeParam::tolerance()));
}

}  // namespace
}  // namespace gradstep::test
