#include "support/Specs.h"

namespace gradstep::test {
namespace {

void proximal(double& w, double g, double& moment, double eta, double l1, double l2) {
  moment += g * g;
  const double q = moment == 0 ? w : w - eta * g / std::sqrt(moment);
  w = std::abs(q) < eta * l1 ? 0 : (q - std::copysign(eta * l1, q)) / (1 + eta * l2);
}

const UpdateSpec kUpdate{
    "proximalAdagradApply",
    {{"value"}, readOnly("grad"), positive("moment")},
    {rate(), {"l1", 2}, {"l2", 0.5}},
    calling(
        [](auto& m, const Values& s) { proximalAdagradApply(m[0], m[1], m[2], s[0], s[1], s[2]); }),
    perElement([](Values& x, const Values& s) { proximal(x[0], x[1], x[2], s[0], s[1], s[2]); })};
TEST_UPDATE(ProximalAdagrad, kUpdate);

const AlgorithmSpec kAlgorithm{ProximalAdagrad{0.1, 0.3, 0.2},
                               "proximal_adagrad",
                               0.1,
                               0,
                               {"moment"},
                               perElementStep([](const Plain& p, double& w, double g, auto& s) {
                                 proximal(w, g, s[0], p.rate, 0.3, 0.2);
                               }),
                               true};
TEST_ALGORITHM(ProximalAdagrad, kAlgorithm);

DEVICE_SUITE(ProximalAdagradTest, AllPlaces);

TYPED_TEST(ProximalAdagradTest, AZeroDenominatorMeansNoStep) {
  const auto value = TypeParam::row({1, 1});
  proximalAdagradApply(value, TypeParam::row({0, 2}), TypeParam::zeros(1, 2), 0.1);
  EXPECT_TRUE(near(value, {1, 0.9}, TypeParam::tolerance()));
}

TYPED_TEST(ProximalAdagradTest, AgreesWithTensorFlowWithoutShrinkage) {
  const auto value = TypeParam::row({1, 2, 4, 3});
  const auto moment = TypeParam::filled(1, 4, 0.1);
  for (int step = 0; step < 3; ++step) {
    proximalAdagradApply(value, TypeParam::row({0.1, 0.2, 0.01, 0.02}), moment, 3);
  }
  EXPECT_TRUE(near(value, {-1.60261, -2.296985, 3.715679, 2.433051}, 3e-6));
}

}  // namespace
}  // namespace gradstep::test
