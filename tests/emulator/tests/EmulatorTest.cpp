// The emulator must catch the faults that it is there for.

#include "gpu/Graph.cuh"
#include "gradstep/matrix/cuda/Pack.cuh"

namespace gradstep::test {
namespace {

using detail::cuda::kBlockSize;
using detail::cuda::launch;
using P = On<float, true>;

void runAndWait(void (*kernel)(float*), const BaseMatrix& matrix) {
  launch(matrix.device(), {1}, kernel, matrix.getData());
  cudaDeviceSynchronize();
}

template <bool kBarrier>
void reverseKernel(float* x) {
  __shared__ float shared[kBlockSize];
  shared[threadIdx.x] = x[threadIdx.x];
  if (kBarrier) __syncthreads();
  x[threadIdx.x] = shared[kBlockSize - 1 - threadIdx.x];
}

TEST(GpuEmulator, AMissingBarrierGivesAWrongResult) {
  const Values start = randomValues(kBlockSize, 1);
  const BaseMatrix with = P::row(start);
  const BaseMatrix without = P::row(start);
  runAndWait(reverseKernel<true>, with);
  runAndWait(reverseKernel<false>, without);
  EXPECT_TRUE(equals(with, {start.rbegin(), start.rend()}));
  EXPECT_FALSE(equals(without, {start.rbegin(), start.rend()}));
}

TEST(GpuEmulator, AnOldCardOrDriverIsUnavailableAndNamedAsTheCause) {
  const auto refusedWith = [](emulator::Installed installed, const std::string& words) {
    const emulator::Installed before = std::exchange(emulator::installed, installed);
    const bool refused = !gpuAvailable() && refuses([] { GpuMatrix(1, 1); }, {words});
    emulator::installed = before;
    return refused;
  };
  EXPECT_TRUE(refusedWith({.capability = 70}, "7.0, but gradstep was built for 7.5 and later"));
  EXPECT_TRUE(refusedWith({.driver = 12040}, "too old: it supports CUDA 12.4"));
  EXPECT_TRUE(refusedWith({.driver = 0}, "no driver"));
  EXPECT_TRUE(gpuAvailable());
}

TEST(GpuEmulator, APointerTellsItsDevice) {
  const BaseMatrix second(1, 1, Device::gpu(1));
  EXPECT_EQ(detail::gpuMemory().homeOf(second.getData()), Device::gpu(1));
}

TEST(GpuEmulator, EnforcesLaunchLimits) {
  EXPECT_TRUE(refuses(
      [] {
        launch(Device::gpu(), {1, 65536}, reverseKernel<true>, nullptr);
      },
      {"invalid configuration"}));
}

class GpuEmulatorDeathTest : public testing::Test {
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

TEST_F(GpuEmulatorDeathTest, TheHostCannotTouchDeviceMemory) {
  const BaseMatrix matrix = P::zeros(1, 4);
  EXPECT_DEATH(std::printf("%f", *matrix.getData()), "");
}

TEST_F(GpuEmulatorDeathTest, AWritePastTheEndIsCaught) {
  EXPECT_DEATH(runAndWait(reverseKernel<true>, P::zeros(1, kBlockSize - 1)), "outside");
  EXPECT_DEATH(runAndWait(reverseKernel<true>, P::zeros(1, 64)), "");
}

TEST_F(GpuEmulatorDeathTest, AMisalignedVectorAccessIsCaught) {
  const auto kernel = [](float* x) {
    x[0] = reinterpret_cast<detail::cuda::Pack<float>*>(x)->lane[1];
  };
  runAndWait(kernel, P::zeros(1, 8));
  EXPECT_DEATH(runAndWait(kernel, P::zeros(1, 8).subMatrix(0, 1, 1, 8)), "");
}

TEST_F(GpuEmulatorDeathTest, ABarrierThatSomeThreadsMissIsCaught) {
  const auto kernel = [](float* /*x*/) {
    if (threadIdx.x < 100) __syncthreads();
  };
  EXPECT_DEATH(runAndWait(kernel, P::zeros(1, 1)), "barrier");
}

}  // namespace
}  // namespace gradstep::test
