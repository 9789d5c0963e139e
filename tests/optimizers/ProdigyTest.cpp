#include "support/Specs.h"
#include "support/TestModel.h"

namespace gradstep::test {
namespace {

constexpr Prodigy kSettings{.learningRate = 0.5,
                            .beta1 = 0.8,
                            .beta2 = 0.9,
                            .epsilon = 0.01,
                            .weightDecay = 0.05,
                            .d0 = 0.1,
                            .dCoef = 8};

/// `model` is d and the numerator.
void prodigy(std::vector<Plain>& tensors, Values& model) {
  if (model.empty()) model = {0.1, 0};
  const double d = model[0], beta3 = std::sqrt(0.9);
  double denominator = 0;
  model[1] *= beta3;
  for (Plain& p : tensors) {
    if (p.start.empty()) p.start = p.w;
    auto& [m, v, s] = p.state;
    for (size_t i = 0; i < p.w.size(); ++i) {
      model[1] += d / 0.1 * d * p.rate * p.g[i] * (p.start[i] - p.w[i]);
      m[i] = 0.8 * m[i] + 0.2 * d * p.g[i];
      v[i] = 0.9 * v[i] + 0.1 * d * d * p.g[i] * p.g[i];
      s[i] = beta3 * s[i] + d / 0.1 * d * p.rate * p.g[i];
      denominator += std::abs(s[i]);
    }
  }
  model[0] = std::max(d, 8 * model[1] / denominator);
  for (Plain& p : tensors) {
    for (size_t i = 0; i < p.w.size(); ++i)
      p.w[i] -= d * p.rate *
                (p.decay * p.w[i] + p.state[0][i] / (std::sqrt(p.state[1][i]) + model[0] * 0.01));
  }
}

const AlgorithmSpec kAlgorithm{.settings = kSettings,
                               .name = "prodigy",
                               .rate = 0.5,
                               .decay = 0.05,
                               .states = {"m", "v", "s", "w0", "d", "numerator"},
                               .formula = {},
                               .acceptsSparse = false,
                               .modelFormula = prodigy};
TEST_ALGORITHM(Prodigy, kAlgorithm);

double dOf(const Optimizer& optimizer, const std::string& name) {
  return valuesOf(optimizer.state<double>(name, "d"))[0];
}

DEVICE_SUITE(ProdigyTest, AllPlaces);

// d grows a billion times over, and its roundings with it.
TYPED_TEST(ProdigyTest, FollowsTheTrajectoriesOfProdigyopt) {
  expectReferenceTrajectory("prodigy", TypeParam::kPlace, 3 * TypeParam::tolerance());
}

TYPED_TEST(ProdigyTest, OneDServesAllGroupsAndTypesAndRestsAtRateZeroAsProdigyoptsDoes) {
  const ReferenceCase reference = referenceCases("prodigy_scheduled").at(0);
  const auto part = [](const Values& all, size_t i) { return Values{all[2 * i], all[2 * i + 1]}; };
  Optimizer optimizer(AdamW{});
  optimizer.add("bystander", TypeParam::row({1}), TypeParam::row({5}));
  std::vector<AnyMatrix> values;
  for (const char* name : {"0", "1", "2"}) {
    const Place place{values.size() == 1 ? ElementType::kDouble : TypeParam::kPlace.type,
                      TypeParam::kPlace.gpu};
    values.push_back(place.matrix(1, 2, part(reference.in[0], values.size())));
    optimizer.addGroup(name, algorithmOf("prodigy", reference));
    optimizer.addWithoutGrad(name, values.back(), {.group = name});
  }
  for (size_t step = 1; step < reference.in.size(); ++step) {
    for (size_t i = 0; i < 3; ++i) {
      optimizer.setLearningRate(std::to_string(i), reference.scalars[step - 1]);
      optimizer.setGrad(std::to_string(i), TypeParam::row(part(reference.in[step], i)));
    }
    optimizer.step();
  }
  for (size_t i = 0; i < 3; ++i) {
    EXPECT_TRUE(near(values[i], part(reference.out[0], i), 3 * TypeParam::tolerance()));
    EXPECT_TRUE(
        near({dOf(optimizer, std::to_string(i))}, reference.out[1], 3 * TypeParam::tolerance()));
  }
}

TYPED_TEST(ProdigyTest, ZeroGradientsMoveNothingNotEvenByDecay) {
  const auto value = TypeParam::row({1, -2});
  Optimizer optimizer(kSettings);
  optimizer.add("w", value, TypeParam::zeros(1, 2));
  optimizer.step();
  EXPECT_TRUE(equals(value, {1, -2}));
  EXPECT_EQ(dOf(optimizer, "w"), 0.1);
}

TYPED_TEST(ProdigyTest, TheStartIsTheWeightsOfEachElementsFirstStepAndLaterEditsCount) {
  Optimizer optimizer(kSettings);
  optimizer.setStepCount(50);
  std::vector<Plain> plain{{.w = {1, 2}, .g = {1, -1}, .rate = 0.5, .decay = 0.05}};
  const auto value = TypeParam::zeros(1, 2);
  optimizer.add("w", value, TypeParam::row(plain[0].g));
  Values model;
  for (int step = 0; step < 3; ++step) {
    plain[0].w[0] = 1 - step * 0.25;
    setValues(value, plain[0].w);
    prodigy(plain, model);
    optimizer.step();
  }
  ASSERT_GT(model[0], 1);
  EXPECT_TRUE(near({dOf(optimizer, "w")}, {model[0]}, TypeParam::tolerance()));

  const double d = dOf(optimizer, "w");
  optimizer.add("late", TypeParam::zeros(1, 1), TypeParam::row({1}));
  optimizer.resize("w", TypeParam::matrix(2, 2, {7, 8, 0, 0}), TypeParam::filled(2, 2, 1),
                   rowsOf({-1, 0}));
  EXPECT_EQ(dOf(optimizer, "late"), d);
  optimizer.step();
  EXPECT_TRUE(equals(optimizer.anyState("w", "w0"), {7, 8, 1, 2}));
  EXPECT_EQ(viewOf(optimizer.anyState("w", "d")).data,
            viewOf(optimizer.anyState("late", "d")).data);
}

TEST(Prodigy, DIsOneMatrixWhoeverOwnsIt) {
  const TemporaryDirectory directory;
  CpuMatrixT<double> d(1, 1), other(1, 1);
  Optimizer optimizer(kSettings);
  for (const char* name : {"a", "b"}) optimizer.addWithoutGrad(name, CpuMatrix(1, 3));
  EXPECT_EQ(optimizer.stateBytes(), 2 * (12 * sizeof(float) + sizeof(double)));
  d.assign(4);
  optimizer.setState("b", "d", d);
  EXPECT_EQ(dOf(optimizer, "a"), 4);
  optimizer.addWithoutGrad("c", CpuMatrix(1, 3), {.state = {{"d", d}}});
  EXPECT_TRUE(refuses(
      [&] {
        optimizer.addWithoutGrad("e", CpuMatrix(1, 3), {.state = {{"d", other}}});
      },
      {"\"d\"", "whole model"}));
  optimizer.remove("a");
  optimizer.save(directory / "run");

  Optimizer grown(kSettings);
  for (const char* name : {"new", "b", "c"}) grown.addWithoutGrad(name, CpuMatrix(1, 3));
  grown.load(directory / "run", {.strict = false});
  EXPECT_EQ(dOf(grown, "new"), 4);
}

TEST(Prodigy, GroupsThatDisagreeOnTheModelsSettingsAreRefusedAStep) {
  Optimizer optimizer(Prodigy{});
  optimizer.addGroup("other", Prodigy{.weightDecay = 0.1, .dCoef = 2});
  for (const char* group : {"default", "other"})
    optimizer.add(group, CpuMatrix(1, 3), CpuMatrix(1, 3), {.group = group});
  EXPECT_TRUE(refuses([&] { optimizer.step(); }, {"dCoef", "whole model", "\"other\""}));
  optimizer.setSettings(Prodigy{.dCoef = 2});
  optimizer.step();
  EXPECT_EQ(optimizer.stepCount(), 1);
}

TEST(Prodigy, AStepTensorByTensorIsRefusedByName) {
  Optimizer optimizer(Sgd{});
  optimizer.addGroup("found", Prodigy{});
  optimizer.beginStep();
  optimizer.add("w", CpuMatrix(1, 3), CpuMatrix(1, 3), {.group = "found"});
  EXPECT_TRUE(refuses([&] { optimizer.update("w"); }, {"prodigy", "whole model"}));
  optimizer.endStep();
  EXPECT_TRUE(refuses([&] { optimizer.beginStep(); }, {"prodigy", "whole model"}));
  EXPECT_FALSE(optimizer.isStepping());
}

}  // namespace
}  // namespace gradstep::test
