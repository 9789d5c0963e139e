// Every rank runs every test. CTest starts this program on 1, 2 and 3 ranks.

#include <gradstep/ShardedOptimizer.h>
#include <sys/resource.h>

#include <csignal>
#include <numeric>

#include "support/Allocations.h"
#include "support/OwnAlgorithms.h"
#include "support/TestModel.h"

// MPI's profiling interface lets a test count the library's calls.
namespace {
int allReduces = 0;
}  // namespace

extern "C" int MPI_Allreduce(const void* sendbuf, void* recvbuf, int count, MPI_Datatype datatype,
                             MPI_Op op, MPI_Comm comm) {
  ++allReduces;
  return PMPI_Allreduce(sendbuf, recvbuf, count, datatype, op, comm);
}

namespace gradstep::test {
namespace {

namespace fs = std::filesystem;

int rank = 0;
int ranks = 1;

constexpr StepOptions kClipped{.maxGradNorm = 5, .lossScale = 2, .zeroGrad = true};
constexpr Place kFloatCpu{ElementType::kFloat, false};

/// One directory for all ranks, which are on one machine.
class SharedDirectory {
 public:
  SharedDirectory() {
    std::array<char, 4096> name{};
    own_.path().native().copy(name.data(), name.size() - 1);
    MPI_Bcast(name.data(), name.size(), MPI_CHAR, 0, MPI_COMM_WORLD);
    path_ = name.data();
  }
  ~SharedDirectory() { MPI_Barrier(MPI_COMM_WORLD); }
  SharedDirectory(const SharedDirectory&) = delete;
  SharedDirectory& operator=(const SharedDirectory&) = delete;

  fs::path operator/(const std::string& name) const { return path_ / name; }

 private:
  TemporaryDirectory own_;
  fs::path path_;
};

bool sameOnAllRanks(const Values& mine) {
  Values first = mine;
  MPI_Bcast(first.data(), static_cast<int>(first.size()), MPI_DOUBLE, 0, MPI_COMM_WORLD);
  return first == mine;
}

/// The ranks' gradients differ, and their mean is exactly the model's own for that seed.
void runSharded(Optimizer& optimizer, const TestModel& model, uint64_t first, uint64_t last,
                int among = ranks) {
  for (uint64_t seed = first; seed <= last; ++seed) {
    for (size_t i = 0; i < model.tensors.size(); ++i) {
      Values gradient = model.gradientOf(i, seed);
      const Values spread = model.gradientOf(i, seed + 100);
      for (size_t k = 0; k < gradient.size(); ++k)
        gradient[k] += (2 * rank - (among - 1)) * spread[k];
      setValues(model.tensors[i].grad, gradient);
    }
    optimizer.step(seed % 2 == 0 ? kClipped : StepOptions{});
  }
}

void runAlone(Optimizer& optimizer, const TestModel& model, uint64_t first, uint64_t last) {
  for (uint64_t seed = first; seed <= last; ++seed) {
    model.run(optimizer, seed, seed, seed % 2 == 0 ? kClipped : StepOptions{});
  }
}

template <class P>
void expectEveryAlgorithmMatchesOneProcess(const OptimizerOptions& options) {
  // In 16 bits a last-place difference in float can tip the rounding of a rare element.
  const bool narrow = detail::is16Bit(P::kPlace.type);
  std::vector<Algorithm> algorithms{AdamW{.learningRate = 0.05, .cautious = true}};
  for (const std::string_view name : algorithmNames()) algorithms.emplace_back(name, 0.05);
  for (Algorithm algorithm : algorithms) {
    const std::string_view name = algorithm.name();
    // TF32 would make far more of a last-place difference.
    if (algorithm.takesMatrices()) algorithm.set("tensorCores", 0);
    // So that its steps show, and d grows.
    if (name == "prodigy") algorithm = Prodigy{.d0 = 0.01, .dCoef = 100};
    ShardedOptimizer sharded(MPI_COMM_WORLD, algorithm, options);
    Optimizer alone(algorithm, options);
    const TestModel model(sharded, P::kPlace), twin(alone, P::kPlace);
    runSharded(sharded, model, 1, 4);
    runAlone(alone, twin, 1, 4);
    const Values actual = model.values(), expected = twin.values();
    EXPECT_TRUE(near(actual, expected, narrow ? 0x1p-6 : P::tolerance())) << name;
    size_t unequal = 0;
    for (size_t i = 0; narrow && i < actual.size(); ++i)
      unequal += actual[i] != expected[i] ? 1 : 0;
    EXPECT_LT(unequal, actual.size() / 200) << name;
    EXPECT_TRUE(sameOnAllRanks(actual)) << name;
    EXPECT_TRUE(equals(model.gradients(), Values(actual.size()))) << name;
  }
}

DEVICE_SUITE(Sharded, AllPlaces);
DEVICE_SUITE(ShardedIn16Bits, NarrowPlaces);

TYPED_TEST(Sharded, EveryAlgorithmMatchesOneProcess) {
  expectEveryAlgorithmMatchesOneProcess<TypeParam>({});
}

TYPED_TEST(ShardedIn16Bits, EveryAlgorithmMatchesOneProcess) {
  expectEveryAlgorithmMatchesOneProcess<TypeParam>({});
  if (TypeParam::kPlace.type != ElementType::kBfloat16) return;
  expectEveryAlgorithmMatchesOneProcess<TypeParam>({Rounding::kStochastic, 9});
}

TYPED_TEST(Sharded, EveryAlgorithmsCheckpointPassesThroughOneProcessUnchanged) {
  const SharedDirectory directory;
  for (const std::string_view name : algorithmNames()) {
    ShardedOptimizer unbroken(MPI_COMM_WORLD, name, 0.05), resumed(MPI_COMM_WORLD, name, 1);
    Optimizer alone(name, 1);
    const TestModel a(unbroken, TypeParam::kPlace, 99), b(alone, TypeParam::kPlace, 99),
        c(resumed, TypeParam::kPlace, 99);
    runSharded(unbroken, a, 1, 2);
    unbroken.save(directory / "sharded");
    alone.load(directory / "sharded");
    EXPECT_TRUE(snapshotOf(alone) == contentsOf(directory / "sharded")) << name;
    resumed.load(directory / "sharded");
    runSharded(unbroken, a, 3, 4);
    runSharded(resumed, c, 3, 4);
    EXPECT_EQ(c.values(), a.values()) << name;
  }
}

template <class P>
void expectAveragesMatchOneProcess() {
  const double tolerance = detail::is16Bit(P::kPlace.type) ? 0x1p-6 : P::tolerance();
  const SharedDirectory directory;
  for (const std::string name : {"adamw", "schedule_free_adamw"}) {
    ShardedOptimizer sharded(MPI_COMM_WORLD, name, 0.05);
    Optimizer alone(name, 0.05);
    const TestModel model(sharded, P::kPlace), twin(alone, P::kPlace);
    if (name == "adamw") sharded.keepAverage(0.8), alone.keepAverage(0.8);
    runSharded(sharded, model, 1, 4);
    runAlone(alone, twin, 1, 4);
    const Values inTraining = model.values();
    sharded.eval();
    alone.eval();
    const Values averaged = model.values();
    EXPECT_TRUE(near(averaged, twin.values(), tolerance)) << name;
    EXPECT_TRUE(sameOnAllRanks(averaged)) << name;
    sharded.save(directory / name);
    sharded.train();
    EXPECT_EQ(model.values(), inTraining) << name;
    alone.load(directory / name);
    EXPECT_EQ(twin.values(), inTraining) << name;
    alone.eval();
    EXPECT_EQ(twin.values(), averaged) << name;

    alone.train();
    sharded.saveWeights(directory / "weights");
    alone.loadWeights(directory / "weights");
    EXPECT_EQ(twin.values(), name == "adamw" ? inTraining : averaged) << name;

    const AnyMatrix& edited = model.tensors.front().value;
    sharded.eval();
    setValues(edited, Values(edited.getElementCnt(), kNaN));
    sharded.train();
    EXPECT_TRUE(equals(edited, Values(edited.getElementCnt(), kNaN))) << name;
    EXPECT_TRUE(refuses([&] { sharded.save(directory / name); }, {"holds NaN"})) << name;
    if (ranks == 1) continue;
    EXPECT_TRUE(refuses([&] { rank == 0 ? sharded.eval() : void(sharded.step()); }, {"disagree"}));
  }
}

TYPED_TEST(Sharded, AveragesMatchOneProcess) { expectAveragesMatchOneProcess<TypeParam>(); }
TYPED_TEST(ShardedIn16Bits, AveragesMatchOneProcess) { expectAveragesMatchOneProcess<TypeParam>(); }

TYPED_TEST(Sharded, TheSameMeanGradientGivesTheBitsOfOneProcess) {
  if (ranks == 3) GTEST_SKIP() << "a third is not exact";
  for (const char* name : {"adamw", "rmsprop", "sgd"}) {
    ShardedOptimizer sharded(MPI_COMM_WORLD, name, 0.05);
    Optimizer alone(name, 0.05);
    const TestModel model(sharded, TypeParam::kPlace), twin(alone, {TypeParam::kPlace.type, false});
    model.run(sharded, 1, 4);
    twin.run(alone, 1, 4);
    EXPECT_EQ(model.values(), twin.values()) << name;
  }
}

DEVICE_SUITE(ShardedCompactState, FloatPlaces);

TYPED_TEST(ShardedCompactState, GivesTheBitsAndTheFileOfOneProcess) {
  const SharedDirectory directory;
  for (const StateStorage storage : {StateStorage::kBfloat16, StateStorage::k8Bit}) {
    for (const char* name : {"adamw", "adamax", "muon"}) {
      ShardedOptimizer sharded(MPI_COMM_WORLD, name, 0.05, {.stateStorage = storage});
      Optimizer alone(name, 0.05, {.stateStorage = storage});
      const TestModel model(sharded, TypeParam::kPlace), twin(alone, TypeParam::kPlace);
      for (uint64_t seed = 1; seed <= 3; ++seed) {
        // Rank 0 has all of the gradient, and the other process its mean as the ranks compute it.
        model.setGradients(seed);
        for (size_t i = 0; i < model.tensors.size(); ++i) {
          BaseMatrix(twin.tensors[i].grad).copyFrom(BaseMatrix(model.tensors[i].grad));
          BaseMatrix(twin.tensors[i].grad).mulScalar(1.0 / ranks);
          if (rank > 0) BaseMatrix(model.tensors[i].grad).zero();
        }
        sharded.step();
        alone.step();
      }
      EXPECT_EQ(model.values(), twin.values()) << name;
      sharded.save(directory / "file");
      EXPECT_TRUE(contentsOf(directory / "file") == snapshotOf(alone)) << name;
    }
  }
}

TYPED_TEST(ShardedCompactState, SwitchesStorageAsOneProcessDoes) {
  using enum StateStorage;
  const SharedDirectory directory;
  for (const auto& [from, to] : {std::pair{kFloat, k8Bit}, {k8Bit, kFloat}, {k8Bit, k8Bit}}) {
    ShardedOptimizer saver(MPI_COMM_WORLD, AdamW{}, {.stateStorage = from});
    runSharded(saver, TestModel(saver, TypeParam::kPlace), 1, 2);
    saver.save(directory / "before");
    ShardedOptimizer sharded(MPI_COMM_WORLD, AdamW{}, {.stateStorage = to});
    Optimizer alone(AdamW{}, {.stateStorage = to});
    const TestModel model(sharded, TypeParam::kPlace), twin(alone, TypeParam::kPlace);
    sharded.load(directory / "before");
    alone.load(directory / "before");
    sharded.save(directory / "after");
    EXPECT_TRUE(contentsOf(directory / "after") == snapshotOf(alone));
  }
}

TYPED_TEST(Sharded, ANanOnOneRankSkipsTheStepOnAll) {
  ShardedOptimizer optimizer(MPI_COMM_WORLD, Lamb{});
  const TestModel model(optimizer, TypeParam::kPlace);
  optimizer.setLossScaler({.initialScale = 8});
  const Values before = model.values();
  model.setGradients(1);
  if (rank == ranks - 1) setValues(model.tensors[1].grad, {kNaN});
  EXPECT_TRUE(optimizer.step().skipped());
  EXPECT_EQ(model.values(), before);
  EXPECT_EQ(optimizer.stepCount(), 0);
  EXPECT_EQ(optimizer.lossScale(), 4);
}

/// Groups of ours and of a user's, whose gradients move, change type and go missing.
template <class P>
class MixedModel {
 public:
  explicit MixedModel(Optimizer optimizer) : optimizer_(std::move(optimizer)) {
    optimizer_.addGroup("1", withKernels(AdEMAMix{0.05}));
    optimizer_.addGroup("2", withKernels(Ornate{.remember = true}));
    optimizer_.addGroup("3", Lamb{0.05});
    for (size_t i = 0; i < 12; ++i) {
      values_.push_back(P::matrix(i + 1, 5, randomValues(5 * (i + 1), i)));
      optimizer_.addWithoutGrad(std::to_string(i), values_[i],
                                {.group = i % 4 == 0 ? "" : std::to_string(i % 4)});
    }
    optimizer_.remove("0");
  }

  /// Over all ranks, `offset` must average 0.
  Values step(uint64_t number, double offset) {
    optimizer_.setSettings(Sgd{0.1, 0.25 * static_cast<double>(number - 1)});
    for (size_t i = 1; i < values_.size(); ++i) {
      Values g = randomValues(values_[i].getElementCnt(), 100 * number + i);
      for (double& x : g) x = std::round(x * 8) / 8 + offset;
      const Place place{static_cast<ElementType>((i + number) % 4), P::kPlace.gpu};
      visitMatrix(place.matrix(i + 1, 5, g),
                  [&](const auto& grad) { optimizer_.setGrad(std::to_string(i), grad); });
      if ((i + number) % 5 == 0) optimizer_.dropGrad(std::to_string(i));
    }
    const StepReport report = optimizer_.step({.maxGradNorm = 3});
    Values all{report.gradNorm(), report.gradNorm("6"),
               static_cast<double>(optimizer_.stepCount("3"))};
    for (const auto& value : values_) {
      for (const double x : valuesOf(value)) all.push_back(x);
    }
    return all;
  }

  Optimizer& optimizer() { return optimizer_; }

 private:
  Optimizer optimizer_;
  std::vector<typename P::M> values_;
};

TYPED_TEST(Sharded, GroupsAndMovingGradientsMatchOneProcessAndResumeInOne) {
  const SharedDirectory directory;
  MixedModel<TypeParam> sharded(ShardedOptimizer(MPI_COMM_WORLD, Sgd{}));
  MixedModel<TypeParam> alone(Optimizer(Sgd{})), resumed(Optimizer(Sgd{}));
  MixedModel<TypeParam> resumedSharded(ShardedOptimizer(MPI_COMM_WORLD, Sgd{}));
  const double offset = 2 * rank - (ranks - 1);
  for (uint64_t step = 1; step <= 3; ++step) {
    const Values actual = sharded.step(step, offset);
    EXPECT_TRUE(near(actual, alone.step(step, 0), TypeParam::tolerance())) << step;
    EXPECT_TRUE(sameOnAllRanks(actual));
  }
  sharded.optimizer().save(directory / "file");
  resumed.optimizer().load(directory / "file");
  resumedSharded.optimizer().load(directory / "file");
  const Values expected = alone.step(4, 0);
  EXPECT_TRUE(near(resumed.step(4, 0), expected, TypeParam::tolerance()));
  EXPECT_TRUE(near(resumedSharded.step(4, offset), expected, TypeParam::tolerance()));
  EXPECT_TRUE(refuses([&] { sharded.optimizer().resize("1", TypeParam::zeros(1, 5), rowsOf({0})); },
                      {"ShardedOptimizer"}));
}

TEST(Shards, GiveEachWholeMatrixToOneRankAndEvenOutTheirCost) {
  ShardedOptimizer optimizer(MPI_COMM_WORLD, withKernels(Ornate{}));
  size_t held = 0;
  for (int i = 0; i < 6; ++i) {
    optimizer.addWithoutGrad(std::to_string(i), CpuMatrix(4, 4));
    const size_t count = optimizer.state(std::to_string(i), "m").getElementCnt();
    EXPECT_TRUE(count == 0 || count == 16);
    held += count / 16;
  }
  EXPECT_EQ(held, static_cast<size_t>(6 / ranks));
}

TEST(Shards, ShareMuonsWorkOnATransformerEvenly) {
  ShardedOptimizer optimizer(MPI_COMM_WORLD, Muon{});
  // A layer's shapes, each with the multiplications of its five iterations in halves of 8^3.
  const std::array<std::array<size_t, 3>, 4> layer{
      {{24, 8, 32}, {8, 8, 20}, {32, 8, 38}, {8, 32, 38}}};
  double mine = 0;
  for (size_t i = 0; i < 48; ++i) {
    const auto [height, width, work] = layer[i % 4];
    optimizer.addWithoutGrad(std::to_string(i), CpuMatrix(height, width));
    if (optimizer.state(std::to_string(i), "m").getElementCnt() > 0)
      mine += static_cast<double>(work);
  }
  EXPECT_NEAR(mine * ranks / (12 * 128), 1, 0.05);
}

TEST(Shards, ARankThatRunsOutOfMemoryFailsTheCallOnAllAndNothingChanges) {
  const SharedDirectory directory;
  const fs::path path = directory / "file";
  ShardedOptimizer optimizer(MPI_COMM_WORLD, Adam{});
  const TestModel model(optimizer, kFloatCpu, 10);
  optimizer.save(path);
  model.setGradients(1);
  for (const auto& call : std::vector<std::function<void()>>{[&] { optimizer.step(); },
                                                             [&] { optimizer.load(path); }}) {
    const Values before = model.values();
    for (size_t granted = 0;; ++granted) {
      if (rank == ranks - 1) Allocations::failingFrom = Allocations::count + granted + 1;
      bool failed = false;
      try {
        call();
      } catch (const std::exception&) {
        failed = true;
      }
      Allocations::failingFrom = 0;
      EXPECT_EQ(model.values() == before, failed);
      if (!failed) break;
    }
  }
}

TEST(Shards, SpanSeveralBucketsAndMixTypes) {
  constexpr size_t kLong = 5'000'003;
  ShardedOptimizer optimizer(MPI_COMM_WORLD, Sgd{1, 0.5});
  const Values ramp = randomValues(kLong, 1);
  std::vector<AnyMatrix> values;
  for (size_t i = 0; i < 20; ++i) {
    const Place place{static_cast<ElementType>(i % 4), false};
    const size_t size = i == 8 ? kLong : i % 3;
    values.push_back(place.matrix(1, size, Values(size)));
    optimizer.add(std::to_string(i), values.back(),
                  place.matrix(1, size, i == 8 ? ramp : Values(size, 2 * rank)));
  }
  optimizer.step();
  Values descended = ramp;
  for (double& x : descended) x = -x;
  for (size_t i = 0; i < values.size(); ++i) {
    EXPECT_TRUE(near(values[i], i == 8 ? descended : Values(i % 3, 1 - ranks), 1e-6)) << i;
  }
}

TEST(Shards, OfManySmallTensorsFillSeveralBuckets) {
  ShardedOptimizer optimizer(MPI_COMM_WORLD, Sgd{1, 0});
  std::vector<AnyMatrix> values;
  std::vector<Values> expected;
  for (size_t i = 0; i < 120; ++i) {
    const size_t width = i % 50 == 49 ? 10'001 : 1000 + i;
    Values mean(10 * width);
    std::iota(mean.begin(), mean.end(), i);
    Values own = mean;
    for (double& x : own) x += 2 * rank - (ranks - 1);
    const Layout layout{.gap = i % 3};
    values.push_back(kFloatCpu.matrix(10, width, mean, layout));
    optimizer.add(std::to_string(i), values.back(), kFloatCpu.matrix(10, width, own, layout));
    for (double& x : mean) x /= 2;
    expected.push_back(mean);
  }
  optimizer.setLearningRate(0.5);
  optimizer.step();
  for (size_t i = 0; i < values.size(); ++i) EXPECT_TRUE(near(values[i], expected[i], 1e-6)) << i;
}

TEST(Shards, TakeOneControlExchangeAStepAndOneMoreForTheNorm) {
  ShardedOptimizer optimizer(MPI_COMM_WORLD, Adam{});
  const TestModel model(optimizer, kFloatCpu, 10);
  allReduces = 0;
  optimizer.step();
  EXPECT_EQ(allReduces, 1);
  optimizer.step(kClipped);
  EXPECT_EQ(allReduces, 3);
}

TEST(Shards, StepOnOneThreadUnlessMpiAllowsMore) {
  const auto threadsAlive = [] {
    return std::distance(fs::directory_iterator("/proc/self/task"), {});
  };
  int level = 0;
  MPI_Query_thread(&level);
  ShardedOptimizer optimizer(MPI_COMM_WORLD, Adam{});
  optimizer.add("w", CpuMatrix(1, 1 << 20), CpuMatrix(1, 1 << 20));
  const auto before = threadsAlive();
  const int ours = getNumThreads();
  setNumThreads(3);  // no other test here asks for threads, so any that it gets are new
  optimizer.step();
  setNumThreads(ours);
  EXPECT_EQ(threadsAlive() - before, level < MPI_THREAD_FUNNELED ? 0 : 2);
}

template <class P>
void expectDifferentValuesRefusedUntilBroadcast() {
  ShardedOptimizer optimizer(MPI_COMM_WORLD, Sgd{1, 0});
  for (const std::string name : {"first", "added later"}) {
    Values start(size_t{600} * 601, 3);
    start.back() += rank;
    const AnyMatrix value = P::kPlace.matrix(600, 601, start, {.gap = name == "first" ? 0U : 3U});
    optimizer.add(name, value, P::kPlace.matrix(600, 601, Values(start.size(), 1)));
    if (ranks > 1) {
      EXPECT_TRUE(refuses([&] { optimizer.step(); }, {"disagree", "broadcastValues"}));
    }
    EXPECT_TRUE(equals(value, start));
    optimizer.broadcastValues();
    EXPECT_TRUE(equals(value, Values(start.size(), 3)));
    optimizer.step();
    EXPECT_TRUE(equals(value, Values(start.size(), 2)));
  }
}

TYPED_TEST(Sharded, DifferentValuesAreRefusedUntilBroadcast) {
  expectDifferentValuesRefusedUntilBroadcast<TypeParam>();
}
TYPED_TEST(ShardedIn16Bits, DifferentValuesAreRefusedUntilBroadcast) {
  expectDifferentValuesRefusedUntilBroadcast<TypeParam>();
}

TEST(Shards, HoldAnEvenPartOfTheStateEvenOfTinyTensors) {
  ShardedOptimizer optimizer(MPI_COMM_WORLD, Adam{});
  for (int i = 0; i < 60; ++i) optimizer.add(std::to_string(i), CpuMatrix(1, 1), CpuMatrix(1, 1));
  EXPECT_EQ(optimizer.stateBytes(), sizeof(float) * 2 * 60 / static_cast<size_t>(ranks));
  EXPECT_TRUE(
      refuses([&] { optimizer.addSparse("table", CpuMatrix(2, 2)); }, {"sparse", "\"table\""}));
}

TEST(Disagreement, IsAnErrorOnEveryRank) {
  if (ranks == 1) GTEST_SKIP();
  const bool odd = rank == ranks - 1;
  const SharedDirectory directory;
  const auto expectRefusal = [&](const std::string& words,
                                 const std::function<void(Optimizer&)>& act) {
    ShardedOptimizer optimizer(MPI_COMM_WORLD, Adam{});
    const TestModel model(optimizer, kFloatCpu, 10);
    model.setGradients(1);
    const Values before = model.values();
    EXPECT_TRUE(refuses(
        [&] {
          act(optimizer);
          optimizer.step();
        },
        {words}));
    EXPECT_EQ(model.values(), before);
  };
  expectRefusal("tensors", [&](Optimizer& o) {
    if (odd) o.add("x", CpuMatrix(1, 1), CpuMatrix(1, 1));
  });
  expectRefusal("tensors",
                [&](Optimizer& o) { o.add(odd ? "x" : "y", CpuMatrix(1, 1), CpuMatrix(1, 1)); });
  expectRefusal("tensors", [&](Optimizer& o) {
    o.add("x", CpuMatrix(1, odd ? 2 : 3), CpuMatrix(1, odd ? 2 : 3));
  });
  expectRefusal("settings", [&](Optimizer& o) { o.setLearningRate(odd ? 1 : 2); });
  expectRefusal("schedule", [&](Optimizer& o) {
    o.setSchedule(Schedule::custom(1, [&](int64_t) { return odd ? 1 : 2; }));
  });
  expectRefusal("settings", [&](Optimizer& o) { o.addGroup("x", Sgd{odd ? 1.0 : 2.0}); });
  expectRefusal("gradients", [&](Optimizer& o) {
    if (odd) o.dropGrad("one");
  });
  expectRefusal("gradients", [&](Optimizer& o) {
    if (odd) o.setGrad("one", CpuMatrixT<double>(1, 1));
  });
  expectRefusal("step count", [&](Optimizer& o) { o.setStepCount("one", rank); });
  expectRefusal("step count", [&](Optimizer& o) { o.setStepCount(rank); });
  expectRefusal("options", [&](Optimizer& o) { o.step(odd ? kClipped : StepOptions{}); });
  expectRefusal("maxGradNorm must", [&](Optimizer& o) { o.step({.maxGradNorm = odd ? -1 : 1}); });
  expectRefusal("which function", [&](Optimizer& o) {
    if (odd) o.save(directory / "file");
  });
  EXPECT_TRUE(refuses([&] { ShardedOptimizer(MPI_COMM_WORLD, odd ? "sgd" : "adam", 1).step(); },
                      {"algorithm"}));
  EXPECT_TRUE(
      refuses([&] { ShardedOptimizer(MPI_COMM_WORLD, odd ? "typo" : "adam", 1); }, {"typo"}));
  EXPECT_TRUE(
      refuses([&] { ShardedOptimizer(MPI_COMM_WORLD, "adam", odd ? -1 : 1); }, {"learningRate"}));
}

TYPED_TEST(ShardedIn16Bits, WeightsComeInAndGoOutWithTheirMastersDigits) {
  const SharedDirectory directory;
  Values digits = randomValues(size_t{300} * 250, 1);
  if (TypeParam::kPlace.type == ElementType::kFloat16) {
    for (double& x : digits) x -= std::fmod(x, 0x1p-38);  // a remainder holds no finer digits
  }
  Weights weights;
  weights.add("w", On<float, false>::matrix(300, 250, digits));
  if (rank == 0) weights.save(directory / "in");
  MPI_Barrier(MPI_COMM_WORLD);

  const auto mean = TypeParam::row({static_cast<double>(rank + 1)});
  ShardedOptimizer optimizer(MPI_COMM_WORLD, Adam{});
  optimizer.addWithoutGrad("w", TypeParam::zeros(250, 300), {.order = Order::kTransposed});
  optimizer.addBuffer("mean", mean);
  optimizer.broadcastValues();
  EXPECT_TRUE(equals(mean, {1}));
  EXPECT_EQ(optimizer.loadWeights(directory / "in", {.strict = false}).missing.size(), 1U);
  EXPECT_TRUE(
      refuses([&] { optimizer.writeState("w", "master", optimizer.readState("w", "master")); },
              {"on every rank"}));
  optimizer.setNote("rank", std::to_string(rank));
  optimizer.save(directory / "run");
  optimizer.load(directory / "run");
  EXPECT_EQ(optimizer.note("rank"), "0");
  optimizer.remove("mean");
  optimizer.saveWeights(directory / "out", {.type = WeightType::kFloat});
  EXPECT_TRUE(contentsOf(directory / "out") == contentsOf(directory / "in"));
}

TEST(ShardedCheckpoints, AFileThatOneRankCannotUseIsAnErrorOnEveryRank) {
  const SharedDirectory directory;
  ShardedOptimizer optimizer(MPI_COMM_WORLD, Adam{});
  const TestModel model(optimizer, kFloatCpu);
  optimizer.save(directory / "old");
  runSharded(optimizer, model, 1, 1);
  optimizer.save(directory / "new");
  const Values before = model.values();
  const bool odd = rank == ranks - 1;
  EXPECT_TRUE(refuses([&] { optimizer.save(directory / "no/such"); }, {"No such file", "rank 0"}));
  EXPECT_TRUE(refuses([&] { optimizer.load(directory / (odd ? "absent" : "old")); }, {"absent"}));
  EXPECT_TRUE(
      refuses([&] { optimizer.loadWeights(directory / (odd ? "absent" : "old")); }, {"absent"}));
  if (ranks > 1) {
    EXPECT_TRUE(
        refuses([&] { optimizer.loadWeights(directory / (odd ? "new" : "old")); }, {"disagree"}));
    EXPECT_TRUE(refuses([&] { optimizer.load(directory / (odd ? "new" : "old")); }, {"disagree"}));
  }

  // The disk fills up part of the way through.
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight{50000, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  const testing::AssertionResult refused =
      refuses([&] { optimizer.save(directory / "old"); }, {"cannot write"});
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_TRUE(refused);
  EXPECT_EQ(model.values(), before);
  optimizer.load(directory / "old");
  EXPECT_EQ(optimizer.stepCount(), 0);
}

template <class P>
void expectResumeOnFewerRanks(const char* name, const OptimizerOptions& options, double tolerance) {
  constexpr size_t kLongest = 300'007;  // more than one piece of the file
  const SharedDirectory directory;
  Optimizer unbroken(name, 0.05, options);
  const TestModel expected(unbroken, P::kPlace, kLongest);
  runAlone(unbroken, expected, 1, 4);

  ShardedOptimizer all(MPI_COMM_WORLD, name, 0.05, options);
  runSharded(all, TestModel(all, P::kPlace, kLongest), 1, 2);
  all.save(directory / "file");

  // The last rank resumes alone, and the others together.
  const bool alone = rank == ranks - 1;
  MPI_Comm fewer = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, alone ? 1 : 0, rank, &fewer);
  Optimizer resumed =
      alone ? Optimizer(name, 1, options) : ShardedOptimizer(fewer, name, 1, options);
  MPI_Comm_free(&fewer);
  const TestModel model(resumed, P::kPlace, kLongest);
  resumed.load(directory / "file");
  alone ? runAlone(resumed, model, 3, 4) : runSharded(resumed, model, 3, 4, ranks - 1);
  EXPECT_TRUE(near(model.values(), expected.values(), tolerance)) << name;
  EXPECT_EQ(resumed.stepCount(), 4);
}

TYPED_TEST(Sharded, ACheckpointResumesOnFewerRanksOrInAPlainOptimizer) {
  for (const char* name : {"adamw", "wngrad"})
    expectResumeOnFewerRanks<TypeParam>(name, {}, TypeParam::tolerance());
}

TYPED_TEST(ShardedIn16Bits, ACheckpointResumesOnFewerRanksOrInAPlainOptimizer) {
  expectResumeOnFewerRanks<TypeParam>("adamw", {}, 0x1p-7);
  if (TypeParam::kPlace.type != ElementType::kBfloat16) return;
  expectResumeOnFewerRanks<TypeParam>("adamw", {Rounding::kStochastic}, 0x1p-6);
}

}  // namespace
}  // namespace gradstep::test

int main(int argc, char** argv) {
  using namespace gradstep::test;
  testing::InitGoogleTest(&argc, argv);
  int granted = 0;
  const bool single = argc > 1 && std::string_view(argv[1]) == "--single";
  MPI_Init_thread(&argc, &argv, single ? MPI_THREAD_SINGLE : MPI_THREAD_FUNNELED, &granted);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const int failed = RUN_ALL_TESTS();
  MPI_Finalize();
  return failed;
}
