// Default threads against one, where they have to share the cores.

#include <thread>

#include "Workload.h"

namespace gradstep::bench {
namespace {

/// The same work with the threads that were set, and after setNumThreads(1).
Contest againstOneThread(const std::function<void()>& work, int calls) {
  const auto alone = [work] {
    const int threads = getNumThreads();
    setNumThreads(1);
    work();
    setNumThreads(threads);
  };
  return {{{"gradstep", work}, {"setNumThreads(1)", alone}}, calls};
}

/// Keeps every core busy while it lives.
class Hogs {
 public:
  Hogs() {
    for (unsigned i = 0; i < std::thread::hardware_concurrency(); ++i) {
      threads_.emplace_back([](const std::stop_token& token) {
        while (!token.stop_requested()) {
        }
      });
    }
  }

 private:
  std::vector<std::jthread> threads_;
};

}  // namespace

void addThreadContests(const Setting& setting) {
  if (setting.device.isGpu()) return;
  addContest(setting, "threads/mul-then-adam", [] {
    const auto work =
        std::make_shared<Workload>(Adam{}, std::vector<detail::Extent>{{784, 256}}, Device::cpu());
    const BaseMatrix images = noise(128, 784, Device::cpu(), 1, 0, 1);
    return againstOneThread(
        [=, hidden = CpuMatrix(128, 256)]() mutable {
          hidden.mul(images, BaseMatrix(work->values[0]));
          work->optimizer.step();
        },
        200);
  });
  addContest(setting, "threads/sparse-step-on-busy-cores", [] {
    const auto work = std::make_shared<SparseWorkload>(1 << 20, Device::cpu());
    return againstOneThread([work, hogs = std::make_shared<Hogs>()] { work->step(); }, 200);
  });
}

}  // namespace gradstep::bench
