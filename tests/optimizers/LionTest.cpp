#include "support/Specs.h"

namespace gradstep::test {
namespace {

void lion(double& w, double g, double& m, double beta1, double beta2, double eta, double lambda) {
  const double heading = beta1 * m + (1 - beta1) * g;
  w -= eta * ((heading == 0 ? 0 : heading / std::abs(heading)) + lambda * w);
  m = beta2 * m + (1 - beta2) * g;
}

const UpdateSpec kUpdate{
    "lionApply",
    {{"value"}, readOnly("grad"), {"mom"}},
    {fraction("beta1", 0.9), fraction("beta2", 0.99), rate(), {"weightDecay", 0.05}},
    calling([](auto& m, const Values& s) { lionApply(m[0], m[1], m[2], s[0], s[1], s[2], s[3]); }),
    perElement([](Values& x, const Values& s) { lion(x[0], x[1], x[2], s[0], s[1], s[2], s[3]); }),
    false};
TEST_UPDATE(Lion, kUpdate);

// Round betas would make headings that are 0 but for rounding, whose sign is anyone's guess.
const AlgorithmSpec kAlgorithm{Lion{0.1, 0.8137, 0.9291, 0.05},
                               "lion",
                               0.1,
                               0.05,
                               {"m"},
                               perElementStep([](const Plain& p, double& w, double g, auto& s) {
                                 lion(w, g, s[0], 0.8137, 0.9291, p.rate, p.decay);
                               }),
                               false,
                               {},
                               {},
                               /*jumps=*/true};
TEST_ALGORITHM(Lion, kAlgorithm);

DEVICE_SUITE(LionTest, AllPlaces);

TYPED_TEST(LionTest, FollowsTheTrajectoryOfOptax) {
  expectReferenceTrajectory("lion", TypeParam::kPlace);
}

}  // namespace
}  // namespace gradstep::test
