#include "support/Specs.h"

namespace gradstep::test {
namespace {

void sgd(double& w, double g, double& m, double eta, double mu, double lambda, bool nesterov) {
  g += lambda * w;
  m = mu * m + g;
  w -= eta * (nesterov ? g + mu * m : m);
}

const UpdateSpec kPlain{
    "sgdApply",
    {{"value"}, readOnly("grad")},
    {rate(), {"weightDecay", 0.05}},
    calling([](auto& m, const Values& s) { sgdApply(m[0], m[1], s[0], s[1]); }),
    perElement([](Values& x, const Values& s) { x[0] -= s[0] * (x[1] + s[1] * x[0]); }),
    false};
TEST_UPDATE(Sgd, kPlain);

UpdateSpec withMomentum(double nesterov) {
  return {"sgdApply",
          {{"value"}, readOnly("grad"), {"mom"}},
          {rate(), momentum("momentum"), {"weightDecay", 0.05}, whole("nesterov", nesterov, {})},
          calling([](auto& m, const Values& s) {
            sgdApply(m[0], m[1], m[2], s[0], s[1], s[2], s[3] != 0);
          }),
          perElement([](Values& x, const Values& s) {
            sgd(x[0], x[1], x[2], s[0], s[1], s[2], s[3] != 0);
          }),
          false};
}
TEST_UPDATE(SgdMomentum, withMomentum(0));
TEST_UPDATE(SgdNesterov, withMomentum(1));

const UpdateSpec kLegacy{
    "sgdUpdate",
    {{"value"}, readOnly("grad"), {"mom"}},
    {rate(), momentum("momentum"), {"decayRate", 0.05}},
    calling([](auto& m, const Values& s) { m[0].sgdUpdate(m[1], m[2], s[0], s[1], s[2]); }),
    perElement([](Values& x, const Values& s) {
      x[2] = s[1] * x[2] - s[0] * (x[1] + s[2] * x[0]);
      x[0] += x[2];
    })};
TEST_UPDATE(SgdUpdate, kLegacy);

AlgorithmSpec algorithm(double mu, bool nesterov) {
  return {Sgd{0.1, mu, 0.05, nesterov},
          "sgd",
          0.1,
          0.05,
          mu == 0 ? std::vector<std::string>{} : std::vector<std::string>{"m"},
          perElementStep([=](const Plain& p, double& w, double g, auto& s) {
            sgd(w, g, s[0], p.rate, mu, p.decay, nesterov);
          }),
          mu == 0};
}
TEST_ALGORITHM(Sgd, algorithm(0, false));
TEST_ALGORITHM(SgdNesterov, algorithm(0.8, true));

const AlgorithmSpec kDampedAscent{Sgd{0.1, 0.8, 0.05, false, 0.3, true},
                                  "sgd",
                                  0.1,
                                  0.05,
                                  {"m"},
                                  perElementStep([](const Plain& p, double& w, double g, auto& s) {
                                    s[0] = 0.8 * s[0] + (p.t == 1 ? 1 : 0.7) * (p.decay * w - g);
                                    w -= p.rate * s[0];
                                  }),
                                  false};
TEST_ALGORITHM(SgdDampedAscent, kDampedAscent);

DEVICE_SUITE(SgdTest, AllPlaces);

TYPED_TEST(SgdTest, AnInfiniteGradientGivesAnInfiniteValue) {
  const auto value = TypeParam::row({1});
  sgdApply(value, TypeParam::row({kInf}), 0.1);
  EXPECT_TRUE(equals(value, {-kInf}));
}

TYPED_TEST(SgdTest, FollowsTheTrajectoryOfPyTorch) {
  expectReferenceTrajectory("sgd", TypeParam::kPlace);
}

TYPED_TEST(SgdTest, OneGroupMaximizesWhileAnotherDescendsUnderOneClip) {
  const auto down = TypeParam::row({0}), up = TypeParam::row({0});
  Optimizer optimizer(Sgd{1});
  optimizer.addGroup("critic", Sgd{.learningRate = 1, .maximize = true});
  optimizer.add("down", down, TypeParam::row({3}));
  optimizer.addSparse("up", up, {.group = "critic"});
  optimizer.setSparseGrad("up", rowsOf({0}), TypeParam::row({4}));
  EXPECT_EQ(optimizer.step({.maxGradNorm = 2.5}).gradNorm("up"), 4);
  EXPECT_TRUE(equals(down, {-1.5}));
  EXPECT_TRUE(equals(up, {2}));
}

}  // namespace
}  // namespace gradstep::test
