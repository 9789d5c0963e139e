// The settings cautious and cautiousDecay.

#include "AdamFormula.h"
#include "MuonFormula.h"
#include "support/TestModel.h"

namespace gradstep::test {
namespace {

// Round betas would make steps that are 0 but for rounding, whose sign is anyone's guess.
constexpr double kBeta1 = 0.8137, kBeta2 = 0.9291;

double adamStep(Plain& p, size_t i) {
  return adamDirection(p.g[i], p.state[0][i], p.state[1][i], kBeta1, kBeta2, p.t, 0.01);
}

double lionStep(Plain& p, size_t i) {
  const double heading = kBeta1 * p.state[0][i] + (1 - kBeta1) * p.g[i];
  p.state[0][i] = kBeta2 * p.state[0][i] + (1 - kBeta2) * p.g[i];
  return heading == 0 ? 0 : heading / std::abs(heading);
}

StepFormula formulaOf(double (*stepOf)(Plain&, size_t), bool cautious, bool cautiousDecay) {
  return [=](Plain& p) {
    Values u(p.w.size());
    double mean = 0;
    for (size_t i = 0; i < u.size(); ++i) {
      u[i] = stepOf(p, i);
      mean += u[i] * p.g[i] > 0 ? 1 : 0;
    }
    mean /= static_cast<double>(u.size());
    for (size_t i = 0; i < u.size(); ++i) {
      if (cautious) u[i] = u[i] * p.g[i] > 0 ? u[i] / std::max(mean, 0.001) : 0;
      p.w[i] -= p.rate * (u[i] + (cautiousDecay && u[i] * p.w[i] < 0 ? 0 : p.decay * p.w[i]));
    }
  };
}

AdamW adamW(bool cautious, bool cautiousDecay) {
  return {.learningRate = 0.01,
          .beta1 = kBeta1,
          .beta2 = kBeta2,
          .epsilon = 0.01,
          .weightDecay = 0.05,
          .cautious = cautious,
          .cautiousDecay = cautiousDecay};
}

const AlgorithmSpec kAdamW{.settings = adamW(true, true),
                           .name = "adamw",
                           .rate = 0.01,
                           .decay = 0.05,
                           .states = {"m", "v"},
                           .formula = formulaOf(adamStep, true, true),
                           .acceptsSparse = false,
                           .jumps = true};
TEST_ALGORITHM(CautiousAdamW, kAdamW);

const AlgorithmSpec kLion{.settings = Lion{0.01, kBeta1, kBeta2, 0.05, true, true},
                          .name = "lion",
                          .rate = 0.01,
                          .decay = 0.05,
                          .states = {"m"},
                          .formula = formulaOf(lionStep, true, true),
                          .acceptsSparse = false,
                          .jumps = true};
TEST_ALGORITHM(CautiousLion, kLion);

DEVICE_SUITE(CautiousTest, AllPlaces);

TYPED_TEST(CautiousTest, FollowsTheTrajectoriesOfTimm) {
  expectReferenceTrajectory("adamw", TypeParam::kPlace, 0, "cautious_adamw");
  expectReferenceTrajectory("lion", TypeParam::kPlace, 0, "cautious_lion");
}

TYPED_TEST(CautiousTest, EachSettingWorksAloneAndCanChangeFromStepToStepAndGroupToGroup) {
  Optimizer optimizer(adamW(false, false));
  optimizer.addGroup("other", adamW(false, false));
  const std::array<std::string, 2> groups{"default", "other"};
  std::vector<Plain> plains;
  std::vector<AnyMatrix> values;
  for (const std::string& group : groups) {
    plains.push_back({.w = randomValues(40, plains.size()), .rate = 0.01, .decay = 0.05});
    values.push_back(TypeParam::row(plains.back().w));
    optimizer.addWithoutGrad(group, values.back(), {.group = group});
  }
  for (uint64_t step = 0; step < 16; ++step) {
    const bool byTensor = step % 3 == 0;
    for (size_t i = 0; i < 2; ++i) {
      const bool cautious = (step >> i & 1U) != 0, cautiousDecay = (step >> (i + 2) & 1U) != 0;
      optimizer.setSettings(groups[i], adamW(cautious, cautiousDecay));
      plains[i].g = randomValues(40, 10 + 2 * step + i);
      ++plains[i].t;
      formulaOf(adamStep, cautious, cautiousDecay)(plains[i]);
      optimizer.setGrad(groups[i], TypeParam::row(plains[i].g));
    }
    if (byTensor) optimizer.beginStep();
    for (size_t i = 0; i < 2 && byTensor; ++i) optimizer.update(groups[i]);
    byTensor ? optimizer.endStep() : optimizer.step();
  }
  for (size_t i = 0; i < 2; ++i) EXPECT_TRUE(near(values[i], plains[i].w, TypeParam::tolerance()));
}

TYPED_TEST(CautiousTest, TheBoostIsAtMostAThousandAndANanGetsThrough) {
  const auto value = TypeParam::zeros(1, 5000);
  Values g(5000), expected(5000);
  g[0] = 1e-30, g[1] = kNaN;
  expected[0] = -1000, expected[1] = kNaN;
  Optimizer optimizer(Lion{.learningRate = 1, .cautious = true});
  optimizer.add("w", value, TypeParam::row(g));
  optimizer.step();
  EXPECT_TRUE(near(value, expected, TypeParam::tolerance()));
}

TYPED_TEST(CautiousTest, MuonAndNorMuonDecayCautiously) {
  for (const bool normalizes : {false, true}) {
    Algorithm algorithm(normalizes ? "normuon" : "muon", 0.1);
    algorithm.set("tensorCores", 0);
    algorithm.set("cautiousDecay", 1);
    Plain plain{
        .w = randomValues(35, 1), .g = randomValues(35, 2), .rate = 0.1, .decay = 0.1, .width = 5};
    const auto value = TypeParam::matrix(7, 5, plain.w);
    Optimizer optimizer(algorithm);
    optimizer.add("w", value, TypeParam::matrix(7, 5, plain.g));
    optimizer.step();
    MuonFormula{0.95, normalizes ? std::optional(0.95) : std::nullopt, true}(plain);
    EXPECT_TRUE(near(value, plain.w, TypeParam::tolerance()));
  }
}

TYPED_TEST(CautiousTest, ASparseTableTakesCautiousDecayAlone) {
  Plain plain{
      .w = randomValues(6, 1), .g = randomValues(6, 2), .t = 1, .rate = 0.01, .decay = 0.05};
  const auto table = TypeParam::matrix(2, 3, plain.w);
  Optimizer optimizer(adamW(false, true));
  optimizer.addSparse("table", table);
  EXPECT_TRUE(
      refuses([&] { optimizer.setSettings(adamW(true, true)); }, {"with cautious", "sparse"}));
  optimizer.setSparseGrad("table", rowsOf({0, 1}), TypeParam::matrix(2, 3, plain.g));
  optimizer.step();
  formulaOf(adamStep, false, true)(plain);
  EXPECT_TRUE(near(table, plain.w, TypeParam::tolerance()));
}

TEST(Cautious, TheFunctionsThatCannotTakeItRefuseIt) {
  const CpuMatrix w(1, 1), g(1, 1), m(1, 1), v(1, 1);
  for (const bool decay : {false, true}) {
    const char* const name = decay ? "cautiousDecay" : "cautious";
    EXPECT_TRUE(refuses([&] { adamwApply(w, g, m, v, adamW(!decay, decay), 1); }, {name}));
    EXPECT_TRUE(
        refuses([&] { lionApply(w, g, m, {.cautious = !decay, .cautiousDecay = decay}); }, {name}));
  }
}

}  // namespace
}  // namespace gradstep::test
