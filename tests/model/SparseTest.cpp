#include <random>

#include "support/TestModel.h"

namespace gradstep::test {
namespace {

DEVICE_SUITE(SparseRows, AllPlaces);

TYPED_TEST(SparseRows, MatchTheDenseStepBesideDenseTensorsAndUnderClipping) {
  constexpr size_t kRows = 1500;
  for (const std::string name : {"sgd", "adagrad", "proximal_adagrad", "wngrad", "rmsprop",
                                 "decayed_adagrad", "sparse_momentum"}) {
    const size_t width = name == "adagrad" ? 300 : 5;
    const size_t height = kRows * 5 / width;
    const Values start = randomValues(height * width, 1);
    const auto table = TypeParam::matrix(height, width, start, {1, 1});
    const auto twin = TypeParam::matrix(height, width, start);
    const auto twinGrad = TypeParam::zeros(height, width);
    Optimizer sparse(name, 0.1), dense(name, 0.1);
    const TestModel model(sparse, TypeParam::kPlace, 10), twinModel(dense, TypeParam::kPlace, 10);
    sparse.addSparse("table", table);
    dense.add("table", twin, twinGrad);

    std::mt19937_64 random(2);
    for (uint64_t step = 1; step <= 5; ++step) {
      // The first step touches every row, so that each row's first touch is the dense one's.
      std::vector<int64_t> rows(step == 1 ? height : step == 3 ? 0 : height / 2);
      for (size_t i = 0; i < rows.size(); ++i)
        rows[i] = static_cast<int64_t>(step == 1 ? i : random() % height);
      const Values gradRows = randomValues(rows.size() * width, step, 0.5, 2);
      Values scattered(start.size());
      for (size_t i = 0; i < gradRows.size(); ++i)
        scattered[static_cast<size_t>(rows[i / width]) * width + i % width] += gradRows[i];
      setValues(twinGrad, scattered);
      const auto gradient = TypeParam::matrix(rows.size(), width, gradRows, {0, 2});
      if (step % 2 == 0)
        sparse.setSparseGrad("table", rowsOf<int32_t>(rows, TypeParam::device()), gradient);
      if (step % 4 == 1) sparse.setSparseGrad("table", rowsOf(rows), gradient);
      model.setGradients(step);
      twinModel.setGradients(step);
      EXPECT_TRUE(near({sparse.step({.maxGradNorm = 50}).gradNorm()},
                       {dense.step({.maxGradNorm = 50}).gradNorm()}, 1e-6));
    }
    sparse.catchUp();
    EXPECT_TRUE(near(table, valuesOf(twin), TypeParam::tolerance())) << name;
    EXPECT_TRUE(near(model.values(), twinModel.values(), TypeParam::tolerance())) << name;
    EXPECT_TRUE(fenceStands(table, {1, 1}));
  }
}

TYPED_TEST(SparseRows, BadRowsAreFoundBeforeAnythingIsWritten) {
  const auto table = TypeParam::filled(4, 3, 1);
  const auto gradRows = TypeParam::filled(2, 3, 1);
  Optimizer optimizer("adagrad", 0.1);
  optimizer.addSparse("table", table);
  optimizer.add("dense", TypeParam::row({1}), TypeParam::row({1}));
  const std::string before = snapshotOf(optimizer);
  for (const int64_t bad : {int64_t{4}, int64_t{-1}, int64_t{1} << 40}) {
    EXPECT_TRUE(refuses(
        [&] {
          optimizer.setSparseGrad("table", rowsOf({0, bad}), gradRows);
        },
        {"rows[1] is " + std::to_string(bad), "4 rows"}));
    if (!TypeParam::kPlace.gpu) continue;
    optimizer.setSparseGrad("table", rowsOf({bad, 0}, Device::gpu()), gradRows);
    const StepReport report = optimizer.step();
    EXPECT_TRUE(report.skipped() && report.badRows());
  }
  EXPECT_TRUE(refuses(
      [&] {
        optimizer.setSparseGrad("table", rowsOf({0, 1}), TypeParam::zeros(2, 2));
      },
      {"gradRows is 2 x 2"}));
  EXPECT_TRUE(refuses(
      [&] {
        optimizer.setSparseGrad("table", rowsOf({0, 1}), table.subRowMatrix(0, 2));
      },
      {"overlaps"}));
  EXPECT_TRUE(
      refuses([&] { optimizer.setSparseGrad("table", rowsOf({0}), CpuMatrixT<float16>(1, 3)); },
              {"float16"}));
  EXPECT_TRUE(refuses([&] { optimizer.setSparseGrad("dense", rowsOf({0}), TypeParam::row({1})); },
                      {"addSparse"}));
  EXPECT_TRUE(snapshotOf(optimizer) == before);
  EXPECT_FALSE(optimizer.step().skipped());
  EXPECT_TRUE(equals(table, Values(12, 1)));
}

TYPED_TEST(SparseRows, ANonFiniteRowSkipsTheStepAndIsThenForgotten) {
  const auto table = TypeParam::zeros(2, 1);
  Optimizer optimizer("sgd", 1);
  optimizer.addSparse("table", table);
  optimizer.setSparseGrad("table", rowsOf({0, 1}), TypeParam::matrix(2, 1, {1, kInf}));
  EXPECT_TRUE(optimizer.step({.lossScale = 1}).skipped());
  EXPECT_EQ(optimizer.step({.lossScale = 1}).gradNorm(), 0);
  EXPECT_TRUE(equals(table, {0, 0}));
}

TYPED_TEST(SparseRows, ShareNoElementWithStateOrALaterParameter) {
  const auto gradRows = TypeParam::zeros(1, 2);
  Optimizer optimizer("adam", 1);
  optimizer.addSparse("table", TypeParam::zeros(1, 2));
  const auto m = optimizer.state<typename TypeParam::T>("table", "m");
  EXPECT_TRUE(refuses([&] { optimizer.setSparseGrad("table", rowsOf({0}), m); }, {"state of"}));
  optimizer.setSparseGrad("table", rowsOf({0}), gradRows);
  EXPECT_TRUE(refuses([&] { optimizer.add("w", gradRows, gradRows.clone()); }, {"gradRows of"}));
}

TYPED_TEST(SparseRows, MayHaveNoColumns) {
  const auto whole = TypeParam::filled(3, 4, 1), gradRows = TypeParam::filled(2, 4, 1);
  for (const char* name : {"sgd", "rowwise_adagrad"}) {
    Optimizer optimizer(name, 1);
    optimizer.addSparse("table", whole.subMatrix(0, 3, 1, 1));
    optimizer.setSparseGrad("table", rowsOf({0, 2}), gradRows.subMatrix(0, 2, 1, 1));
    EXPECT_EQ(optimizer.step({.maxGradNorm = 1}).gradNorm(), 0) << name;
    EXPECT_TRUE(equals(whole, Values(12, 1))) << name;
  }
}

TYPED_TEST(SparseRows, RunsOfAnyLengthAreSummedWhole) {
  std::vector<int64_t> rows;
  Values expected;
  for (int64_t row = 0; row < 70; ++row) {
    rows.insert(rows.begin(), static_cast<size_t>(row), row);
    expected.push_back(static_cast<double>(row));
  }
  const auto table = TypeParam::zeros(70, 1);
  Optimizer optimizer("sgd", 1);
  optimizer.addSparse("table", table);
  optimizer.setSparseGrad("table", rowsOf(rows), TypeParam::filled(rows.size(), 1, -1));
  optimizer.step();
  EXPECT_TRUE(equals(table, expected));
}

TYPED_TEST(SparseRows, DuplicatesMeetHoweverFarApartTheirIndicesAre) {
  constexpr int64_t kLast = int64_t{1} << 22;
  const auto table = TypeParam::zeros(kLast + 1, 1);
  Optimizer optimizer("sgd", 1);
  optimizer.addSparse("table", table);
  optimizer.setSparseGrad("table", rowsOf({kLast, 0, 2048, kLast, 0, 2048}, TypeParam::device()),
                          TypeParam::matrix(6, 1, {1, 1, 1, 1, 2, 5}));
  EXPECT_EQ(optimizer.step({.lossScale = 1}).gradNorm(), 7);
}

TYPED_TEST(SparseRows, ManyTablesShareAStep) {
  Optimizer optimizer("sgd", 1);
  std::vector<typename TypeParam::M> tables;
  for (int i = 0; i < 36; ++i) {
    optimizer.addSparse(std::to_string(i), tables.emplace_back(TypeParam::zeros(2, 1)));
    optimizer.setSparseGrad(std::to_string(i), rowsOf({i % 2}), TypeParam::row({2}));
  }
  EXPECT_EQ(optimizer.step({.lossScale = 2}).gradNorm(), 6);
  for (size_t i = 0; i < tables.size(); ++i)
    EXPECT_TRUE(equals(tables[i], i % 2 == 0 ? Values{-1, 0} : Values{0, -1}));
}

TEST(SparseRowsOnTheHost, GiveTheSameBitsOnAnyThreadsAndAllocateNothing) {
  using P = On<float, false>;
  std::vector<int64_t> indices;
  for (const double x : randomValues(3000, 1, 0, 2000)) indices.push_back(static_cast<int64_t>(x));
  const auto rows = rowsOf(indices);
  const BaseMatrix gradRows = P::matrix(3000, 40, randomValues(120000, 2));
  EXPECT_TRUE(sameOnAnyThreads([&] {
    const BaseMatrix table = P::zeros(2000, 40);
    Optimizer optimizer("adam", 0.1);
    optimizer.addSparse("table", table);
    size_t before = 0;
    for (int step = 0; step < 2; ++step) {
      before = allocationCount();
      optimizer.setSparseGrad("table", rows, gradRows);
      optimizer.step({.maxGradNorm = 1});
    }
    EXPECT_EQ(allocationCount(), before);
    return valuesOf(table);
  }));
}

TYPED_TEST(SparseRows, AddUpOverMicroBatchesThatReuseOneBuffer) {
  const auto table = TypeParam::filled(3, 1, 1);
  auto gradRows = TypeParam::filled(2, 1, 1);
  Optimizer optimizer("sgd", 0.1);
  optimizer.addSparse("table", table);
  optimizer.setSparseGrad("table", rowsOf({0, 1}), gradRows.clone());
  optimizer.addSparseGrad("table", rowsOf({1, 2}, TypeParam::device()), gradRows);
  EXPECT_TRUE(refuses(
      [&] {
        optimizer.addSparseGrad("table", rowsOf({0, 3}), gradRows);
      },
      {"rows[1] is 3"}));
  gradRows.assign(5);
  EXPECT_EQ(optimizer.step({.lossScale = 1}).gradNorm(), std::sqrt(6));
  EXPECT_TRUE(near(table, {0.9, 0.8, 0.9}, TypeParam::tolerance()));

  optimizer.addSparseGrad("table", rowsOf({0, 1}), gradRows);
  optimizer.setSparseGrad("table", rowsOf({2, 2}), gradRows);  // replaces
  optimizer.step();
  EXPECT_TRUE(near(table, {0.9, 0.8, -0.1}, TypeParam::tolerance()));
}

TYPED_TEST(SparseRows, ABorrowedBufferCannotBeUsedAgainBeforeTheStep) {
  const auto a = TypeParam::zeros(2, 1), b = TypeParam::zeros(2, 1);
  auto buffer = TypeParam::filled(2, 1, 1);
  const auto rows = rowsOf({0, 1});
  Optimizer optimizer("sgd", 1);
  optimizer.addSparse("a", a);
  optimizer.addSparse("b", b);
  const auto isRefused = [](const std::function<void()>& call) {
    return refuses(call, {"setSparseGrad borrowed", "only to addSparseGrad"});
  };
  optimizer.setSparseGrad("a", rows, buffer);
  EXPECT_TRUE(isRefused([&] { optimizer.addSparseGrad("a", rows, buffer); }));
  EXPECT_TRUE(
      isRefused([&] { optimizer.addSparseGrad("b", rowsOf({0}), buffer.subRowMatrix(1, 2)); }));
  optimizer.setSparseGrad("b", rows, buffer);
  EXPECT_TRUE(isRefused([&] { optimizer.step(); }));
  EXPECT_TRUE(isRefused([&] { optimizer.addSparseGrad("a", rows, buffer.clone()); }));
  optimizer.dropGrad("b");
  optimizer.step();
  EXPECT_TRUE(equals(a, {-1, -1}));

  for (const auto& [name, g] : {std::pair{"a", 1}, {"b", 10}, {"a", 100}}) {
    buffer.assign(static_cast<typename TypeParam::T>(g));
    optimizer.addSparseGrad(name, rows, buffer);
  }
  optimizer.step();
  EXPECT_TRUE(equals(a, {-102, -102}));
  EXPECT_TRUE(equals(b, {-10, -10}));
}

TYPED_TEST(SparseRows, AListLongerThanOneBlockCanSortIsSummedInItsOrder) {
  constexpr size_t kCount = 16384, kHeight = 70'001;
  std::vector<int64_t> rows;
  for (const double x : randomValues(kCount, 1, 0, 3000))
    rows.push_back(static_cast<int64_t>(x) * 23);
  const Values gradient = randomValues(kCount, 2);
  std::vector<typename TypeParam::T> sums(kHeight);
  for (size_t i = 0; i < kCount; ++i)
    sums[static_cast<size_t>(rows[i])] -= static_cast<typename TypeParam::T>(gradient[i]);
  const auto table = TypeParam::zeros(kHeight, 1);
  Optimizer optimizer("sgd", 1);
  optimizer.addSparse("table", table);
  optimizer.setSparseGrad("table", rowsOf({0}, TypeParam::device()),
                          TypeParam::row({0}));  // small buffers first
  optimizer.setSparseGrad("table", rowsOf(rows, TypeParam::device()),
                          TypeParam::matrix(kCount, 1, gradient));
  optimizer.step();
  EXPECT_TRUE(equals(table, {sums.begin(), sums.end()}));
}

TYPED_TEST(SparseRows, HaveTheCpusBitsAfterIdleSteps) {
  for (const char* name : {"sparse_momentum", "rmsprop", "adamw"}) {
    const auto train = [name](Device device) {
      using M = typename TypeParam::M;
      const Place place{TypeParam::kPlace.type, device.isGpu()};
      const M table(place.matrix(9, 37, randomValues(333, 1)));
      Optimizer optimizer(name, 0.1);
      optimizer.addSparse("table", table);
      for (int64_t step = 0; step < 12; ++step) {
        optimizer.setSparseGrad(
            "table", rowsOf({step % 9, step % 5, step % 5}),
            M(place.matrix(3, 37, randomValues(111, static_cast<uint64_t>(step)))));
        optimizer.step();
      }
      optimizer.catchUp();
      return valuesOf(table);
    };
    const Values expected = train(Device::cpu());
    forEachIsa(TypeParam::kPlace, [&] { EXPECT_EQ(train(TypeParam::device()), expected) << name; });
  }
}

}  // namespace
}  // namespace gradstep::test
