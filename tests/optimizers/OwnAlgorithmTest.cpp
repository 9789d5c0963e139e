#include "support/OwnAlgorithms.h"
#include "support/Specs.h"
#include "support/TestModel.h"

namespace gradstep::test {
namespace {

/// No state at all, and the name of one of ours.
struct Impostor {
  double rate = 1;
};

/// Counts each row's idle steps, in a state whose storage depends on another.
struct IdleCounter {
  double rate = 1;
  bool more = false;
};

}  // namespace
}  // namespace gradstep::test

template <>
struct gradstep::Definition<gradstep::test::Impostor> : DefinitionBase {
  static constexpr std::string_view kName = "sgd";
  static constexpr Setting<test::Impostor> kSettings[]{
      {"rate", &test::Impostor::rate, kFinite, Role::kRate}};

  template <class T>
  static auto rule(const test::Impostor& /*s*/, const StepContext& c) {
    return [rate = T(c.rate)](T& w, T g) { w -= rate * g; };
  }
};

template <>
struct gradstep::Definition<gradstep::test::IdleCounter> : DefinitionBase {
  using S = test::IdleCounter;
  static constexpr std::string_view kName = "idle_counter";
  static constexpr Setting<S> kSettings[]{{"rate", &S::rate, kFinite, Role::kRate},
                                          {"more", &S::more}};
  static constexpr State kStates[]{{.name = "idle", .fineBeside = "other"},
                                   {.name = "other", .onlyWith = "more"}};
  static constexpr SparseRows kSparse = SparseRows::kLagging;

  template <class T>
  static auto rule(const S& /*s*/, const StepContext& c) {
    return [steps = T(c.idleSteps)](T& /*w*/, T /*g*/, T& idle, T& /*other*/) { idle += steps; };
  }
};

namespace gradstep::test {
namespace {

AlgorithmSpec ademamix() {
  return {withKernels(AdEMAMix{0.1, 0.8, 0.9, 0.95, 0.5, 0.01, 0.05}),
          "ademamix",
          0.1,
          0.05,
          {"m", "v", "n"},
          perElementStep([](const Plain& p, double& w, double g, auto& s) {
            s[0] = 0.8 * s[0] + 0.2 * g;
            s[1] = 0.9 * s[1] + 0.1 * g * g;
            s[2] = 0.95 * s[2] + 0.05 * g;
            const double mixed = s[0] / (1 - std::pow(0.8, p.t)) + 0.5 * s[2];
            w -= p.rate *
                 (mixed / (std::sqrt(s[1] / (1 - std::pow(0.9, p.t))) + 0.01) + p.decay * w);
          }),
          false,
          withKernels(AdEMAMix{})};
}
TEST_ALGORITHM(AdEMAMix, ademamix());

DEVICE_SUITE(OwnAlgorithms, AllPlaces);

TYPED_TEST(OwnAlgorithms, AdEMAMixFollowsTheTrajectoriesOfOptax) {
  const std::vector<ReferenceCase> cases = referenceCases("ademamix");
  ASSERT_EQ(cases.size(), 2U);
  for (const auto& [dims, s, in, out, settings] : cases) {
    const auto value = TypeParam::row(in[0]);
    Optimizer optimizer(withKernels(AdEMAMix{s[0], s[1], s[2], s[3], s[4], s[5], s[6]}));
    optimizer.addWithoutGrad("w", value);
    for (size_t step = 1; step < in.size(); ++step) {
      optimizer.setGrad("w", TypeParam::row(in[step]));
      optimizer.step();
    }
    EXPECT_TRUE(near(value, out[0], TypeParam::tolerance()));
  }
}

TYPED_TEST(OwnAlgorithms, APlainFileGivesNoKernelsButMaySetTheSettings) {
  const auto value = TypeParam::row({1});
  Optimizer optimizer(withKernels(AdEMAMix{}));
  optimizer.addGroup("plain", AdEMAMix{});
  optimizer.setSettings(AdEMAMix{.learningRate = 0.25, .alpha = 0});
  optimizer.add("w", value, TypeParam::row({1}));
  optimizer.step();
  EXPECT_TRUE(near(value, {0.75}, 1e-6));
  EXPECT_EQ(optimizer.algorithm().as<AdEMAMix>().alpha, 0);
  EXPECT_TRUE(refuses([&] { optimizer.algorithm().as<Adam>(); }, {"ademamix", "another type"}));
  EXPECT_EQ(optimizer.settings().get("learningRate"), 0.25);
  EXPECT_TRUE(refuses([&] { optimizer.settings().get("lr"); }, {"ademamix", "\"lr\"", "alpha"}));
  const auto add = [&] { optimizer.addWithoutGrad("x", value.clone(), {.group = "plain"}); };
  if (TypeParam::kPlace.gpu) {
    EXPECT_TRUE(refuses(add, {"ademamix", ".cu file"}));
  } else {
    add();
  }
}

TEST(OwnAlgorithm, ALaggingTablesCompactStateCatchesUpWhenAnotherIsTurnedOn) {
  Optimizer optimizer(IdleCounter{}, {.stateStorage = StateStorage::k8Bit});
  optimizer.addSparse("table", CpuMatrix(32, 128));
  for (int step = 0; step < 5; ++step) optimizer.step();
  optimizer.setSettings(IdleCounter{.more = true});
  optimizer.catchUp();
  EXPECT_TRUE(equals(optimizer.readState("table", "idle"), Values(4096, 4)));
}

TEST(OwnAlgorithm, IsCheckedByWhatItDeclares) {
  EXPECT_TRUE(refuses([] { Optimizer{Impostor{}}; }, {"sgd", "built-in"}));
  EXPECT_TRUE(refuses([] { Optimizer(withKernels(Ornate{.rounds = 0})); }, {"rounds", "0"}));
  EXPECT_TRUE(refuses([] { Optimizer(withKernels(Ornate{.shrink = INT64_MAX})); }, {"shrink"}));
  Optimizer optimizer(withKernels(Ornate{}));
  optimizer.setLearningRate(0.5);
  EXPECT_EQ(optimizer.algorithm().as<Ornate>().speed, 0.5F);
  EXPECT_TRUE(refuses([&] { optimizer.setLearningRate(1e300); }, {"speed"}));
  EXPECT_TRUE(refuses([&] { optimizer.addWithoutGrad("w", CpuMatrix(1, 1), {.weightDecay = 1.0}); },
                      {"ornate has no decay"}));
}

/// Ornate{}, with or without `remember`, on one matrix.
struct PlainOrnate {
  size_t width;
  Values w;
  Values m = Values(w.size(), 0.25);
  Values memory = Values(w.size());
  Values rows = Values(w.size() / width, 1);
  Values columns = Values(width);
  double fade = 2;

  void step(const Values& g, double scale, bool remember) {
    for (size_t i = 0; i < w.size(); ++i) m[i] = (m[i] + scale * g[i]) / 2;
    Values x = m;
    for (int round = 0; round < 2; ++round) {
      for (size_t i = 0; i < x.size(); ++i) {
        rows[i / width] += x[i] / 64;
        columns[i % width] += x[i] / 64;
      }
      for (size_t i = 0; i < x.size(); ++i) x[i] += (rows[i / width] - columns[i % width]) / 64;
    }
    fade /= 2;
    for (size_t i = 0; i < w.size(); ++i)
      w[i] -= 0.125 * fade * (remember ? memory[i] += x[i] : x[i]);
  }
};

TYPED_TEST(OwnAlgorithms, AWholeMatrixStageRunsUnderTheSameClipSkipAndCheckpoint) {
  using T = typename TypeParam::T;
  const TemporaryDirectory directory;
  const auto make = [] {
    Optimizer optimizer(Sgd{1});
    optimizer.addGroup("matrices", withKernels(Ornate{}));
    return optimizer;
  };
  // The second needs a larger workspace than the first, and more than one chunk.
  std::array plain{PlainOrnate{3, randomValues(6, 1)}, PlainOrnate{97, randomValues(9700, 2)}};
  const std::array values{TypeParam::matrix(2, 3, plain[0].w, {1, 2}),
                          TypeParam::matrix(100, 97, plain[1].w)};
  const auto bias = TypeParam::row({0});
  const auto addAll = [&](Optimizer& optimizer) {
    optimizer.addWithoutGrad("0", values[0], {.group = "matrices"});
    optimizer.addWithoutGrad("bias", bias);
    optimizer.addWithoutGrad("1", values[1], {.group = "matrices"});
  };
  Optimizer optimizer = make();
  addAll(optimizer);

  double expectedBias = 0;
  for (uint64_t step = 1; step <= 5; ++step) {
    if (step == 3) optimizer.setSettings("matrices", withKernels(Ornate{.remember = true}));
    const std::array g{randomValues(6, step + 10), randomValues(9700, step + 20)};
    const auto firstGrad = TypeParam::matrix(2, 3, g[0]);
    optimizer.setGrad("0", firstGrad);
    optimizer.setGrad("1", TypeParam::matrix(100, 97, g[1]));
    if (step == 4) optimizer.dropGrad("1");
    optimizer.setGrad("bias", TypeParam::row({step == 2 ? kNaN : 3}));
    EXPECT_EQ(optimizer.step({.maxGradNorm = 2, .zeroGrad = true}).skipped(), step == 2);
    EXPECT_TRUE(equals(firstGrad, Values(6)));
    if (step == 2) continue;
    const double scale = 2 / norm2({3, norm2(g[0]), step == 4 ? 0 : norm2(g[1])});
    expectedBias -= 3 * scale;
    plain[0].step(g[0], scale, step >= 3);
    if (step != 4) plain[1].step(g[1], scale, step >= 3);
    optimizer.save(directory / "file");
    optimizer = make();
    addAll(optimizer);
    optimizer.load(directory / "file");
  }
  for (size_t i = 0; i < 2; ++i) {
    const std::string name = std::to_string(i);
    EXPECT_TRUE(near(values[i], plain[i].w, TypeParam::tolerance()));
    EXPECT_TRUE(near(optimizer.state<T>(name, "rows"), plain[i].rows, TypeParam::tolerance()));
    EXPECT_TRUE(
        near(optimizer.state<T>(name, "columns"), plain[i].columns, TypeParam::tolerance()));
  }
  EXPECT_TRUE(near(bias, {expectedBias}, TypeParam::tolerance()));
  EXPECT_TRUE(fenceStands(values[0], {1, 2}));

  optimizer.resize("0", TypeParam::zeros(3, 3), rowsOf({1, -1, 0}));
  const Values& rows = plain[0].rows;
  EXPECT_TRUE(near(optimizer.state<T>("0", "rows"), {rows[1], 1, rows[0]}, TypeParam::tolerance()));
  EXPECT_TRUE(equals(optimizer.state<T>("0", "m").subRowMatrix(1, 2), Values(3, 0.25)));
  EXPECT_TRUE(equals(optimizer.state<T>("0", "fade"), {plain[0].fade}));
}

DEVICE_SUITE(OwnAlgorithmsIn16Bits, NarrowPlaces);

TYPED_TEST(OwnAlgorithmsIn16Bits, AWholeMatrixStageWorksInFloat) {
  for (const Rounding rounding : {Rounding::kMasterCopy, Rounding::kStochastic}) {
    const bool stochastic = rounding == Rounding::kStochastic;
    if (stochastic && TypeParam::kPlace.type == ElementType::kFloat16) continue;
    PlainOrnate plain{4, Values(8, 1)};
    const Values g{1, -2, 0.5, 4, 0, 1, 2, -1};
    const auto value = TypeParam::matrix(2, 4, plain.w);
    Optimizer optimizer(withKernels(Ornate{}), {rounding});
    optimizer.add("w", value, TypeParam::matrix(2, 4, g));
    optimizer.step();
    plain.step(g, 1, false);
    EXPECT_TRUE(near(value, plain.w, 0x1p-7));
    EXPECT_TRUE(near(optimizer.state("w", "rows"), plain.rows, 1e-6));
  }
}

TYPED_TEST(OwnAlgorithms, ARateAndADecayReadFromTheSettingsFollowTheScheduleAndTheOptions) {
  const auto value = TypeParam::row({1});
  Optimizer optimizer(withKernels(Careless{.rate = 1, .decay = 4}));
  optimizer.add("w", value, TypeParam::row({3}), {.rateScale = 0.5, .weightDecay = 0.5});
  optimizer.setSchedule(Schedule().withWarmup(4));
  optimizer.step();
  EXPECT_TRUE(near(value, {1 - 0.125 - 0.125 * 0.5}, TypeParam::tolerance()));
}

TYPED_TEST(OwnAlgorithms, ANormOrSumThatWasNotDeclaredIsRefusedBeforeAnyStep) {
  const auto refusesTo = [](int32_t read, const std::string& advice) {
    const Algorithm careless = withKernels(Careless{.readsUndeclared = read});
    Optimizer optimizer(withKernels(Careless{}));
    EXPECT_TRUE(refuses([&] { const Optimizer other(careless); }, {advice}));
    EXPECT_TRUE(refuses([&] { optimizer.addGroup("more", careless); }, {advice}));
    EXPECT_TRUE(refuses([&] { optimizer.setSettings(careless); }, {advice}));
  };
  refusesTo(1, "add kValueNorm");
  refusesTo(2, "add kDirectionNorm");
  refusesTo(3, "kSums");
}

}  // namespace
}  // namespace gradstep::test
