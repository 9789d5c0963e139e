// Every call that changes an optimizer, with memory running out at each of its allocations in turn.

#include "support/Allocations.h"
#include "support/OwnAlgorithms.h"
#include "support/TestModel.h"

namespace gradstep::test {
namespace {

/// An optimizer in mid-run, with something of every kind in it, and arguments for one more call.
template <class P>
struct Scene {
  using Narrow = On<bfloat16, P::kPlace.gpu>;

  Optimizer optimizer{Sgd{0.5}};
  BaseMatrix table = P::filled(4, 2, 1);
  BaseMatrix gradRows = P::filled(2, 2, 1);
  BaseMatrix value = P::filled(40, 2, 2);
  BaseMatrix grad = P::filled(40, 2, 3);
  BaseMatrix small = P::filled(1, 2, 5);
  BaseMatrixT<bfloat16> narrow = Narrow::filled(40, 2, 2);
  BaseMatrixT<int64_t> rows = rowsOf(std::vector<int64_t>(40));
  BaseMatrixT<int64_t> rowsOnDevice = rows.to(P::device());
  Schedule custom = Schedule::custom(9, [](int64_t s) { return 1.0 + static_cast<double>(s); });

  /// Until it is furnished it is on the CPU, whatever P's device.
  Scene() {
    optimizer.addGroup("tables", SparseMomentum{0.5, 0.5});
    optimizer.addGroup("matrices", withKernels(Ornate{}));
    optimizer.setSchedule("tables", Schedule::custom(2, [](int64_t) { return 0.5; }));
  }

  void furnish() {
    optimizer.add("dense", P::row({1, 2}), P::row({3, 4}));
    optimizer.add("narrow", Narrow::row({1, 2}), Narrow::row({3, 4}));
    optimizer.add("matrix", P::row({1, 2}), P::row({3, 4}), {.group = "matrices"});
    optimizer.addSparse("table", table, {.group = "tables"});
    optimizer.addSparse("idle table", table.clone(), {.group = "tables"});
    optimizer.setSparseGrad("idle table", rowsOf({0, 1}), gradRows.clone());
    optimizer.setSparseGrad("table", rowsOf({0, 1}), gradRows);
    optimizer.step();
    optimizer.step();
    optimizer.setSparseGrad("table", rowsOf({3, 1}), gradRows);
  }

  /// All that it holds, and then what it makes of the rows and gradients that it was given.
  std::string future() {
    const std::string now = snapshotOf(optimizer);
    optimizer.step({.maxGradNorm = 1});
    return now + snapshotOf(optimizer) + testing::PrintToString(valuesOf(value));
  }
};

template <class P>
class OutOfMemory : public DeviceTest<P> {
 protected:
  using Call = std::function<void(Scene<P>&)>;

  /// Returns how many allocations the call makes.
  template <class Thrown = std::bad_alloc>
  static size_t failEachAllocation(const Call& call, const Call& furnish = &Scene<P>::furnish) {
    Scene<P> idle, reference, failed, retried;
    for (Scene<P>* scene : {&idle, &reference, &failed, &retried}) furnish(*scene);
    const std::string untouched = idle.future();
    call(reference);
    const std::string changed = reference.future();

    // Every failure hits one optimizer, so whatever any of them leaves behind shows at the end.
    const std::string before = snapshotOf(failed.optimizer);
    const auto succeedsWith = [&](Scene<P>& scene, size_t granted) {
      Allocations::failingFrom = Allocations::count + granted + 1;
      bool succeeded = true;
      try {
        call(scene);
      } catch (const Thrown&) {
        succeeded = false;
      }
      Allocations::failingFrom = 0;
      return succeeded;
    };
    size_t granted = 0;
    for (; !succeedsWith(retried, granted); ++granted) {
      EXPECT_FALSE(succeedsWith(failed, granted));
      if (granted < 60) {
        EXPECT_TRUE(snapshotOf(failed.optimizer) == before) << granted;
      }
    }
    EXPECT_TRUE(failed.future() == untouched);
    EXPECT_TRUE(retried.future() == changed);
    return granted;
  }
};
TYPED_TEST_SUITE(OutOfMemory, FloatPlaces, PlaceNames);

#define EXPECT_UNCHANGED_BY_FAILING(...) \
  EXPECT_GT(this->failEachAllocation([&](auto& s) { __VA_ARGS__; }), 0U)
#define EXPECT_ERROR_BY_FAILING(...) \
  EXPECT_GT(this->template failEachAllocation<Error>([&](auto& s) { __VA_ARGS__; }), 0U)
#define EXPECT_NO_ALLOCATION(...) \
  EXPECT_EQ(this->failEachAllocation([&](auto& s) { __VA_ARGS__; }), 0U)

TYPED_TEST(OutOfMemory, InAddingAndResizing) {
  const std::string name = "a name too long for a short string";
  EXPECT_GT(this->failEachAllocation([&](auto& s) { s.optimizer.add(name, s.value, s.grad); },
                                     [](auto& /*bare*/) {}),
            0U);
  EXPECT_UNCHANGED_BY_FAILING(s.optimizer.add(name, s.narrow, s.grad));
  EXPECT_UNCHANGED_BY_FAILING(s.optimizer.add(name, s.value, s.grad, {.group = "matrices"}));
  EXPECT_UNCHANGED_BY_FAILING(s.optimizer.addWithoutGrad(name, s.value));
  EXPECT_UNCHANGED_BY_FAILING(s.optimizer.addSparse(name, s.value, {.group = "tables"}));
  EXPECT_UNCHANGED_BY_FAILING(s.optimizer.resize("narrow", s.narrow, s.grad, s.rowsOnDevice));
  EXPECT_UNCHANGED_BY_FAILING(s.optimizer.resize("matrix", s.value, s.grad, s.rows));
  EXPECT_UNCHANGED_BY_FAILING(s.optimizer.resize("idle table", s.value, s.rows));
}

TYPED_TEST(OutOfMemory, InChangingGroups) {
  EXPECT_UNCHANGED_BY_FAILING(s.optimizer.addGroup("a name too long for a short string", Adam{}));
  EXPECT_UNCHANGED_BY_FAILING(s.optimizer.setSettings(Sgd{0.25, 0.5}));
  EXPECT_UNCHANGED_BY_FAILING(s.optimizer.setSchedule(s.custom));
  EXPECT_UNCHANGED_BY_FAILING(s.optimizer.setSchedule("tables", s.custom));
}

TYPED_TEST(OutOfMemory, InTakingRows) {
  for (const bool onDevice : {false, true}) {
    const auto rows = [onDevice](auto& s) -> const auto& {
      return onDevice ? s.rowsOnDevice : s.rows;
    };
    EXPECT_UNCHANGED_BY_FAILING(s.optimizer.setSparseGrad("table", rows(s), s.grad));
    EXPECT_UNCHANGED_BY_FAILING(s.optimizer.addSparseGrad("table", rows(s), s.grad));
    EXPECT_UNCHANGED_BY_FAILING(s.optimizer.catchUp("table", rows(s)));
  }
}

TYPED_TEST(OutOfMemory, InLoading) {
  const TemporaryDirectory directory;
  const std::filesystem::path path = directory / "file";
  Scene<TypeParam> other;
  other.furnish();
  other.optimizer.setSettings(Sgd{0.25, 0.5});
  other.optimizer.setSchedule(other.custom);
  other.optimizer.setLossScaler({});
  other.optimizer.step();
  other.optimizer.save(path);
  const std::filesystem::path folder = directory / "model", weights = folder / "w";
  std::filesystem::create_directory(folder);
  other.optimizer.saveWeights(weights);
  writeFile(folder / "model.safetensors.index.json", R"({"weight_map":{"dense":"w"}})");
  const LoadOptions relaxed{.keepSettings = true, .strict = false};
  EXPECT_ERROR_BY_FAILING(s.optimizer.load(path));
  EXPECT_ERROR_BY_FAILING(s.optimizer.load(path, relaxed));
  EXPECT_ERROR_BY_FAILING(s.optimizer.loadWeights(path));
  EXPECT_ERROR_BY_FAILING(s.optimizer.loadWeights(folder));
  EXPECT_ERROR_BY_FAILING(s.optimizer.save(path));
  EXPECT_ERROR_BY_FAILING(s.optimizer.saveWeights(weights));
  EXPECT_UNCHANGED_BY_FAILING(s.optimizer.addBuffer("a name too long for a short string", s.value));
  EXPECT_UNCHANGED_BY_FAILING(s.optimizer.setNote("key", "a text too long for a short string"));
}

TYPED_TEST(OutOfMemory, InAveraging) {
  const auto withoutTables = [](Scene<TypeParam>& s) {
    s.furnish();
    s.optimizer.remove("table");
    s.optimizer.remove("idle table");
  };
  const auto averaged = [&](Scene<TypeParam>& s) {
    withoutTables(s);
    s.optimizer.keepAverage(0.5);
    s.optimizer.step();
    s.optimizer.step();
  };
  EXPECT_GT(this->failEachAllocation([](auto& s) { s.optimizer.keepAverage(0.5); }, withoutTables),
            0U);
  EXPECT_GT(
      this->failEachAllocation([](auto& s) { s.optimizer.eval(), s.optimizer.train(); }, averaged),
      0U);
  EXPECT_UNCHANGED_BY_FAILING(s.optimizer.eval(), s.optimizer.train());
}

TYPED_TEST(OutOfMemory, CannotHappenInTheOtherCalls) {
  EXPECT_NO_ALLOCATION(s.optimizer.step({.maxGradNorm = 1, .zeroGrad = true}));
  EXPECT_NO_ALLOCATION(s.optimizer.remove("table"));
  EXPECT_NO_ALLOCATION(s.optimizer.setGrad("dense", s.small));
  EXPECT_NO_ALLOCATION(s.optimizer.dropGrad("dense"));
  EXPECT_NO_ALLOCATION(s.optimizer.setOptions("dense", {.rateScale = 2}));
  EXPECT_NO_ALLOCATION(s.optimizer.setSettings("tables", SparseMomentum{1, 0.25}));
  EXPECT_NO_ALLOCATION(s.optimizer.setLearningRate(2));
  EXPECT_NO_ALLOCATION(s.optimizer.setLossScaler({}));
  EXPECT_NO_ALLOCATION(s.optimizer.setStepCount(7));
  EXPECT_NO_ALLOCATION(s.optimizer.setStepCount("dense", 7));
  EXPECT_NO_ALLOCATION(s.optimizer.catchUp());
}

}  // namespace
}  // namespace gradstep::test
