// The weights that eval() shows and files hold, where the values are only a point in training; and
// writes between eval() and train().

#include "checkpoint/ForeignFile.h"
#include "support/TestModel.h"

namespace gradstep::test {
namespace {

/// Under a rate of 0.1 and a momentum of 0.9, a gradient of 1 and then `idle` steps without any.
double coasted(int idle) { return std::pow(0.9, idle + 1) - 1; }

template <class P>
class Evaluation : public DeviceTest<P> {
 protected:
  using Narrow = On<bfloat16, P::kPlace.gpu>;

  /// As a program that has no optimizer reads it.
  Values weightsInFile(size_t height = 1, size_t width = 1) const {
    const CpuMatrixT<double> matrix(height, width);
    Weights weights;
    weights.add("w", matrix);
    weights.load(path);
    return valuesOf(matrix);
  }

  /// Calls check(weights) on those of eval() and of both kinds of file, in both modes.
  void forEachExport(Optimizer& optimizer, const AnyMatrix& value,
                     const std::function<void(const Values&)>& check) const {
    for (const bool evaluating : {true, false}) {
      evaluating ? optimizer.eval() : optimizer.train();
      optimizer.save(path);
      check(weightsInFile(value.getHeight(), value.getWidth()));
      optimizer.saveWeights(path, {.type = WeightType::kDouble});
      check(weightsInFile(value.getHeight(), value.getWidth()));
      if (evaluating && !detail::is16Bit(viewOf(value).type)) check(valuesOf(value));
    }
  }

  template <class T>
  static Optimizer laggingTable(const BaseMatrixT<T>& table, const OptimizerOptions& options = {}) {
    Optimizer optimizer(SparseMomentum{0.1, 0.9}, options);
    optimizer.addSparse("w", table);
    return optimizer;
  }

  static void touch(Optimizer& optimizer, const std::vector<int64_t>& rows, size_t width) {
    optimizer.setSparseGrad("w", rowsOf(rows), P::filled(rows.size(), width, 1));
    optimizer.step();
  }

  TemporaryDirectory directory;
  std::filesystem::path path = directory / "file";
};
TYPED_TEST_SUITE(Evaluation, FloatPlaces, PlaceNames);

TYPED_TEST(Evaluation, ATableIsShownAndSavedWithItsIdleStepsMadeUp) {
  const auto check = [this](const auto& table) {
    Optimizer optimizer = this->laggingTable(table);
    this->touch(optimizer, {0}, 1);
    for (int step = 1; step < 50; ++step) optimizer.step();
    this->forEachExport(optimizer, table,
                        [](const Values& w) { EXPECT_TRUE(near(w, {-0.994846}, 1e-6)); });
  };
  check(TypeParam::row({0}));
  check(TestFixture::Narrow::row({0}));
}

TYPED_TEST(Evaluation, ATableWithGapsIsRightWhereItsRowsSpanPiecesOfTheFile) {
  constexpr size_t kWidth = 30'011;
  const auto table = TypeParam::matrix(4, kWidth, Values(4 * kWidth), {1, 2});
  Optimizer optimizer = this->laggingTable(table);
  for (const int64_t row : {2, 0, 3}) this->touch(optimizer, {row}, kWidth);
  Values expected;
  for (const double x : {coasted(1), 0.0, coasted(2), coasted(0)})
    expected.insert(expected.end(), kWidth, x);
  optimizer.save(this->path);
  EXPECT_TRUE(near(this->weightsInFile(4, kWidth), expected, 1e-6));
  optimizer.eval();
  EXPECT_TRUE(near(table, expected, 1e-6));
  EXPECT_TRUE(fenceStands(table, {1, 2}));
}

TYPED_TEST(Evaluation, ScheduleFreeFilesHoldTheAverageWithAllItsDigits) {
  const auto check = [this](const auto& value) {
    Optimizer optimizer(ScheduleFreeAdamW{0.1});
    optimizer.add("w", value, TypeParam::row({1}));
    for (int step = 0; step < 20; ++step) optimizer.step();
    // The mean of -0.1, -0.2 and so on to -2.
    this->forEachExport(optimizer, value,
                        [](const Values& w) { EXPECT_TRUE(near(w, {-1.05}, 2e-6)); });
    optimizer.saveWeights(this->path);
    EXPECT_TRUE(near(this->weightsInFile(), {-1.05}, 0x1p-8));
  };
  check(TypeParam::row({0}));
  check(TestFixture::Narrow::row({0}));
  check(On<double, TypeParam::kPlace.gpu>::row({0}));
}

TYPED_TEST(Evaluation, SavingEvaluatingAndResumingChangeNoBitOfATablesRun) {
  const auto check = [this](const auto& start, const OptimizerOptions& options) {
    const auto a = start.clone(), b = start.clone(), c = start.clone();
    Optimizer unbroken = this->laggingTable(a, options), saver = this->laggingTable(b, options);
    for (int64_t step = 0; step < 12; ++step) {
      saver.saveWeights(this->path);
      if (step % 2 == 0) saver.eval();
      saver.save(this->path);
      saver.train();
      Optimizer resumed = this->laggingTable(c, options);
      resumed.load(this->path);
      for (Optimizer* each : {&unbroken, &saver, &resumed})
        this->touch(*each, {step * step % 7}, 3);
      ASSERT_EQ(valuesOf(b), valuesOf(a));
      ASSERT_TRUE(snapshotOf(saver) == snapshotOf(unbroken));
      ASSERT_TRUE(snapshotOf(resumed) == snapshotOf(unbroken));
    }
  };
  const auto start = TypeParam::matrix(7, 3, randomValues(21, 1));
  check(start, {});
  check(start.template cast<bfloat16>(), {});
  check(start.template cast<bfloat16>(), {Rounding::kStochastic});
}

TYPED_TEST(Evaluation, ATensorThatLeavesItsStateBehindIsLoadedWithItsTrueWeights) {
  Optimizer saver = this->laggingTable(TestFixture::Narrow::row({0}));
  this->touch(saver, {0}, 1);
  saver.step();
  saver.save(this->path);
  const auto frozen = TypeParam::row({5});
  Optimizer loader(SparseMomentum{});
  loader.addBuffer("w", frozen);
  loader.load(this->path, {.strict = false});
  EXPECT_TRUE(near(frozen, {coasted(1)}, 1e-6));
}

TYPED_TEST(Evaluation, ATableThatIsUpToDateIsNeitherCopiedNorSavedTwice) {
  Optimizer optimizer = this->laggingTable(TypeParam::zeros(5000, 1));
  this->touch(optimizer, {0}, 1);
  optimizer.catchUp();
  const size_t bytes = optimizer.stateBytes();
  optimizer.eval();
  optimizer.save(this->path);
  EXPECT_EQ(optimizer.stateBytes(), bytes);
  EXPECT_EQ(listWeights(this->path).size(), 3U);
}

TYPED_TEST(Evaluation, AWriteIsKeptInTheRunAndItsCheckpointAndTheOthersGetTheirBitsBack) {
  for (const ElementType type :
       {ElementType::kFloat, ElementType::kDouble, ElementType::kBfloat16, ElementType::kFloat16}) {
    for (const bool moving : {true, false}) {
      const Place place{type, TypeParam::kPlace.gpu};
      const auto made = [&](const AnyMatrix& value) {
        Optimizer optimizer(moving ? "adamw" : "schedule_free_adamw", 0.1);
        optimizer.add("w", value, place.matrix(2, 2, {1, -2, 3, 4}));
        if (moving) optimizer.keepAverage(0.5);
        return optimizer;
      };
      const AnyMatrix value = place.matrix(2, 2, Values(4), {1, 1}),
                      loaded = place.matrix(2, 2, Values(4));
      Optimizer optimizer = made(value), resumed = made(loaded);
      for (int step = 0; step < 5; ++step) optimizer.step();
      Values trained = valuesOf(value);
      optimizer.eval();
      Values shown = valuesOf(value);
      shown[2] = trained[2] = 9;
      setValues(value, shown);
      if (moving) optimizer.save(this->path);
      optimizer.train();
      EXPECT_EQ(valuesOf(value), trained);
      optimizer.eval();
      EXPECT_EQ(valuesOf(value), shown);
      if (!moving) optimizer.save(this->path);
      optimizer.train();

      resumed.load(this->path);
      EXPECT_EQ(valuesOf(loaded), trained);
      optimizer.step();
      resumed.step();
      EXPECT_NEAR(valuesOf(value)[2], 9, 0.13);  // a master copy has followed
      EXPECT_TRUE(snapshotOf(resumed) == snapshotOf(optimizer));
    }
  }
}

TYPED_TEST(Evaluation, AChangeToTheAverageIsNoWrite) {
  const auto value = TypeParam::row({0});
  Optimizer optimizer(Sgd{1});
  optimizer.add("w", value, TypeParam::row({1}));
  optimizer.keepAverage(0.5);
  optimizer.step();
  optimizer.step();
  optimizer.eval();
  EXPECT_TRUE(equals(optimizer.state("w", "training"), {-2}));
  optimizer.state("w", "average").assign(7);
  optimizer.train();
  EXPECT_TRUE(equals(value, {-2}));
}

TYPED_TEST(Evaluation, AWriteToALaggingRowOwesNoIdleSteps) {
  const auto table = TypeParam::zeros(3, 2);
  Optimizer optimizer = this->laggingTable(table);
  this->touch(optimizer, {0, 1, 2}, 2);
  optimizer.step();
  optimizer.eval();
  table.subMatrix(1, 2, 0, 1).assign(9);
  optimizer.catchUp("w", rowsOf({2}));  // as a forward pass does
  EXPECT_TRUE(near(table, {-0.19, -0.19, 9, -0.19, -0.19, -0.19}, 1e-6));
  optimizer.train();
  EXPECT_TRUE(near(table, {-0.1, -0.1, 9, -0.19, -0.19, -0.19}, 1e-6));
  optimizer.step();
  optimizer.catchUp();
  EXPECT_TRUE(near(table, {-0.271, -0.271, 9 - 0.081, -0.271, -0.271, -0.271}, 1e-6));
}

TYPED_TEST(Evaluation, AMomentumThatChangesMeanwhileLeavesIdleStepsToTheOldOne) {
  const auto table = TypeParam::row({0});
  Optimizer optimizer = this->laggingTable(table);
  this->touch(optimizer, {0}, 1);
  optimizer.step();
  optimizer.eval();
  optimizer.setSettings(SparseMomentum{0.1, 0.5});
  optimizer.train();
  optimizer.step();
  optimizer.catchUp();
  EXPECT_TRUE(near(table, {-0.19 - 0.045}, 1e-6));
}

}  // namespace
}  // namespace gradstep::test
