// What only the emulator can count: launches, waits and allocations. It also has two devices.

#include <cublas_v2.h>

#include "gpu/Graph.cuh"
#include "support/TestModel.h"

namespace gradstep::test {
namespace {

using P = On<float, true>;

/// Of the second call.
emulator::Counts steadyCostOf(const std::function<void()>& work) {
  work();
  emulator::counts() = {};
  work();
  return emulator::counts();
}

size_t launchesWithoutWaiting(const std::function<void()>& work) {
  const emulator::Counts cost = steadyCostOf(work);
  EXPECT_EQ(cost.waits, 0U);
  EXPECT_EQ(cost.allocations, 0U);
  return cost.launches;
}

TEST(GpuCosts, NoDenseUpdateWaitsOrAllocates) {
  const auto ones = [] { return P::filled(3, 100, 1); };
  const BaseMatrix w = ones(), g = ones(), m = ones(), v = ones(), b = P::row({1});
  const BaseMatrix out = P::zeros(1, 3);
  EXPECT_EQ(launchesWithoutWaiting([&] { adamApply(w, g, m, v, 0.9, 0.99, 0.9, 0.99, 0, 1); }), 1U);
  EXPECT_EQ(launchesWithoutWaiting([&] { larsMomentumApply(w, g, m, 0.1, 0.9); }), 5U);
  EXPECT_EQ(launchesWithoutWaiting([&] { lambApply(w, g, m, v, 0.9, 0.99, 1, 0, 0.1); }), 5U);
  EXPECT_EQ(launchesWithoutWaiting([&] { wngradApply(w, g, b, -1); }), 5U);
  EXPECT_EQ(launchesWithoutWaiting([&] { pNorm(out, g); }), 1U);
}

TEST(GpuCosts, EachOfATrainersMethodsIsOneLaunch) {
  BaseMatrix a = P::filled(3, 100, 1), column = P::filled(3, 1, 1);
  const BaseMatrix b = a.clone(), mom = a.clone();
  BaseMatrixT<int32_t> best(3, 1, Device::gpu());
  const auto six = [&] {
    a.softmax(b);
    best.rowArgMax(a);
    column.rowMax(a);
    a.divColVector(column);
    a.reshaped(100, 3).transpose(b);
    a.sgdUpdate(b, mom, 0.1, 0.9, 0);
  };
  EXPECT_EQ(launchesWithoutWaiting(six), 6U);
  const emulator::Counts indexed = steadyCostOf([&] {
    a.selectRows(b, best);
    a.addToRows(b, best);
  });
  EXPECT_EQ(indexed.launches, 2U);
  EXPECT_EQ(indexed.allocations, 0U);
}

TEST(GpuCosts, AStepTakesAFixedFewLaunchesAndNeverWaits) {
  for (const std::string_view name : algorithmNames()) {
    if (name.ends_with("muon") || name == "adafactor" || name == "rowwise_adagrad") continue;
    const bool hasNorms = name == "lars" || name == "lamb" || name == "wngrad";
    const size_t factors = name == "nadam" || name == "schedule_free_adamw" ? 1
                           : name == "prodigy"                              ? 3
                                                                            : 0;
    for (const size_t tensors : {size_t{1}, size_t{40}}) {
      Optimizer optimizer(name, 0.1);
      for (size_t i = 0; i < tensors; ++i)
        optimizer.add(std::to_string(i), P::zeros(1, 9), P::zeros(1, 9));
      EXPECT_EQ(launchesWithoutWaiting([&] { optimizer.step(); }), hasNorms ? 5U : 2U + factors)
          << name;
      optimizer.setLossScaler({});
      const size_t averages = name != "schedule_free_adamw" ? 1 : 0;
      if (averages > 0) optimizer.keepAverage(0.9);
      const size_t expected = (name == "wngrad" ? 5 : hasNorms ? 7 : 4 + factors) + averages;
      EXPECT_EQ(
          launchesWithoutWaiting([&] { optimizer.step({.maxGradNorm = 1, .zeroGrad = true}); }),
          expected)
          << name;
    }
  }
}

TEST(GpuCosts, CautiousStepsTakeTheirLaunchesOnlyWhileTheyAreOn) {
  Optimizer optimizer(AdamW{.cautious = true});
  optimizer.add("w", P::zeros(1, 9), P::zeros(1, 9));
  EXPECT_EQ(launchesWithoutWaiting([&] { optimizer.step(); }), 5U);
  optimizer.setSettings(AdamW{.cautiousDecay = true});
  EXPECT_EQ(launchesWithoutWaiting([&] { optimizer.step(); }), 2U);
}

TEST(GpuCosts, NorMuonAddsAFixedNumberToMuonsLaunchesAndOneForEachTensor) {
  for (const size_t tensors : {size_t{2}, size_t{6}}) {
    const auto launchesOf = [tensors](const char* name) {
      Optimizer optimizer(name, 0.1);
      for (size_t i = 0; i < tensors; ++i)
        optimizer.add(std::to_string(i), P::zeros(6, 4), P::filled(6, 4, 1), {.matrices = 2});
      return launchesWithoutWaiting([&] { optimizer.step(); });
    };
    EXPECT_EQ(launchesOf("normuon"), launchesOf("muon") + 14 + tensors);
  }
}

TEST(GpuCosts, AnUpdateNeverWaitsAndTakesNoMoreLaunchesBesideOtherTensors) {
  for (const size_t tensors : {size_t{1}, size_t{40}}) {
    Optimizer optimizer(AdamW{});
    optimizer.setAdaptiveClip({});
    for (size_t i = 0; i < tensors; ++i)
      optimizer.addWithoutGrad(std::to_string(i), P::zeros(1, 9));
    const BaseMatrix grad = P::filled(1, 9, 1);
    // One each to begin and to end. The update's entry, its norm in two stages, its plan and its
    // rule.
    EXPECT_EQ(launchesWithoutWaiting([&] {
                optimizer.beginStep();
                optimizer.update("0", grad);
                optimizer.endStep();
              }),
              2U + 5U);
  }
}

TEST(GpuCosts, MuonLaunchesForEachShapeAndNotEachMatrixAndUsesTensorCores) {
  const auto costOf = [](size_t layers, const Muon& settings) {
    Optimizer optimizer(AdamW{});
    optimizer.addGroup("matrices", settings);
    for (size_t i = 0; i < 3 * layers; ++i) {
      const size_t height = 1 + i % 3 * 4;
      optimizer.add(std::to_string(i), P::zeros(height, 9), P::zeros(height, 9),
                    {.group = height > 1 ? "matrices" : ""});
    }
    launchesWithoutWaiting([&] { optimizer.step({.maxGradNorm = 1}); });
    return emulator::counts();
  };
  const emulator::Counts one = costOf(1, {});
  EXPECT_EQ(one.blasCalls, 15U + 18);  // the plain form, and the Gram form
  EXPECT_EQ(one.launches, 4U + (5 + 15 + 10) + (5 + 18 + 16));
  EXPECT_EQ(one.onTensorCores, one.blasCalls);
  EXPECT_EQ(costOf(12, {}).launches, one.launches);
  EXPECT_EQ(costOf(1, {.tensorCores = false}).onTensorCores, 0U);

  const BaseMatrix w = P::zeros(3, 9), g = w.clone(), m = w.clone();
  BaseMatrix workspace;
  EXPECT_EQ(launchesWithoutWaiting([&] { muonApply(w, g, m, {}, &workspace); }), 5U + 18 + 16);
}

TEST(GpuCosts, StatePerLineTakesAFixedFewLaunchesAndNoneForATable) {
  for (const auto& [name, launches] : {std::pair{"adafactor", 8U}, {"rowwise_adagrad", 4U}}) {
    for (const size_t tensors : {size_t{1}, size_t{12}}) {
      Optimizer optimizer(name, 0.1);
      for (size_t i = 0; i < tensors; ++i)
        optimizer.add(std::to_string(i), P::zeros(4 + i, 9), P::zeros(4 + i, 9));
      EXPECT_EQ(launchesWithoutWaiting([&] { optimizer.step(); }), launches) << name;
    }
  }
  const auto rows = rowsOf({5, 9, 5}, Device::gpu());
  const BaseMatrix gradRows = P::filled(3, 8, 1);
  const auto launchesOf = [&](const char* name) {
    Optimizer optimizer(name, 0.1);
    optimizer.addSparse("table", P::zeros(10, 8));
    return launchesWithoutWaiting(
        [&] { optimizer.setSparseGrad("table", rows, gradRows), optimizer.step(); });
  };
  EXPECT_EQ(launchesOf("rowwise_adagrad"), launchesOf("adagrad"));
}

TEST(GpuCosts, RebindingEveryGradientTakesOneLaunchAndEachGroupsSettingsOne) {
  for (const size_t tensors : {size_t{3}, size_t{1000}}) {
    const BaseMatrix values = P::zeros(tensors, 1), grads = P::filled(tensors + 1, 1, 1);
    Optimizer optimizer(Sgd{});
    optimizer.addGroup("1", Sgd{});
    optimizer.addGroup("2", Lion{});
    for (size_t i = 0; i < tensors; ++i) {
      optimizer.addWithoutGrad(std::to_string(i), values.subRowMatrix(i, i + 1),
                               {.group = i % 3 == 0 ? "" : std::to_string(i % 3)});
    }
    size_t shift = 0;
    const size_t launches = launchesWithoutWaiting([&] {
      optimizer.setSettings(Sgd{1});
      optimizer.setSettings("1", Sgd{1});
      optimizer.setSettings("2", Lion{1});
      for (size_t i = 0; i < tensors; ++i)
        optimizer.setGrad(std::to_string(i), grads.subRowMatrix(i + shift, i + shift + 1));
      ++shift;
      optimizer.step();
    });
    EXPECT_EQ(launches, 3U + 1 + 1 + 2);  // the groups, the gradients, the plan, the two algorithms
    EXPECT_TRUE(equals(values, Values(tensors, -2)));
  }
}

TEST(GpuCosts, RowsOnTheDeviceAndNewRatesNeedNoWait) {
  Optimizer optimizer("sparse_momentum", 0.1);
  optimizer.addSparse("table", P::zeros(1000, 8));
  const auto rows = rowsOf({5, 900, 5}, Device::gpu());
  const BaseMatrix gradRows = P::filled(3, 8, 1), moreRows = gradRows.clone();
  EXPECT_GT(launchesWithoutWaiting([&] {
              optimizer.catchUp("table", rows);
              optimizer.setSparseGrad("table", rows, gradRows);
              optimizer.addSparseGrad("table", rows, moreRows);
              optimizer.setLearningRate(0.2);
              optimizer.step({.maxGradNorm = 1});
            }),
            0U);
}

TEST(GpuCosts, DotNormAbsoluteSumAndProductGoToCublas) {
  const BaseMatrix a = P::filled(4, 4, 2);
  BaseMatrix c = P::zeros(4, 4);
  const emulator::Counts cost = steadyCostOf([&] {
    c.mul(a, a);
    EXPECT_EQ(a.dot(a) + a.getNorm2() + a.getAbsSum(), 64 + 8 + 32);
  });
  EXPECT_EQ(cost.blasCalls, 4U);
  EXPECT_EQ(cost.launches, 4U);
  EXPECT_EQ(cost.waits, 3U);
}

TEST(GpuWithoutCublas, OnlyTheCallsThatNeedItFailAndTheySayWhy) {
  // A process loads it once, so this needs one that has not.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto run = [] {
    emulator::hasCublas = false;
    const BaseMatrix a = P::filled(2, 2, 1);
    Optimizer optimizer(Lamb{});
    optimizer.add("w", P::zeros(2, 2), a);
    const bool works = optimizer.step({.maxGradNorm = 1}).gradNorm() == 2 && a.getSum() == 4;
    const bool says =
        refuses([&] { a.getNorm2(); }, {"libcublas.so.13", "LD_LIBRARY_PATH"}) &&
        refuses([&] { Optimizer(Muon{}).addWithoutGrad("w", a); }, {"libcublas.so.13"}) &&
        refuses([&] { P::zeros(2, 2).mul(a, a); }, {"libcublas.so.13"});
    emulator::hasCublas = true;
    std::exit(works && says && a.getNorm2() == 2 ? 0 : 1);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
}

TEST(GpuDevices, WorkGoesToTheMatrixsDeviceAndTheCallersStaysCurrent) {
  const Device second = Device::gpu(1);
  BaseMatrix a = P::filled(2, 2, 3).to(second);
  BaseMatrix b(2, 2, second);
  b.mul(a, a);
  Optimizer optimizer("lars", 0);
  optimizer.add("a", a, b);
  EXPECT_EQ(optimizer.step({.maxGradNorm = 1}).gradNorm(), 36);
  EXPECT_EQ(a.getNorm2(), 6);
  int current = -1;
  cudaGetDevice(&current);
  EXPECT_EQ(current, 0);
  EXPECT_TRUE(refuses([&] { a.add(P::zeros(2, 2)); }, {"gpu:0", "gpu:1"}));
  EXPECT_TRUE(refuses([&] { GpuMatrix(a.getData(), 2, 2); }, {"memory of gpu:0"}));
}

}  // namespace
}  // namespace gradstep::test
