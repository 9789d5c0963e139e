// A run that has diverged may not replace the file of one that had not.

#include "checkpoint/ForeignFile.h"
#include "support/TestModel.h"

namespace gradstep::test {
namespace {

template <class P>
class DivergedRun : public DeviceTest<P> {
 protected:
  /// Whether `save` is refused with these words, and leaves the file and its directory as they
  /// were.
  testing::AssertionResult isRefused(const std::function<void()>& save,
                                     std::initializer_list<std::string> words) const {
    const std::string before = contentsOf(path);
    const testing::AssertionResult result = refuses(save, words);
    EXPECT_TRUE(contentsOf(path) == before);
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(directory.path()), {}), 1);
    return result;
  }

  TemporaryDirectory directory;
  std::filesystem::path path = directory / "file";
};
TYPED_TEST_SUITE(DivergedRun, FloatPlaces, PlaceNames);

TYPED_TEST(DivergedRun, IsRefusedByEveryKindOfSaveButMayGoToANewPath) {
  constexpr size_t kCount = 70'000;  // more than a piece of the file
  for (const ElementType type :
       {ElementType::kFloat, ElementType::kDouble, ElementType::kBfloat16, ElementType::kFloat16}) {
    const Place place{type, TypeParam::kPlace.gpu};
    Values gradient(kCount);
    gradient.back() = kNaN;
    const AnyMatrix value = place.matrix(1, kCount, Values(kCount));
    Optimizer optimizer(Sgd{0.1});
    optimizer.add("fc", value, place.matrix(1, kCount, gradient));
    Weights weights;
    visitMatrix(value, [&](const auto& typed) { weights.add("fc", typed); });
    optimizer.save(this->path);
    optimizer.step();
    EXPECT_TRUE(
        this->isRefused([&] { optimizer.save(this->path); }, {"fc\" holds NaN", "new path"}));
    EXPECT_TRUE(this->isRefused([&] { optimizer.saveWeights(this->path); }, {"\"fc\" holds NaN"}));
    EXPECT_TRUE(this->isRefused([&] { weights.save(this->path); }, {"\"fc\" holds NaN"}));

    const TemporaryDirectory other;
    writeFile(other / "empty", "");
    for (const char* name : {"new", "new", "empty"}) optimizer.save(other / name);
    EXPECT_TRUE(contentsOf(other / "new") == snapshotOf(optimizer));
    EXPECT_TRUE(contentsOf(other / "empty") == snapshotOf(optimizer));
  }
}

TYPED_TEST(DivergedRun, ShowsInAnInfiniteWeightOrInItsStateAlone) {
  for (const StateStorage storage :
       {StateStorage::kFloat, StateStorage::kBfloat16, StateStorage::k8Bit}) {
    constexpr size_t kCount = 300'000;  // more than a piece of the file, even in 8 bits
    auto value = TypeParam::zeros(1, kCount);
    Optimizer optimizer(Adam{}, {.stateStorage = storage});
    optimizer.addWithoutGrad("w", value);
    Values v = randomValues(kCount, 1, 1, 2);
    optimizer.writeState("w", "v", TypeParam::row(v));
    for (int time = 0; time < 2; ++time) optimizer.save(this->path);
    v.back() = kInf;
    optimizer.writeState("w", "v", TypeParam::row(v));
    const std::string state = storage == StateStorage::k8Bit ? "v.scales" : "v";
    EXPECT_TRUE(this->isRefused([&] { optimizer.save(this->path); },
                                {"\"gradstep/" + state + "/w\" is not finite"}));
    value.assign(-detail::kInfinity<float>);
    EXPECT_TRUE(
        this->isRefused([&] { optimizer.saveWeights(this->path); }, {"\"w\" is not finite"}));
  }
}

TYPED_TEST(DivergedRun, IsNotSeenInAMaskOrAnAverageThatHasNotBegun) {
  const auto buffer = TypeParam::row({0}), masked = TypeParam::row({0, -kInf});
  Optimizer optimizer(Sgd{});
  optimizer.addBuffer("best", buffer);
  optimizer.addWithoutGrad("masked", masked);
  optimizer.save(this->path);
  optimizer.keepAverage(0.9);
  setValues(buffer, {kInf});
  optimizer.save(this->path);
  EXPECT_TRUE(contentsOf(this->path) == snapshotOf(optimizer));

  setValues(masked, {kNaN, -kInf});
  EXPECT_TRUE(this->isRefused([&] { optimizer.save(this->path); }, {"\"masked\" holds NaN"}));
  setValues(masked, {0, 0});
  setValues(buffer, {kNaN});
  EXPECT_TRUE(this->isRefused([&] { optimizer.save(this->path); }, {"\"best\" holds NaN"}));
}

}  // namespace
}  // namespace gradstep::test
