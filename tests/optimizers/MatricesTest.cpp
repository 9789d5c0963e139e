// ParameterOptions::matrices: a value that is several matrices, one under another.

#include "MuonFormula.h"
#include "support/OwnAlgorithms.h"
#include "support/TestModel.h"

namespace gradstep::test {
namespace {

struct Layered {
  /// Of the value.
  size_t height;
  size_t width;
  Shape shape;
  size_t matrices;
  /// What each of them must be taken as.
  detail::Extent each;
};

const std::vector<Layered> kCases{
    {12, 4, {}, 3, {4, 4}},            // a fused QKV weight
    {12, 4, {12, 4}, 6, {2, 4}},       // its heads
    {12, 4, {}, 12, {1, 4}},           // single rows
    {3, 12, {3, 6, 2}, 3, {6, 2}},     // experts, as the bindings give them
    {18, 2, {3, 6, 2}, 3, {6, 2}},     // the same, by their own rows
    {3, 12, {3, 6, 2}, 6, {3, 2}},     // each with two fused layers
    {3, 12, {3, 6, 2}, 1, {3, 12}},    // a Conv1d
    {1, 12, {1, 6, 2}, 1, {6, 2}},     // a single expert
    {6, 8, {6, 2, 2, 2}, 3, {2, 8}},   // three fused filters
    {2, 36, {2, 3, 4, 3}, 6, {4, 3}},  // experts of two layers
    {2100, 2, {}, 1050, {2, 2}}};      // more than go through the iteration at once

DEVICE_SUITE(MatricesTest, AllPlaces);

TYPED_TEST(MatricesTest, EachIsOrthogonalizedAndScaledByItself) {
  for (const bool normalizes : {false, true}) {
    Algorithm algorithm(normalizes ? "normuon" : "muon", 0.1);
    algorithm.set("tensorCores", 0);
    Optimizer optimizer(algorithm);
    std::vector<Plain> plains;
    std::vector<AnyMatrix> values;
    for (const Layered& c : kCases) {
      if (TypeParam::kPlace.gpu && c.matrices > 100 &&
          (normalizes || TypeParam::kPlace.type == ElementType::kDouble))
        break;  // the emulator is slow
      plains.push_back({.w = randomValues(c.height * c.width, plains.size()),
                        .rate = 0.1,
                        .decay = 0.1,
                        .width = c.each.width});
      values.push_back(TypeParam::matrix(c.height, c.width, plains.back().w, {.gap = 1}));
      optimizer.addWithoutGrad(std::to_string(values.size() - 1), values.back(),
                               {.shape = c.shape, .matrices = c.matrices});
    }
    for (uint64_t step = 1; step <= 2; ++step) {
      for (size_t i = 0; i < values.size(); ++i) {
        plains[i].g = randomValues(plains[i].w.size(), 100 * step + i);
        optimizer.setGrad(std::to_string(i),
                          TypeParam::matrix(kCases[i].height, kCases[i].width, plains[i].g));
        MuonFormula{.momentum = 0.95,
                    .beta2 = normalizes ? std::optional(0.95) : std::nullopt,
                    .height = kCases[i].each.height}(plains[i]);
      }
      optimizer.step();
    }
    for (size_t i = 0; i < values.size(); ++i)
      EXPECT_TRUE(near(values[i], plains[i].w, 10 * TypeParam::tolerance()))
          << algorithm.name() << " " << i;
  }
}

// OwnAlgorithmTest holds Ornate to its formula on single matrices.
TYPED_TEST(MatricesTest, ATransformThatTakesNoStacksGetsOneAtATimeWithItsOwnLines) {
  const Values start = randomValues(24, 1);
  const auto whole = TypeParam::matrix(6, 4, start), parts = TypeParam::matrix(6, 4, start);
  const auto grad = TypeParam::matrix(6, 4, randomValues(24, 2));
  Optimizer optimizer(withKernels(Ornate{}));
  optimizer.add("whole", whole, grad.clone(), {.matrices = 2});
  for (const size_t first : {0U, 3U})
    optimizer.add(std::to_string(first), parts.subRowMatrix(first, first + 3),
                  grad.subRowMatrix(first, first + 3));
  for (int step = 0; step < 3; ++step) optimizer.step();
  EXPECT_NE(valuesOf(whole), start);
  EXPECT_TRUE(near(whole, valuesOf(parts), TypeParam::tolerance()));
  EXPECT_EQ(optimizer.stateShape("whole", "columns"), Shape{8});
}

TEST(Matrices, ANumberThatDoesNotFitIsRefused) {
  const CpuMatrix value(6, 4), grad(6, 4);
  Optimizer optimizer(Muon{});
  optimizer.addGroup("rest", AdamW{});
  const auto refusesAdding = [&](const ParameterOptions& options, const char* words) {
    return refuses([&] { optimizer.add("w", value, grad, options); }, {"\"w\"", words});
  };
  EXPECT_TRUE(refusesAdding({.matrices = 4}, "do not make 4 matrices"));
  EXPECT_TRUE(refusesAdding({.matrices = 12}, "do not make 12 matrices"));
  EXPECT_TRUE(refusesAdding({.matrices = 0}, "do not make 0 matrices"));
  EXPECT_TRUE(
      refusesAdding({.group = "rest", .matrices = 2}, "adamw does not go by whole matrices"));
  optimizer.add("w", value, grad, {.matrices = 3});
  optimizer.setOptions("w", optimizer.options("w"));
  EXPECT_TRUE(refuses([&] { optimizer.setOptions("w", {.matrices = 2}); }, {"matrices", "fixed"}));
  EXPECT_TRUE(refuses(
      [&] {
        optimizer.resize("w", CpuMatrix(3, 4), rowsOf({0, 1, 2}));
      },
      {"3 matrices"}));
  EXPECT_EQ(optimizer.options("w").matrices, 3U);
}

TEST(Matrices, ALoadTakesAnotherNumberOnlyIfAsked) {
  const TemporaryDirectory directory;
  const auto made = [](std::optional<size_t> matrices) {
    Optimizer optimizer(Muon{});
    optimizer.addWithoutGrad("w", CpuMatrix(6, 4), {.matrices = matrices});
    return optimizer;
  };
  made(3).save(directory / "three");
  made(3).load(directory / "three");
  Optimizer other = made(std::nullopt);
  EXPECT_TRUE(
      refuses([&] { other.load(directory / "three"); }, {"matrices = 3 in the file, but 1 here"}));
  other.load(directory / "three", {.keepSettings = true});
  EXPECT_EQ(other.options("w").matrices, std::nullopt);
}

}  // namespace
}  // namespace gradstep::test
