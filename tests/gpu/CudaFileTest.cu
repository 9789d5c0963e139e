// What only a .cu file can do: run its own functors, and use streams and graphs.

#include <thread>

#include "gpu/Graph.cuh"
#include "gradstep/matrix/cuda/Cublas.cuh"
#include "support/Functors.h"
#include "support/OwnAlgorithms.h"
#include "support/TestModel.h"

namespace gradstep::test {

struct Mix {
  static constexpr bool kRunsOnGpu = true;
  GRADSTEP_HD void operator()(float& a, double& b, bfloat16 c, const float& d) const {
    a += c;
    b += a * d;
  }
};

struct BumpBoth {
  static constexpr bool kRunsOnGpu = true;
  GRADSTEP_HD void operator()(float& a, float& b) const {
    a += 1;
    b *= 2;
  }
};

namespace {

using P = On<float, true>;
using GpuFunctors = GpuTest;
using GpuStreams = GpuTest;
using GpuGraphs = GpuTest;

TEST_F(GpuFunctors, RunOnEitherDeviceAtAnyLayout) {
  for (const Layout layout : {Layout{}, Layout{1, 0}, Layout{4, 3}, Layout{0, 2}}) {
    BaseMatrix a = P::matrix(3, 5, Values(15, 1), layout);
    a.applyBinary(Axpy{2}, P::filled(3, 5, 3));
    EXPECT_TRUE(equals(a, Values(15, 7)));
    EXPECT_TRUE(fenceStands(a, layout));
    BaseMatrix host = a.toCpu();
    host.applyBinary(Axpy{1}, host);
    EXPECT_TRUE(equals(host, Values(15, 14)));
  }
}

TEST_F(GpuFunctors, TakeOperandsOfMixedTypes) {
  BaseMatrix a = P::filled(1, 7, 1);
  const auto b = On<double, true>::filled(1, 7, 10);
  a.applyQuaternary(Mix{}, b, On<bfloat16, true>::filled(1, 7, 2), P::filled(1, 7, 4));
  EXPECT_TRUE(equals(a, Values(7, 3)));
  EXPECT_TRUE(equals(b, Values(7, 22)));
}

TEST_F(GpuFunctors, SeeOneElementBehindTwoWrittenOperands) {
  BaseMatrix a = P::filled(1, 9, 1);
  a.applyBinary(BumpBoth{}, a);
  EXPECT_TRUE(equals(a, Values(9, 4)));
}

void addOne(BaseMatrix matrix) {
  matrix.applyUnary([](float& a) { a += 1; });
}

TEST_F(GpuFunctors, APlainLambdaRunsOnTheCpuAndIsRefusedOnAGpu) {
  const CpuMatrix host(1, 3);
  addOne(host);
  EXPECT_TRUE(equals(host, {1, 1, 1}));
  EXPECT_TRUE(refuses([] { addOne(P::zeros(1, 3)); }, {"applyUnary", "kRunsOnGpu"}));
}

TEST_F(GpuStreams, AMatrixBorrowsTheCallersDevicePointer) {
  void* data = nullptr;
  check(cudaMalloc(&data, 6 * sizeof(float)), "allocate");
  GpuMatrix matrix(static_cast<float*>(data), 2, 3);
  matrix.assign(2);
  EXPECT_EQ(matrix.getSum(), 12);
  check(cudaFree(data), "free");
  float onHost = 0;
  EXPECT_TRUE(refuses([&] { GpuMatrix(&onHost, 1, 1); }, {"does not point to memory of gpu:0"}));
}

TEST_F(GpuStreams, AllWorkGoesOnTheScopedStream) {
  const Stream stream;
  const StreamScope scope(stream.get());
  BaseMatrix a = P::filled(3, 3, 2);
  BaseMatrix b = P::zeros(3, 3);
  b.mul(a, a);
  b.add(a.clone());
  larsMomentumApply(b, a, P::zeros(3, 3), 1, 0, 0.5, 0);
  EXPECT_NEAR(b.getNorm2(), 21, 1e-5);
}

TEST_F(GpuStreams, AnErrorThatTheCallerHasHandledIsNotOurs) {
  const BaseMatrix table = P::zeros(2, 1), gradRows = P::row({1});
  const auto rows = rowsOf({1}, Device::gpu());
  Optimizer optimizer("sgd", 1);
  optimizer.addSparse("table", table);
  void* data = nullptr;
  EXPECT_EQ(cudaMalloc(&data, size_t{1} << 50), cudaErrorMemoryAllocation);
  optimizer.setSparseGrad("table", rows, gradRows);
  EXPECT_EQ(cudaMalloc(&data, size_t{1} << 50), cudaErrorMemoryAllocation);
  optimizer.step();
  EXPECT_TRUE(equals(table, {0, -1}));
}

// This needs no card: it finds each of our functions in the installed library.
TEST(Cublas, Loads) { EXPECT_NE(detail::cuda::cublas().gemm, nullptr); }

TEST_F(GpuGraphs, TheDefaultStreamIsRefusedWhileABlockingOneIsCaptured) {
  BaseMatrix a = P::zeros(2, 2);
  Optimizer optimizer(Sgd{1});
  optimizer.add("w", a, P::filled(2, 2, 1));
  const std::string before = snapshotOf(optimizer);
  const Stream blocking(cudaStreamDefault);
  const Graph graph(blocking, [&] {
    for (const auto& call : std::vector<std::function<void()>>{
             [&] { a.addScalar(1); }, [&] { a.getSum(); }, [&] { a.clone(); }, [&] { a.toCpu(); },
             [&] { optimizer.step(); }, [&] { optimizer.setLearningRate(2); },
             [&] { optimizer.setOptions("w", {.rateScale = 2}); },
             [&] { optimizer.stepCount(); }}) {
      EXPECT_TRUE(refuses(call, {"default stream", "StreamScope"}));
    }
    const StreamScope scope(blocking.get());
    a.addScalar(2);
  });
  EXPECT_TRUE(snapshotOf(optimizer) == before);
  graph.replay();
  check(cudaStreamSynchronize(blocking.get()), "wait");
  EXPECT_TRUE(equals(a, Values(4, 2)));
}

TEST_F(GpuGraphs, AnotherThreadsWaitsDoNotSpoilACapture) {
  const Stream stream, other;
  const StreamScope scope(stream.get());
  BaseMatrix a = P::zeros(1, 1);
  BaseMatrix made;
  const Graph graph(stream, [&] {
    a.addScalar(1);
    std::thread([&] {
      const StreamScope own(other.get());
      EXPECT_NO_THROW({
        made = P::filled(2, 2, 3);
        EXPECT_EQ(made.getSum() + made.toCpu().getSum(), 24);
      });
    }).join();
  });
  graph.replay();
  EXPECT_TRUE(equals(a, {1}));
}

TEST_F(GpuGraphs, AReplayedStepCountsItself) {
  const BaseMatrix value = P::row({1});
  Optimizer optimizer("adam", 0.1);
  optimizer.add("w", value, P::row({1}));
  const Stream stream;
  const StreamScope scope(stream.get());
  StepReport report;
  const Graph graph(stream, [&] { report = optimizer.step({.maxGradNorm = 10}); });
  EXPECT_TRUE(refuses([&] { report.skipped(); }, {"has not run"}));
  graph.replay(3);
  EXPECT_EQ(report.gradNorm(), 1);
  EXPECT_EQ(optimizer.stepCount(), 3);
  EXPECT_TRUE(near(value, {0.7}, 1e-6));
}

TEST_F(GpuGraphs, ReplaysMatchOrdinaryStepsWithScheduleScalerAndNewRates) {
  const Stream stream;
  const StreamScope scope(stream.get());
  const StepOptions options{.maxGradNorm = 1, .zeroGrad = true};
  for (const std::string_view name : algorithmNames()) {
    std::vector<std::string> snapshots;
    for (const bool replayed : {false, true}) {
      Optimizer optimizer(name, 0.1);
      const TestModel model(optimizer, {ElementType::kBfloat16, true}, 100);
      optimizer.setSchedule(Schedule::cosine(5).withWarmup(2));
      optimizer.setLossScaler({.initialScale = 4, .growthInterval = 2});
      std::optional<Graph> graph;
      if (replayed) graph.emplace(stream, [&] { optimizer.step(options); });
      for (uint64_t step = 1; step <= 6; ++step) {
        model.setGradients(step);
        if (step == 3) setValues(model.tensors[1].grad, {kInf});
        if (step == 5) optimizer.setLearningRate(0.03);
        replayed ? graph->replay() : void(optimizer.step(options));
      }
      EXPECT_EQ(optimizer.stepCount(), 5);
      snapshots.push_back(snapshotOf(optimizer));
    }
    EXPECT_TRUE(snapshots[0] == snapshots[1]) << name;
  }
}

TEST_F(GpuGraphs, CanTurnCautionOffAndOnAgainButNotAddIt) {
  const Stream stream;
  const StreamScope scope(stream.get());
  for (const bool capturedOn : {true, false}) {
    const BaseMatrix value = P::row({0, 0});
    Optimizer optimizer(Lion{.learningRate = 1, .cautious = capturedOn});
    optimizer.add("w", value, P::row({1, 0}));
    const Graph graph(stream, [&] { optimizer.step(); });
    for (const bool cautious : {true, false, true}) {
      optimizer.setSettings(Lion{.learningRate = 1, .cautious = cautious});
      graph.replay();
    }
    EXPECT_TRUE(equals(value, {capturedOn ? -5.0 : -3.0, 0}));
  }
}

TEST_F(GpuGraphs, SeeNewSettingsOptionsSchedulesCountsAndALoad) {
  const Stream stream;
  const StreamScope scope(stream.get());
  const TemporaryDirectory directory;
  BaseMatrix value = P::row({0});
  Optimizer optimizer(Adam{});
  optimizer.addGroup("sgd", Sgd{1});
  optimizer.add("w", value, P::row({1}), {.group = "sgd"});
  optimizer.save(directory / "start");
  StepReport report;
  const Graph graph(stream, [&] { report = optimizer.step(); });
  const auto nextMove = [&] {
    value.zero();
    graph.replay();
    return -valuesOf(value)[0];
  };
  optimizer.setSettings("sgd", Sgd{2, 0.5});  // with state that the capture never saw
  EXPECT_EQ(nextMove(), 2);
  EXPECT_EQ(nextMove(), 3);
  optimizer.setOptions("w", {.rateScale = 2});
  EXPECT_EQ(nextMove(), 7);
  optimizer.setSchedule("sgd", Schedule::custom(2, [](int64_t s) { return s == 0 ? 4 : 1; }));
  optimizer.setStepCount(0);
  EXPECT_EQ(nextMove(), 30);
  EXPECT_EQ(report.learningRate("sgd"), 8);
  optimizer.load(directory / "start");
  EXPECT_EQ(nextMove(), 1);
  EXPECT_EQ(optimizer.stepCount("w"), 1);
}

TEST_F(GpuGraphs, SeeAmsgradAndAnAverageThatComeAfterTheCapture) {
  const Stream stream;
  const StreamScope scope(stream.get());
  BaseMatrix value = P::row({0}), grad = P::row({4});
  Adam settings{.learningRate = 1, .beta1 = 0, .beta2 = 0, .epsilon = 0};
  Optimizer optimizer(settings);
  optimizer.add("w", value, grad);
  const Graph graph(stream, [&] { optimizer.step(); });
  settings.amsgrad = true;
  optimizer.setSettings(settings);
  optimizer.keepAverage(0.5);
  graph.replay();
  grad.assign(1);
  graph.replay();
  EXPECT_TRUE(equals(value, {-1.25}));
  optimizer.eval();
  EXPECT_TRUE(equals(value, {-1.125}));
}

TEST_F(GpuGraphs, SkipTheirStepWhileTheValuesHoldTheWeightsOfEval) {
  const Stream stream;
  const StreamScope scope(stream.get());
  const BaseMatrix value = P::row({0});
  Optimizer optimizer(Sgd{1});
  optimizer.add("w", value, P::row({4}));
  optimizer.keepAverage(0.5);
  optimizer.setLossScaler({.initialScale = 4});
  StepReport report;
  const Graph graph(stream, [&] { report = optimizer.step(); });
  graph.replay();
  graph.replay();
  optimizer.eval();
  graph.replay();
  EXPECT_TRUE(report.skipped());
  EXPECT_TRUE(equals(value, {-1.5}));
  optimizer.train();
  graph.replay();
  EXPECT_TRUE(equals(value, {-3}));
}

TEST_F(GpuGraphs, KeepTheGradientsThatTheyWereCapturedWith) {
  const Stream stream;
  const StreamScope scope(stream.get());
  const BaseMatrix a = P::row({0}), b = P::row({0});
  const BaseMatrix one = P::row({1}), ten = P::row({10}), hundred = P::row({100});
  Optimizer optimizer(Sgd{1});
  optimizer.add("a", a, one);
  optimizer.addWithoutGrad("b", b);
  const Graph first(stream, [&] { optimizer.step(); });
  const Graph second(stream, [&] {
    optimizer.dropGrad("a");
    optimizer.setGrad("b", ten);
    optimizer.step();
  });
  optimizer.setGrad("b", hundred);
  for (int round = 0; round < 2; ++round) {
    second.replay();
    first.replay();
    optimizer.step();
  }
  EXPECT_TRUE(equals(a, {-2}));
  EXPECT_TRUE(equals(b, {-220}));
  EXPECT_EQ(optimizer.stepCount("a"), 2);
}

TEST_F(GpuGraphs, HoldAWholeMatrixStageThatMayBeSkipped) {
  const Stream stream;
  const StreamScope scope(stream.get());
  std::vector<std::string> snapshots;
  for (const bool replayed : {false, true}) {
    BaseMatrix grad = P::zeros(2, 3);
    Optimizer optimizer(withKernels(Ornate{}));
    optimizer.add("w", P::filled(2, 3, 1), grad);
    const auto step = [&] { optimizer.step({.maxGradNorm = 1}); };
    std::optional<Graph> graph;
    if (replayed) graph.emplace(stream, step);
    for (const float g : {1.0F, NAN, 2.0F}) {
      grad.assign(g);
      if (replayed) graph->replay();
      if (!replayed && !std::isnan(g)) step();
    }
    snapshots.push_back(snapshotOf(optimizer));
  }
  EXPECT_TRUE(snapshots[0] == snapshots[1]);
}

TEST_F(GpuGraphs, HoldSparseRowsThatLiveOnTheDevice) {
  const Stream stream;
  const StreamScope scope(stream.get());
  const BaseMatrix table = P::zeros(3, 1);
  const BaseMatrix gradRows = P::filled(2, 1, 1);
  auto rows = rowsOf({0, 0}, Device::gpu());
  Optimizer optimizer("sgd", 1);
  optimizer.addSparse("table", table);
  const auto step = [&] {
    optimizer.setSparseGrad("table", rows, gradRows);
    optimizer.step();
  };
  step();  // sizes the sort's buffers
  const Graph graph(stream, step);
  // More rows make new buffers, and the graph's must stay.
  optimizer.setSparseGrad("table", rowsOf(std::vector<int64_t>(50), Device::gpu()),
                          P::zeros(50, 1));
  optimizer.step();
  rows.copyFrom(rowsOf({2, 1}));
  graph.replay(3);
  EXPECT_TRUE(equals(table, {-2, -3, -3}));
}

TEST_F(GpuGraphs, HoldAnUpdateWithNormsAfterTheirThreadHasEnded) {
  const Stream stream;
  const StreamScope scope(stream.get());
  const BaseMatrix value = P::row({0}), grad = P::row({2}), b = P::row({2});
  std::optional<Graph> graph;
  std::thread([&] {
    const StreamScope sameStream(stream.get());
    graph.emplace(stream, [&] { wngradApply(value, grad, b, -1, 0); });
  }).join();
  graph->replay(2);
  EXPECT_TRUE(near(b, {5}, 1e-6));
  EXPECT_TRUE(near(value, {-0.9}, 1e-6));
}

TEST_F(GpuGraphs, WhatCannotBeCapturedIsRefusedAndTheCaptureGoesOn) {
  const Stream stream;
  const StreamScope scope(stream.get());
  BaseMatrix a = P::zeros(1, 2);
  Optimizer optimizer(Adam{});
  optimizer.add("w", On<float16, true>::zeros(1, 2), On<float16, true>::zeros(1, 2));
  const Graph graph(stream, [&] {
    EXPECT_TRUE(refuses([&] { a.getSum(); }, {"captured"}));
    EXPECT_TRUE(refuses([&] { a.clone(); }, {"captured"}));
    EXPECT_TRUE(refuses([&] { optimizer.stepCount(); }, {"captured"}));
    EXPECT_TRUE(refuses([&] { optimizer.addGroup("x", Sgd{}); }, {"captured"}));
    EXPECT_TRUE(refuses([&] { optimizer.addWithoutGrad("x", a); }, {"captured"}));
    EXPECT_TRUE(refuses([&] { optimizer.remove("w"); }, {"captured"}));
    a.addScalar(1);
  });
  graph.replay(2);
  EXPECT_TRUE(equals(a, {2, 2}));
}

}  // namespace
}  // namespace gradstep::test
