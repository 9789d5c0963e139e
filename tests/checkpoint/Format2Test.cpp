// Checkpoints that the second release wrote. They hold a table as it lagged.

#include "checkpoint/Format2Run.h"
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
    EXPECT_TRUE(near(run.optimizer.state("narrow free", "master"), {-1.145}, 2e-6));
    // The file has these in 8 bits.
    for (const char* state : {"v", "vMax"})
      EXPECT_TRUE(
          equals(run.optimizer.state<bfloat16>("amsgrad", state), valuesOf(Format2Run::moments())));

    run.optimizer.eval();
    EXPECT_TRUE(near(run.table, {std::pow(0.9, 50) - 1, 0}, 1e-6));
    EXPECT_TRUE(near(run.free, {-1.05}, 2e-6));
  }
}

}  // namespace
}  // namespace gradstep::test
