#include "AdamFormula.h"
#include "support/Specs.h"

namespace gradstep::test {
namespace {

const UpdateSpec kUpdate{
    "adamwApply",
    {{"value"}, readOnly("grad"), {"mom"}, positive("v")},
    {fraction("beta1", 0.9),
     fraction("beta2", 0.99),
     whole("step", 3, {0, -1}),
     {"epsilon", 0.01},
     rate(),
     {"weightDecay", 0.05}},
    calling([](auto& m, const Values& s) {
      adamwApply(m[0], m[1], m[2], m[3], s[0], s[1], std::lround(s[2]), s[3], s[4], s[5]);
    }),
    perElement([](Values& x, const Values& s) {
      x[0] =
          x[0] * (1 - s[4] * s[5]) - s[4] * adamDirection(x[1], x[2], x[3], s[0], s[1], s[2], s[3]);
    }),
    false};
TEST_UPDATE(AdamW, kUpdate);

const AlgorithmSpec kAlgorithm{AdamW{0.1, 0.8, 0.9, 0.01, 0.05},
                               "adamw",
                               0.1,
                               0.05,
                               {"m", "v"},
                               perElementStep([](const Plain& p, double& w, double g, auto& s) {
                                 w = w * (1 - p.rate * p.decay) -
                                     p.rate * adamDirection(g, s[0], s[1], 0.8, 0.9, p.t, 0.01);
                               }),
                               true};
TEST_ALGORITHM(AdamW, kAlgorithm);

DEVICE_SUITE(AdamWTest, AllPlaces);

TYPED_TEST(AdamWTest, FollowsTheTrajectoryOfPyTorch) {
  expectReferenceTrajectory("adamw", TypeParam::kPlace);
}

}  // namespace
}  // namespace gradstep::test
