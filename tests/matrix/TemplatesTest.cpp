// Broadcast operands and folds on the CPU. gpu/TemplatesTest.cu has them on a GPU.

#include "support/TemplateChecks.h"

namespace gradstep::test {
namespace {

using CpuPlaces = testing::Types<On<float, false>, On<double, false>>;
DEVICE_SUITE(Templates, CpuPlaces);

TYPED_TEST(Templates, BroadcastRowsAndColumns) {
  forEachIsa(TypeParam::kPlace, checkBroadcasts<TypeParam>);
}
TYPED_TEST(Templates, FoldRowsColumnsAndAll) {
  forEachIsa(TypeParam::kPlace, checkFolds<TypeParam>);
}
TYPED_TEST(Templates, TakeAnyCombiner) { checkCombiners<TypeParam>(); }
TYPED_TEST(Templates, RefuseBadOperandsAndWriteNothing) { checkTemplateRefusals<TypeParam>(); }

TYPED_TEST(Templates, GiveTheSameBitsOnAnyThreads) {
  for (const size_t width : Shape{7, 3001}) {
    const size_t height = 200000 / width;
    const auto m = TypeParam::matrix(height, width, randomValues(height * width, 1));
    EXPECT_TRUE(sameOnAnyThreads([&] {
      const auto term = [](auto x) { return 1 / (3 + double{x}); };
      auto row = TypeParam::zeros(1, width), column = TypeParam::zeros(height, 1), out = m.clone();
      row.applyCol(aggregate::Sum{}, term, m);
      column.applyRow(aggregate::Sum{}, term, m);
      out.applyTernary([](auto& x, auto y, auto z) { x = x * y + z; }, row.asRowVector(),
                       column.asColVector());
      Values all = valuesOf(out);
      all.push_back(m.fold(aggregate::Sum{}, term));
      return all;
    }));
  }
}

float halve(float x) { return x / 2; }

TEST(Folds, TakeFunctionsAndTheStandardFunctors) {
  const BaseMatrix m = On<float, false>::row({1, 4, 6});
  EXPECT_EQ(m.fold(aggregate::By{1, std::multiplies{}}, halve), 3);
  EXPECT_EQ(m.fold(aggregate::Sum{}, std::multiplies{}, m), 53);
  EXPECT_EQ(m.fold(aggregate::By{false, std::logical_or{}}, [](float x) { return x > 5; }), 1);
  EXPECT_EQ(m.cast<float16>().fold(aggregate::Max{}, [](float16 x) { return x; }), 6);
}

TEST(GpuFromPlainCpp, AFoldIsRefusedWithAdvice) {
  REQUIRE_GPU();
  const BaseMatrix a(1, 3, Device::gpu());
  EXPECT_TRUE(refuses([&] { a.fold(aggregate::Sum{}, Itself{}); }, {"fold", ".cu file"}));
}

}  // namespace
}  // namespace gradstep::test
