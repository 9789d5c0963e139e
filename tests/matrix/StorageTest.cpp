#include <random>

#include "support/Support.h"

namespace gradstep::test {
namespace {

DEVICE_SUITE(Storage, AllPlaces);

TYPED_TEST(Storage, OwnedMemoryStartsAtZeroAndOutlivesItsFirstHandle) {
  typename TypeParam::M view;
  EXPECT_EQ(view.getElementCnt(), 0U);
  {
    auto matrix = TypeParam::zeros(3, 4);
    EXPECT_TRUE(equals(matrix, Values(12)));
    view = matrix.subMatrix(1, 3, 1, 3);
    matrix.assign(5);
  }
  EXPECT_TRUE(equals(view, {5, 5, 5, 5}));
  EXPECT_EQ(view.getStride(), 4U);
  EXPECT_EQ(view.device(), TypeParam::device());
}

TYPED_TEST(Storage, ViewsShareElementsAndCopiesDoNot) {
  const auto matrix = TypeParam::matrix(2, 3, {1, 2, 3, 4, 5, 6});
  const auto copy = matrix.subMatrix(0, 2, 1, 3).clone();
  matrix.reshaped(3, 2).subRowMatrix(1, 2).zero();
  EXPECT_TRUE(equals(matrix, {1, 2, 0, 0, 5, 6}));
  EXPECT_TRUE(equals(copy, {2, 3, 5, 6}));
  EXPECT_EQ(matrix.to(matrix.device()).getData(), matrix.getData());
  EXPECT_EQ(matrix.subMatrix(2, 2, 3, 3).clone().getElementCnt(), 0U);
}

TYPED_TEST(Storage, CopiesBetweenStridesTypesAndDevices) {
  const Values values = randomValues(35, 1);
  auto to = TypeParam::matrix(5, 7, Values(35), {3, 2});
  to.copyFrom(TypeParam::matrix(5, 7, values, {1, 4}).toCpu());
  EXPECT_TRUE(equals(to, values));
  to.zero();
  to.copyFrom(
      TypeParam::matrix(5, 7, values, {1, 4}).template cast<float>().template cast<double>());
  to.copyFrom(to);
  EXPECT_TRUE(equals(to, values));
  EXPECT_TRUE(fenceStands(to, {3, 2}));
}

TYPED_TEST(Storage, RefusesBadViewsAndCopies) {
  auto m = TypeParam::zeros(3, 4);
  EXPECT_TRUE(refuses([&] { m.subMatrix(0, 4, 0, 1); }, {"subMatrix", "endRow 4"}));
  EXPECT_TRUE(refuses([&] { m.subMatrix(0, 1, 3, 2); }, {"startCol 3"}));
  EXPECT_TRUE(refuses([&] { m.reshaped(5, 2); }, {"reshaped", "3 x 4"}));
  EXPECT_TRUE(refuses([&] { m.subMatrix(0, 2, 0, 2).reshaped(1, 4); }, {"gaps"}));
  EXPECT_TRUE(refuses([&] { m.copyFrom(m.reshaped(4, 3)); }, {"copyFrom", "4 x 3"}));
  EXPECT_TRUE(refuses([&] { m.subRowMatrix(0, 2).copyFrom(m.subRowMatrix(1, 3)); }, {"overlaps"}));
}

TYPED_TEST(Storage, RefusesBadSizesAndPointersAndStaysUsable) {
  using M = typename TypeParam::M;
  using T = typename TypeParam::T;
  const Device device = TypeParam::device();
  const M owner(2, 4, device);
  EXPECT_TRUE(refuses([&] { M(SIZE_MAX / 2, 3, device); }, {"overflows"}));
  EXPECT_TRUE(refuses([&] { M(size_t{1} << 32, size_t{1} << 32, device); }, {"overflows"}));
  EXPECT_TRUE(refuses([&] { M(size_t{1} << 25, size_t{1} << 25, device); }, {"out of memory"}));
  EXPECT_TRUE(refuses([&] { M(static_cast<T*>(nullptr), 1, 1, 1, device); }, {"null"}));
  EXPECT_TRUE(refuses([&] { M(owner.getData(), 2, 4, 3, device); }, {"stride 3", "width 4"}));
  EXPECT_TRUE(refuses([&] { M(owner.getData(), 3, 4, SIZE_MAX / 2, device); }, {"overflows"}));
  EXPECT_EQ(TypeParam::filled(2, 2, 1).getSum(), 4);
}

TYPED_TEST(Storage, AConstPointerGivesAReadOnlyMatrix) {
  const auto owner = TypeParam::filled(2, 2, 1);
  const typename TypeParam::T* const data = owner.getData();
  typename TypeParam::M m(data, 2, 2, 2, TypeParam::device());
  EXPECT_EQ(m.getSum(), 4);
  EXPECT_TRUE(refuses([&] { m.zero(); }, {"zero", "read-only"}));
  EXPECT_TRUE(refuses([&] { m.subRowMatrix(0, 1).exp(); }, {"read-only"}));
  EXPECT_TRUE(refuses([&] { m.copyFrom(owner.clone()); }, {"read-only"}));
  EXPECT_TRUE(refuses([&] { m.mul(owner.clone(), owner.clone()); }, {"read-only"}));
  EXPECT_FALSE(m.clone().isReadOnly());
}

TYPED_TEST(Storage, PrintsALinePerRow) {
  std::ostringstream out;
  out << TypeParam::matrix(2, 2, {1, 2.5, -3, 4}, {1, 1});
  EXPECT_EQ(out.str(), "1 2.5\n-3 4\n");
}

TEST(Overlap, IsExactForAnyTwoViewsOfOneBuffer) {
  std::array<float, 128> buffer{};
  std::mt19937 random(1);
  for (int trial = 0; trial < 20000; ++trial) {
    std::array<int, 128> uses{};
    const auto randomView = [&] {
      const size_t start = random() % 30, height = random() % 6, width = random() % 5;
      const size_t stride = width + random() % 9;
      for (size_t i = 0; i < height * width; ++i) ++uses[start + i / width * stride + i % width];
      return CpuMatrix(&buffer[start], height, width, stride);
    };
    const CpuMatrix a = randomView();
    const CpuMatrix b = randomView();
    ASSERT_EQ(overlap(viewOf(a), viewOf(b)), std::count(uses.begin(), uses.end(), 2) > 0) << trial;
  }
}

TEST(MatrixKinds, CheckTheDeviceTheyConvertFrom) {
  const BaseMatrix base(1, 2, Device::cpu());
  EXPECT_EQ(CpuMatrix(base).getData(), base.getData());
  EXPECT_TRUE(refuses([&] { GpuMatrix{base}; }, {"GpuMatrix", "on cpu"}));
}

TEST(WithoutACard, AMatrixOnOneSaysWhyItCannotBeMade) {
  const Device missing = Device::gpu(gpuAvailable() ? 999 : 0);
  EXPECT_TRUE(
      refuses([&] { BaseMatrix(2, 2, missing); }, {missing.name(), "cannot be used", "CUDA"}));
  EXPECT_TRUE(refuses([&] { CpuMatrix(2, 2).to(missing); }, {"cannot be used"}));
}

TEST(MatrixKinds, NeverReinterpretTheirElements) {
  static_assert(!std::is_constructible_v<BaseMatrix, BaseMatrixT<bfloat16>>);
  static_assert(!std::is_constructible_v<BaseMatrix, const CpuMatrixT<int32_t>&>);
  static_assert(!std::is_constructible_v<CpuMatrixT<double>, CpuMatrix&>);
  static_assert(!std::is_constructible_v<GpuMatrixT<float16>, GpuMatrixT<bfloat16>>);
  static_assert(!std::is_assignable_v<BaseMatrix&, BaseMatrixT<bfloat16>>);
  const CpuMatrixT<bfloat16> narrow(2, 2);
  // Argument-dependent lookup finds these two, which drop the type.
  EXPECT_TRUE(refuses([&] { BaseMatrix{withView(narrow, viewOf(narrow))}; },
                      {"bfloat16, not float", "cast"}));
}

}  // namespace
}  // namespace gradstep::test
