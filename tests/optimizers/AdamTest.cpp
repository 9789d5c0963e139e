#include "AdamFormula.h"
#include "support/Specs.h"

namespace gradstep::test {
namespace {

const UpdateSpec kUpdate{"adamApply",
                         {{"value"}, readOnly("grad"), {"mom"}, positive("v")},
                         {fraction("beta1", 0.9),
                          fraction("beta2", 0.99),
                          fraction("beta1Power", 0.5),
                          fraction("beta2Power", 0.8),
                          {"epsilon", 0.01},
                          rate()},
                         calling([](auto& m, const Values& s) {
                           adamApply(m[0], m[1], m[2], m[3], s[0], s[1], s[2], s[3], s[4], s[5]);
                         }),
                         perElement([](Values& x, const Values& s) {
                           x[2] = s[0] * x[2] + (1 - s[0]) * x[1];
                           x[3] = s[1] * x[3] + (1 - s[1]) * x[1] * x[1];
                           x[0] -= s[5] * std::sqrt(1 - s[3]) / (1 - s[2]) * x[2] /
                                   (std::sqrt(x[3]) + s[4]);
                         })};
TEST_UPDATE(Adam, kUpdate);

const AlgorithmSpec kAlgorithm{Adam{0.1, 0.8, 0.9, 0.01, 0.05},
                               "adam",
                               0.1,
                               0.05,
                               {"m", "v"},
                               perElementStep([](const Plain& p, double& w, double g, auto& s) {
                                 w -= p.rate * adamDirection(g + p.decay * w, s[0], s[1], 0.8, 0.9,
                                                             p.t, 0.01);
                               }),
                               true};
TEST_ALGORITHM(Adam, kAlgorithm);

DEVICE_SUITE(AdamTest, AllPlaces);

TYPED_TEST(AdamTest, FollowsTheTrajectoryOfPyTorch) {
  expectReferenceTrajectory("adam", TypeParam::kPlace);
}

template <class M>
void firstStep(const M& value, const M& grad, double epsilon = 1e-8) {
  const auto zeros = [&] { return M(value.getHeight(), value.getWidth(), value.device()); };
  adamApply(value, grad, zeros(), zeros(), 0.9, 0.999, 0.9, 0.999, epsilon, 0.1);
}

TYPED_TEST(AdamTest, TheTwoEpsilonsAreWhereEachPeerPutsThem) {
  const auto grad = TypeParam::row({1e-8});
  const auto legacy = TypeParam::row({0});
  firstStep(legacy, grad);
  EXPECT_TRUE(near(legacy, {-0.0030653}, 1e-7));

  const auto value = TypeParam::row({0});
  Optimizer optimizer("adam", 0.1);
  optimizer.add("w", value, grad);
  optimizer.step();
  EXPECT_TRUE(near(value, {-0.05}, 1e-7));
}

TYPED_TEST(AdamTest, AViewMadeInTheCallUpdatesItsOwnElements) {
  const auto whole = TypeParam::filled(2, 4, 1);
  firstStep(whole.subMatrix(0, 2, 0, 2), TypeParam::filled(2, 2, 1));
  EXPECT_TRUE(near(whole, {0.9, 0.9, 1, 1, 0.9, 0.9, 1, 1}, 1e-6));
}

TYPED_TEST(AdamTest, AZeroDenominatorMeansNoStep) {
  const auto value = TypeParam::row({1, 1});
  firstStep(value, TypeParam::row({0, 2}), 0);
  EXPECT_TRUE(near(value, {1, 0.9}, TypeParam::tolerance()));
}

TYPED_TEST(AdamTest, SparseRowsAreLazy) {
  const auto table = TypeParam::zeros(2, 1);
  Optimizer optimizer(Adam{0.1, 0.8, 0.9, 0.01});
  optimizer.addSparse("table", table);
  double w = 0;
  double m = 0;
  double v = 0;
  for (int step = 1; step <= 5; ++step) {
    if (step % 2 == 0) {
      optimizer.setSparseGrad("table", rowsOf({1}), TypeParam::row({3}));
      w -= 0.1 * adamDirection(3, m, v, 0.8, 0.9, step, 0.01);
    }
    optimizer.step();
  }
  EXPECT_TRUE(near(table, {0, w}, TypeParam::tolerance()));
}

// Arithmetic on subnormals is many times slower, and a decaying one would stick there.
DEVICE_SUITE(AdamInFloat, FloatPlaces);

TYPED_TEST(AdamInFloat, AnIdleMomentumEndsAtZeroNotAmongTheSubnormals) {
  const auto zeros = [] { return TypeParam::zeros(1, 35); };
  BaseMatrix value = zeros(), grad = zeros(), mom = zeros(), v = zeros();
  Optimizer optimizer(Adam{});
  optimizer.add("w", zeros(), grad);
  for (int step = 1; step <= 2000; ++step) {
    grad.assign(step == 1 ? 1 : 0);
    adamApply(value, grad, mom, v, 0.9, 0.999, std::pow(0.9, step), std::pow(0.999, step), 1e-8,
              0.1);
    optimizer.step();
  }
  EXPECT_TRUE(equals(mom, Values(35)));
  EXPECT_TRUE(equals(optimizer.state("w", "m"), Values(35)));
}

}  // namespace
}  // namespace gradstep::test
