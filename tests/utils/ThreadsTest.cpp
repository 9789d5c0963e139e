#include <omp.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <thread>

#include "gradstep/utils/detail/Congestion.h"
#include "support/Support.h"

namespace gradstep::test {
namespace {

using P = On<float, false>;

/// Large enough to be threaded, with both kinds of loop and a product.
Values threadedWork() {
  BaseMatrix value = P::filled(500, 500, 1);
  const BaseMatrix grad = P::filled(500, 500, 1e-3);
  value.mul(grad, P::filled(500, 500, 1));
  adamApply(value, grad, P::zeros(500, 500), P::zeros(500, 500), 0.9, 0.999, 0.9, 0.999, 1e-8, 0.1);
  Optimizer optimizer("lars", 1);
  optimizer.add("w", value, grad);
  const double norm = optimizer.step({.maxGradNorm = 0.1}).gradNorm();
  return {norm, value.getNorm2()};
}

TEST(Threads, EightCallersTakeNormsAtOnceAndNothingIsPrinted) {
  Values fromThreads(8), fromOpenMp(8);
  testing::internal::CaptureStderr();
  testing::internal::CaptureStdout();
  {
    std::vector<std::jthread> callers;
    for (double& norm : fromThreads)
      callers.emplace_back([&norm] { norm = P::filled(1000, 1000, 1).getNorm2(); });
  }
#pragma omp parallel for num_threads(8)
  for (size_t i = 0; i < 8; ++i) fromOpenMp[i] = P::filled(1000, 1000, 1).getNorm2();
  EXPECT_EQ(testing::internal::GetCapturedStdout() + testing::internal::GetCapturedStderr(), "");
  EXPECT_TRUE(equals(fromThreads, Values(8, 1000)));
  EXPECT_TRUE(equals(fromOpenMp, Values(8, 1000)));
}

TEST(Threads, FourCallersMultiplyAtOnce) {
  constexpr size_t kSide = 128;  // smaller products need none of OpenBLAS's buffers
  Values wrong(4);
  {
    std::vector<std::jthread> callers;
    callers.reserve(wrong.size());
    for (size_t i = 0; i < wrong.size(); ++i) {
      callers.emplace_back([&count = wrong[i], factor = static_cast<double>(i + 1)] {
        const BaseMatrix a = P::filled(kSide, kSide, factor);
        BaseMatrix product = P::zeros(kSide, kSide);
        for (int round = 0; round < 5000; ++round) {
          product.mul(a, a);
          count += product.getSum() == factor * factor * kSide * kSide * kSide ? 0 : 1;
        }
      });
    }
  }
  EXPECT_TRUE(equals(wrong, Values(4)));
}

TEST(Threads, FourCallersStepMuonAtOnce) {
  const auto train = [] {
    Optimizer optimizer(Muon{.learningRate = 1});
    std::vector<BaseMatrix> values;
    for (uint64_t i = 0; i < 3; ++i) {
      values.push_back(P::zeros(200, 400));
      optimizer.add(std::to_string(i), values.back(), P::matrix(200, 400, randomValues(80'000, i)));
    }
    for (int step = 0; step < 3; ++step) optimizer.step();
    values[0].add(values[1], 1, values[2], 1);
    return valuesOf(values[0]);
  };
  std::vector<Values> results(4);
  {
    std::vector<std::jthread> callers;
    callers.reserve(results.size());
    for (Values& result : results) callers.emplace_back([&] { result = train(); });
  }
  const Values alone = train();
  for (const Values& result : results) EXPECT_TRUE(near(result, alone, 1e-5));
}

TEST(Threads, StepsRunInsideTheCallersRegion) {
  const Values expected = threadedWork();
  std::vector<Values> results(3);
#pragma omp parallel for num_threads(2)
  for (size_t i = 0; i < 3; ++i) results[i] = threadedWork();
  for (const Values& result : results) EXPECT_TRUE(near(result, expected, 1e-6));
}

TEST(Threads, AForkedChildFinishesWithTheSameAnswer) {
  const Values expected = threadedWork();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(near(threadedWork(), expected, 1e-6) ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

TEST(Threads, OneThreadHoldsLoopsAndProductsForItsLifetime) {
  const int ours = getNumThreads();
  setNumThreads(3);
  {
    const detail::OneThread outer(true);
    { const detail::OneThread inner(false); }
    EXPECT_EQ(detail::threadsFor(SIZE_MAX), 1U);
    detail::callThreadedLibrary([] { EXPECT_EQ(omp_get_max_threads(), 1); });
  }
  EXPECT_EQ(detail::threadsFor(SIZE_MAX), 3U);
  setNumThreads(ours);
}

TEST(Congestion, AStallPutsSmallJobsOnOneThreadForAWhile) {
  using namespace std::chrono_literals;
  const detail::Congestion::Clock::time_point start(1h);
  detail::Congestion congestion;
  congestion.note(start, start + 100ms, 101ms);  // uneven shares, but no slower than one thread
  congestion.note(start, start + 900us, 0ms);
  EXPECT_FALSE(congestion.rulesOutThreads(1 << 20, start + 1ms));

  congestion.note(start, start + 5ms, 1ms);
  EXPECT_TRUE(congestion.rulesOutThreads(1 << 20, start + 68ms));
  EXPECT_FALSE(congestion.rulesOutThreads(1 << 20, start + 70ms));
  EXPECT_FALSE(congestion.rulesOutThreads(1 << 30, start + 6ms));

  congestion.note(start, start + 10s, 1ms);  // the process was stopped
  EXPECT_FALSE(congestion.rulesOutThreads(1 << 20, start + 11s));
}

TEST(Threads, TheCallersSettingsStayAsFound) {
  const int ours = getNumThreads();
  const int callers = omp_get_max_threads();
  setNumThreads(callers + 1);
  std::fesetround(FE_UPWARD);
  threadedWork();
  const volatile float tiny = 1e-20F;
  const volatile float aboveOne = 1 + tiny;
  const int mode = std::fegetround();
  std::fesetround(FE_TONEAREST);
  setNumThreads(ours);
  EXPECT_EQ(mode, FE_UPWARD);
  EXPECT_GT(double{aboveOne}, 1);
  EXPECT_EQ(omp_get_max_threads(), callers);

  // OpenMP's threads are the caller's too, and must not be left flushing subnormals.
  int flushed = 0;
#pragma omp parallel reduction(+ : flushed)
  {
    const volatile float subnormal = 1e-38F;
    flushed += subnormal / 4 == 0 ? 1 : 0;
  }
  EXPECT_EQ(flushed, 0);
  EXPECT_TRUE(refuses([] { setNumThreads(0); }, {"setNumThreads", "0"}));
}

}  // namespace
}  // namespace gradstep::test
