// Checkpoints that the second release wrote. They hold a table as it lagged.

#include "checkpoint/Format2Run.h"
#include "checkpoint/Format2Storage.h"
#include "support/Support.h"

namespace gradstep::test {
namespace {

DEVICE_SUITE(Format2, FloatPlaces);

TYPED_TEST(Format2, FilesOfTrainingAndOfEvaluationLoadWhole) {
  for (const char* name : {"training.safetensors", "evaluating.safetensors"}) {
    Format2Run run(TypeParam::device());
    run.optimizer.load(dataPath("format-2") / name);
    EXPECT_EQ(run.optimizer.stepCount(), 50);
    EXPECT_EQ(run.optimizer.stepCount("free"), 20);
    EXPECT_TRUE(near(run.table, {-0.1, 0}, 1e-7));
    // y lies a tenth of the way from x = -1.05 to z = -2.
    EXPECT_TRUE(near(run.free, {-1.145}, 2e-6));
    EXPECT_TRUE(near(run.optimizer.readState("narrow free", "master"), {-1.145}, 2e-6));
    // The file has these in 8 bits.
    for (const char* state : {"v", "vMax"})
      EXPECT_TRUE(
          equals(run.optimizer.state<bfloat16>("amsgrad", state), valuesOf(Format2Run::moments())));

    run.optimizer.eval();
    EXPECT_TRUE(near(run.table, {std::pow(0.9, 50) - 1, 0}, 1e-6));
    EXPECT_TRUE(near(run.free, {-1.05}, 2e-6));
  }
}

TYPED_TEST(Format2, MasterCopiesBecomeRemaindersAndNoValueChanges) {
  Format2Storage stored(TypeParam::device());
  stored.optimizer.load(dataPath("format-2") / "storage.safetensors");
  const auto check = [&](const char* name, const AnyMatrix& value, double place, double tenth) {
    // A tie that was rounded towards zero moves that way by a float's last place.
    const double tie = 1 + place / 2 - 0x1p-23;
    EXPECT_TRUE(equals(stored.optimizer.readState(name, "master"),
                       {tie, 1 + 3 * place / 2, -tie, 1 + place / 4, 0.1F, 0}));
    EXPECT_TRUE(equals(value, {1, 1 + 2 * place, -1, 1, tenth, 0}));
  };
  check("brain", stored.brain, 0x1p-7, 0x1.9ap-4);
  check("half", stored.half, 0x1p-10, 0x1.998p-4);
}

TYPED_TEST(Format2, BlocksThatSpannedRowsAreCutAgain) {
  Values moments(Format2Storage::kCount);
  for (size_t i = 0; i < moments.size(); ++i) moments[i] = Format2Storage::moment(i);
  for (const StateStorage storage : {StateStorage::k8Bit, StateStorage::kFloat}) {
    Format2Storage stored(TypeParam::device(), storage);
    stored.optimizer.load(dataPath("format-2") / "storage.safetensors");
    for (const char* name : {"uneven", "thin"}) {
      EXPECT_TRUE(equals(stored.optimizer.readState(name, "v"), moments)) << name;
      // A signed code is offset by its block's floor.
      EXPECT_TRUE(near(stored.optimizer.readState(name, "m"), moments, 4e-3, 0)) << name;
    }
  }
}

}  // namespace
}  // namespace gradstep::test
