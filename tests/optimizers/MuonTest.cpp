#include "support/NewtonSchulz.h"
#include "support/TestModel.h"

namespace gradstep::test {
namespace {

void muon(Values& w, const Values& g, Values& m, size_t width, double eta, double lambda, double mu,
          int32_t iterations = 5) {
  Values x(w.size());
  for (size_t i = 0; i < w.size(); ++i) {
    m[i] = mu * m[i] + (1 - mu) * g[i];
    x[i] = (1 - mu) * g[i] + mu * m[i];
  }
  x = plainNewtonSchulz(x, width, {iterations});
  const double k = std::sqrt(std::max(1.0, static_cast<double>(w.size()) / std::pow(width, 2)));
  for (size_t i = 0; i < w.size(); ++i) w[i] = w[i] * (1 - eta * lambda) - eta * k * x[i];
}

const UpdateSpec kUpdate{
    "muonApply",
    {{"value"}, readOnly("grad"), {"mom"}},
    {rate(), {"weightDecay", 0.05}, momentum("momentum"), whole("iterations", 4, {-1, 101})},
    calling([](auto& m, const Values& s) {
      muonApply(m[0], m[1], m[2],
                {.learningRate = s[0],
                 .weightDecay = s[1],
                 .momentum = s[2],
                 .iterations = static_cast<int32_t>(s[3]),
                 .tensorCores = false});
    }),
    [](std::vector<Values>& x, const Values& s) {
      muon(x[0], x[1], x[2], static_cast<size_t>(s[4]), s[0], s[1], s[2],
           static_cast<int32_t>(s[3]));
    },
    false};
TEST_UPDATE(Muon, kUpdate);

const AlgorithmSpec kAlgorithm{
    Muon{.learningRate = 0.1, .weightDecay = 0.05, .momentum = 0.8, .tensorCores = false},
    "muon",
    0.1,
    0.05,
    {"m"},
    [](Plain& p) { muon(p.w, p.g, p.state[0], p.width, p.rate, p.decay, 0.8); },
    false};
TEST_ALGORITHM(Muon, kAlgorithm);

DEVICE_SUITE(MuonTest, AllPlaces);

TYPED_TEST(MuonTest, FollowsTheTrajectoriesOfPyTorchInDouble) {
  expectReferenceTrajectory("muon", TypeParam::kPlace);
}

TYPED_TEST(MuonTest, EndsWithinBfloat16sErrorOfPyTorchAsItShips) {
  const ReferenceCase reference = referenceCases("muon_in_bfloat16").at(0);
  Optimizer optimizer("muon", reference.settings.at("learningRate"));
  Values ours = valuesOf(follow(reference, optimizer, TypeParam::kPlace));
  Values theirs = reference.out[0];
  for (size_t i = 0; i < ours.size(); ++i) {
    const double decayed = reference.in[0][i] * std::pow(1 - 0.1 * 0.1, 3);
    ours[i] -= decayed;
    theirs[i] -= decayed;
  }
  EXPECT_LT(distance(ours, theirs), 0.04);
}

TYPED_TEST(MuonTest, TakesZeroHugeAndRankOneGradients) {
  // Five iterations take a singular value of 1 to this.
  constexpr double kOfOne = 0.6964364094697522;
  for (const double g : {0.0, 1.0, 3e38}) {
    const auto value = TypeParam::zeros(16, 4);
    Optimizer optimizer(Muon{.learningRate = 1, .momentum = 0, .tensorCores = false});
    optimizer.add("w", value, TypeParam::filled(16, 4, g), {.shape = {16, 1, 2, 2}});
    optimizer.step();
    EXPECT_TRUE(near(value, Values(64, g == 0 ? 0 : -kOfOne * 2 / 8), 1e-4)) << g;
    EXPECT_EQ(optimizer.stateBytes(), 0U);
  }
}

TYPED_TEST(MuonTest, AZeroGradientNeedsNeitherEpsilonNorIterations) {
  const auto value = TypeParam::zeros(100, 1);
  muonApply(value, value.clone(), value.clone(), {.iterations = 0, .epsilon = 0});
  EXPECT_TRUE(equals(value, Values(100)));
}

TYPED_TEST(MuonTest, MatricesOfOneShapeStepTogetherAsEachDoesAlone) {
  struct Matrix {
    AnyMatrix value;
    Plain plain;
  };
  const Place narrow{ElementType::kBfloat16, TypeParam::kPlace.gpu};
  Optimizer optimizer(AdamW{});
  for (const int32_t iterations : {5, 2}) {
    optimizer.addGroup(
        std::to_string(iterations),
        Muon{
            .learningRate = 0.1, .weightDecay = 0, .iterations = iterations, .tensorCores = false});
  }
  std::map<std::string, Matrix> matrices;
  // The shapes, groups and types interleave, and some gradients are missing or not numbers.
  for (size_t i = 0; i < 30; ++i) {
    const size_t width = std::array<size_t, 3>{3, 7, 21}[i % 3];
    const std::string name = std::to_string(i);
    const AnyMatrix value =
        (i % 4 == 0 ? narrow : TypeParam::kPlace).matrix(63 / width, width, Values(63));
    Matrix& matrix = matrices[name] = {value, {Values(63)}};
    matrix.plain.rate = 0.1 * static_cast<double>(1 + i % 2);
    visitMatrix(value, [&](const auto& typed) {
      optimizer.addWithoutGrad(
          name, typed, {.rateScale = matrix.plain.rate * 10, .group = i % 5 == 0 ? "2" : "5"});
    });
    optimizer.add("bias " + name, TypeParam::row({1}), TypeParam::row({1}));
  }
  const int threads = getNumThreads();
  for (uint64_t step = 1; step <= 3; ++step) {
    // A CPU stacks a matrix for each thread, and these are more than its workspace was made for.
    setNumThreads(threads + static_cast<int>(step) - 1);
    if (step == 3) optimizer.remove("1"), matrices.erase("1");
    for (auto& [name, matrix] : matrices) {
      const size_t i = std::stoul(name), width = matrix.value.getWidth();
      Values g = randomValues(63, 100 * step + i);
      if (i == 7) g[0] = kNaN;
      optimizer.setGrad(name, TypeParam::matrix(63 / width, width, g));
      if ((i + step) % 7 == 0) {
        optimizer.dropGrad(name);
      } else {
        muon(matrix.plain.w, g, matrix.plain.state[0], width, matrix.plain.rate, 0, 0.95,
             i % 5 == 0 ? 2 : 5);
      }
    }
    optimizer.step();
  }
  setNumThreads(threads);
  for (const auto& [name, matrix] : matrices) {
    const bool hasMaster = std::stoul(name) % 4 == 0;
    EXPECT_TRUE(hasMaster ? near(optimizer.readState(name, "master"), matrix.plain.w, 1e-5)
                          : near(matrix.value, matrix.plain.w, 3 * TypeParam::tolerance()))
        << name;
  }
}

TYPED_TEST(MuonTest, OneWorkspaceServesEveryMatrix) {
  typename TypeParam::M workspace;
  const auto apply = [&](size_t height) {
    const auto value = TypeParam::zeros(height, 8);
    muonApply(value, value.clone(), value.clone(), {}, &workspace);
    return workspace.getData();
  };
  const auto* const forTheLargest = apply(40);
  EXPECT_EQ(apply(8), forTheLargest);
  EXPECT_EQ(apply(40), forTheLargest);
}

}  // namespace
}  // namespace gradstep::test
