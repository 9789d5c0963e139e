#include <bit>

#include "gradstep/optimizers/storage/Codecs.h"
#include "support/TestModel.h"

namespace gradstep::test {
namespace {

DEVICE_SUITE(SplitValues, NarrowPlaces);

TYPED_TEST(SplitValues, KeepsEpsilonFromRoundingToZero) {
  // float16 holds this gradient, but would round an epsilon of 1e-8 to 0, and then step by 0.1.
  const double g = 0x1p-24;
  const auto value = TypeParam::row({0.5, 0.5});
  Optimizer optimizer("adam", 0.1);
  optimizer.add("w", value, TypeParam::row({0, g}));
  optimizer.step();
  EXPECT_TRUE(near(optimizer.readState("w", "master"), {0.5, 0.5 - 0.1 * g / (g + 1e-8)}, 1e-6));
  EXPECT_EQ(valuesOf(value)[0], 0.5);
}

TYPED_TEST(SplitValues, KeepsUpdatesThatWouldRoundAway) {
  const auto value = TypeParam::row({1});
  Optimizer optimizer(AdamW{});
  optimizer.add("w", value, TypeParam::row({0}));
  for (int step = 0; step < 1000; ++step) optimizer.step();
  EXPECT_TRUE(near(optimizer.readState("w", "master"), {0.99005}, 3e-5));
  EXPECT_TRUE(near(value, {0.99005}, 0x1p-9));
  EXPECT_EQ(optimizer.stateBytes(), 10U);
}

/// The gap between the type's numbers from 1 to 2.
template <class P>
constexpr double kPlaceOf = P::kPlace.type == ElementType::kBfloat16 ? 0x1p-7 : 0x1p-10;

TYPED_TEST(SplitValues, AnEditCountsAtOnceAndLeavesTheOthersTheirDigits) {
  const auto value = TypeParam::matrix(2, 1, {1, 1}, {1, 1});
  Optimizer optimizer("sgd", 1e-4);
  optimizer.add("w", value, TypeParam::filled(2, 1, 1));
  for (int step = 0; step < 100; ++step) {
    const double edit = 1.25 + step % 4 / 8.0;
    value.subRowMatrix(0, 1).assign(static_cast<float>(edit));
    optimizer.step();
    EXPECT_NEAR(valuesOf(optimizer.readState("w", "master"))[0], edit - 1e-4,
                kPlaceOf<TypeParam> / 2 + 1e-7);
  }
  EXPECT_NEAR(valuesOf(optimizer.readState("w", "master"))[1], 0.99, 1e-5);
}

TYPED_TEST(SplitValues, NoOldRemainderSpoilsAZeroAnInfinityOrANan) {
  const Values edits{0, -0.0, kInf, -kInf, kNaN};
  forEachIsa(TypeParam::kPlace, [&] {
    for (const double remainder : {-0.25, 0.25}) {
      const auto value = TypeParam::zeros(1, 5);
      Optimizer optimizer("adamax", 1);
      optimizer.add("w", value, TypeParam::zeros(1, 5));
      optimizer.writeState("w", "master",
                           On<float, false>::filled(1, 5, 1.5 + remainder * kPlaceOf<TypeParam>));
      setValues(value, edits);
      optimizer.step();
      EXPECT_TRUE(equals(value, edits));
    }
  });
}

TYPED_TEST(SplitValues, HoldEveryDigitAndRoundTiesAwayFromZero) {
  constexpr double kPlace = kPlaceOf<TypeParam>;
  const auto value = TypeParam::zeros(1, 5);
  const Values weights{1 + kPlace / 2, -1 - kPlace / 2, 1 + kPlace / 2 - 0x1p-23, 2 - 0x1p-23,
                       0x1.fffffep-14};
  Optimizer optimizer("sgd", 1);
  optimizer.addWithoutGrad("w", value);
  optimizer.writeState("w", "master", On<float, false>::row(weights));
  EXPECT_TRUE(equals(optimizer.readState("w", "master"), weights));
  EXPECT_TRUE(equals(value, {1 + kPlace, -1 - kPlace, 1, 2, 0x1p-13}));
  EXPECT_TRUE(refuses([&] { optimizer.state("w", "master"); }, {"int16", "readState"}));
}

TYPED_TEST(SplitValues, TakesAFilesDigitsAndKeepsNoneOfItsOwn) {
  const TemporaryDirectory directory;
  Optimizer saver(Sgd{});
  saver.addWithoutGrad("w", On<float, false>::row({1, 1 + 0x1p-12}));
  saver.save(directory / "file");
  Optimizer optimizer(Sgd{0x1p-14});
  optimizer.add("w", TypeParam::row({1, 1}), TypeParam::row({1, 1}));
  optimizer.step();
  optimizer.loadWeights(directory / "file");
  EXPECT_TRUE(equals(optimizer.readState("w", "master"), {1, 1 + 0x1p-12}));
}

TYPED_TEST(SplitValues, TakesFloatRowsForATable) {
  Optimizer optimizer(Sgd{1});
  optimizer.addSparse("table", TypeParam::zeros(2, 1));
  optimizer.setSparseGrad("table", rowsOf({1}), TypeParam::row({1}));
  optimizer.addSparseGrad("table", rowsOf({1}),
                          On<float, TypeParam::kPlace.gpu>::row({1 + 0x1p-20}));
  optimizer.step();
  EXPECT_TRUE(equals(optimizer.readState("table", "master"), {0, -2 - 0x1p-20}));
}

TYPED_TEST(SplitValues, ServesSparseTables) {
  const auto table = TypeParam::filled(3, 2, 1);
  Optimizer optimizer(SparseMomentum{0x1p-14, 0.5});
  optimizer.addSparse("table", table);
  optimizer.catchUp();
  optimizer.setSparseGrad("table", rowsOf({1, 1}), TypeParam::matrix(2, 2, {1, 1024, 1, 1024}));
  optimizer.step();
  optimizer.step();
  optimizer.catchUp();
  EXPECT_TRUE(
      equals(optimizer.readState("table", "master"), {1, 1, 1 - 3 * 0x1p-14, 0.8125, 1, 1}));
  EXPECT_TRUE(equals(table, {1, 1, 1, 0.8125, 1, 1}));
}

using Bfloat16Places = testing::Types<On<bfloat16, false>, On<bfloat16, true>>;
DEVICE_SUITE(StochasticRounding, Bfloat16Places);

DEVICE_SUITE(SplitBfloat16, Bfloat16Places);

TYPED_TEST(SplitBfloat16, EveryAlgorithmHasTheBitsOfAFloatRun) {
  for (const std::string_view name : algorithmNames()) {
    Optimizer narrow(name, 0.01), wide(name, 0.01);
    const TestModel split(narrow, TypeParam::kPlace, 1100);
    const TestModel floats(wide, {ElementType::kFloat, TypeParam::kPlace.gpu}, 1100);
    split.run(narrow, 1, 3, {.maxGradNorm = 1});
    floats.run(wide, 1, 3, {.maxGradNorm = 1});
    for (const TestModel::Tensor& tensor : floats.tensors)
      EXPECT_TRUE(equals(narrow.readState(tensor.name, "master"), valuesOf(tensor.value))) << name;
  }
}

TYPED_TEST(SplitBfloat16, HasTheNormsOfAFloatRunAtEveryLength) {
  const Place floats{ElementType::kFloat, TypeParam::kPlace.gpu};
  for (size_t length = 17; length < 1400; length += 53) {
    const Values start = randomValues(length, length);
    const AnyMatrix value = floats.matrix(1, length, start);
    const AnyMatrix grad = floats.matrix(1, length, randomValues(length, 1));
    Optimizer narrow(Lamb{.learningRate = 0.5}), wide(Lamb{.learningRate = 0.5});
    wide.add("w", value, grad);
    narrow.add("w", TypeParam::zeros(1, length), grad);
    narrow.writeState("w", "master", value);
    narrow.step();
    wide.step();
    EXPECT_TRUE(equals(narrow.readState("w", "master"), valuesOf(value))) << length;
  }
}

TYPED_TEST(StochasticRounding, IsUnbiasedInTheValueAndInEachState) {
  constexpr size_t kCount = 1 << 16;
  for (const double rate : {0.001, 0.0302, 0.37}) {
    auto value = TypeParam::filled(1, kCount, -1);
    Optimizer optimizer(Adam{rate, 0.9, 0.999, 0}, {Rounding::kStochastic, 3});
    optimizer.add("w", value, TypeParam::filled(1, kCount, 3));
    optimizer.step();
    const std::array<std::pair<typename TypeParam::M, double>, 3> results{
        {{value, -1 - rate},
         {optimizer.state<bfloat16>("w", "m"), 0.3},
         {optimizer.state<bfloat16>("w", "v"), 0.009}}};
    for (const auto& [matrix, exact] : results) {
      const double spacing = std::ldexp(1, std::ilogb(exact) - 7);
      EXPECT_TRUE(near(matrix, Values(kCount, exact), spacing));
      EXPECT_NEAR(matrix.getSum() / kCount, exact, 5 * spacing / 2 / std::sqrt(kCount));
    }
    EXPECT_EQ(optimizer.stateBytes(), 4 * kCount);
  }
}

TYPED_TEST(StochasticRounding, KeepsUpdatesThatWouldRoundAway) {
  const auto value = TypeParam::filled(1, 2048, 1);
  Optimizer optimizer(AdamW{}, {Rounding::kStochastic});
  optimizer.add("w", value, TypeParam::zeros(1, 2048));
  for (int step = 0; step < 1000; ++step) optimizer.step();
  // Each element falls by 2^-8 a Poisson number of times, 2.55 on average.
  EXPECT_NEAR(value.getSum() / 2048, 0.99005, 5 * 0x1p-8 * std::sqrt(2.55 / 2048));
  double variance = 0;
  for (const double w : valuesOf(value)) variance += std::pow((w - 0.99005) * 256, 2) / 2048;
  EXPECT_NEAR(variance, 2.55, 0.45);
}

TYPED_TEST(StochasticRounding, LetsInfinitiesAndNansThrough) {
  Values gradients;
  for (int i = 0; i < 333; ++i) gradients.insert(gradients.end(), {kInf, -kInf, kNaN});
  forEachIsa(TypeParam::kPlace, [&] {
    Optimizer optimizer(SparseMomentum{1, 0.5}, {Rounding::kStochastic});
    const auto value = TypeParam::zeros(1, gradients.size());
    optimizer.add("w", value, TypeParam::row(gradients));
    optimizer.step();
    Values expected = gradients;
    for (double& x : expected) x = -x;
    EXPECT_TRUE(equals(value, expected));
    EXPECT_TRUE(equals(optimizer.state<bfloat16>("w", "m"), expected));
  });
  for (const uint32_t nan : {0x7fffffffU, 0xffffffffU, 0x7f800001U}) {
    const auto x = std::bit_cast<float>(nan);
    EXPECT_TRUE(std::isnan(std::bit_cast<float>(detail::roundStochastically(x, 0) << 16)));
    EXPECT_TRUE(std::isnan(float{bfloat16(x)}));
  }
}

TYPED_TEST(StochasticRounding, DependsOnSeedAndElementButNotOnLayoutOrDevice) {
  const auto train = [](bool gpu, Layout layout, uint64_t seed) {
    const Place place{ElementType::kBfloat16, gpu};
    const AnyMatrix value = place.matrix(7, 301, Values(2107, 1), layout);
    Optimizer optimizer(Sgd{0x1p-10}, {Rounding::kStochastic, seed});
    optimizer.add("w", value, place.matrix(7, 301, Values(2107, 1)));
    for (int step = 0; step < 3; ++step) optimizer.step();
    return valuesOf(value);
  };
  const Values expected = train(false, {}, 1);
  forEachIsa(TypeParam::kPlace, [&] {
    EXPECT_TRUE(equals(train(TypeParam::kPlace.gpu, {}, 1), expected));
    EXPECT_TRUE(equals(train(TypeParam::kPlace.gpu, {1, 2}, 1), expected));
  });
  EXPECT_FALSE(equals(train(TypeParam::kPlace.gpu, {}, 2), expected));
}

TEST(StochasticRoundingOfFloat16, IsRefused) {
  Optimizer optimizer(Adam{}, {Rounding::kStochastic});
  EXPECT_TRUE(
      refuses([&] { optimizer.add("w", CpuMatrixT<float16>(1, 1), CpuMatrixT<float16>(1, 1)); },
              {"\"w\"", "bfloat16"}));
}

}  // namespace
}  // namespace gradstep::test
