#include "MuonFormula.h"
#include "support/TestModel.h"

namespace gradstep::test {
namespace {

const AlgorithmSpec kAlgorithm{NorMuon{.learningRate = 0.1,
                                       .weightDecay = 0.05,
                                       .momentum = 0.8,
                                       .tensorCores = false,
                                       .beta2 = 0.7},
                               "normuon",
                               0.1,
                               0.05,
                               {"m", "rowVar"},
                               MuonFormula{0.8, 0.7},
                               false};
TEST_ALGORITHM(NorMuon, kAlgorithm);

DEVICE_SUITE(NorMuonTest, AllPlaces);

// The peer adds its epsilon of 1e-10 to the last norm too.
TYPED_TEST(NorMuonTest, FollowsTheTrajectoriesOfPytorchOptimizer) {
  expectReferenceTrajectory("normuon", TypeParam::kPlace, 1e-10);
}

TYPED_TEST(NorMuonTest, ZeroRowsAndAZeroGradientStayZero) {
  const auto value = TypeParam::zeros(3, 2), grad = TypeParam::zeros(3, 2);
  Optimizer optimizer(NorMuon{.learningRate = 1, .weightDecay = 0, .tensorCores = false});
  optimizer.add("w", value, grad);
  optimizer.step();
  EXPECT_TRUE(equals(value, Values(6)));
  Plain plain{Values(6), {0, 0, 3, 1, 1e-3, -2e-3}};
  plain.rate = 1;
  plain.width = 2;
  MuonFormula{0.95, 0.95}(plain);
  setValues(grad, plain.g);
  optimizer.step();
  EXPECT_TRUE(near(value, plain.w, 100 * TypeParam::tolerance()));
}

TYPED_TEST(NorMuonTest, AMatrixWithoutAGradientKeepsItsRowsWhileItsStackSteps) {
  Optimizer optimizer(kAlgorithm.settings);
  std::vector<Plain> plains;
  std::vector<AnyMatrix> values;
  for (uint64_t i = 0; i < 3; ++i) {
    plains.push_back({.w = randomValues(20, i), .rate = 0.1, .decay = 0.05, .width = 4});
    values.push_back(TypeParam::matrix(5, 4, plains[i].w));
    optimizer.addWithoutGrad(std::to_string(i), values[i]);
  }
  for (uint64_t step = 0; step < 4; ++step) {
    for (size_t i = 0; i < 3; ++i) {
      plains[i].g = randomValues(20, 10 + 3 * step + i);
      optimizer.setGrad(std::to_string(i), TypeParam::matrix(5, 4, plains[i].g));
      i == step ? optimizer.dropGrad(std::to_string(i)) : kAlgorithm.formula(plains[i]);
    }
    optimizer.step();
  }
  for (size_t i = 0; i < 3; ++i) {
    EXPECT_TRUE(near(values[i], plains[i].w, 3 * TypeParam::tolerance()));
    plains[i].state[1].resize(5);
    EXPECT_TRUE(near(optimizer.anyState(std::to_string(i), "rowVar"), plains[i].state[1],
                     3 * TypeParam::tolerance()));
  }
}

}  // namespace
}  // namespace gradstep::test
