// Threads are fibers. Each warp runs as far ahead of the others as barriers let it, and the order
// turns around from launch to launch, so a missing barrier gives a wrong result.

#include <algorithm>
#include <array>
#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>
#include <cstdio>
#include <span>
#include <vector>

#include "Emulator.h"

dim3 threadIdx;
dim3 blockIdx;
dim3 gridDim;

namespace emulator {
namespace {

using boost::context::fiber;

constexpr unsigned kWarp = 32;

enum class Waits { kForNothing, kForWarp, kForBlock, kFinished };

struct Thread {
  unsigned index = 0;
  Waits waits = Waits::kForNothing;
  fiber self;
  fiber scheduler;
  /// What it offers to shuffles. Two slots, since a lane may be one shuffle ahead of another.
  std::array<double, 2> offered{};
  unsigned shuffles = 0;
  bool vote = false;
};

class Block {
 public:
  Block(unsigned size, const Work& body, bool backwards)
      : threads_(size), body_(body), backwards_(backwards) {}

  void run() {
    for (unsigned i = 0; i < threads_.size(); ++i) threads_[i] = Thread{i, {}, {}, {}};
    do {
      const size_t warps = (threads_.size() + kWarp - 1) / kWarp;
      for (size_t i = 0; i < warps; ++i) runWarp(warp(backwards_ ? warps - 1 - i : i));
      anyVote_ = std::any_of(threads_.begin(), threads_.end(), [](Thread& t) { return t.vote; });
    } while (release(threads_, Waits::kForBlock));
  }

  void wait(Waits what) {
    Thread& me = threads_[threadIdx.x];
    me.waits = what;
    me.scheduler = std::move(me.scheduler).resume();
  }

  bool vote(bool mine) {
    threads_[threadIdx.x].vote = mine;
    wait(Waits::kForBlock);
    return anyVote_;
  }

  /// What that lane offers, or the caller's own value if there is no such lane.
  double shuffle(unsigned mask, double value, unsigned lane) {
    if (mask != 0xffffffffU) crash("only shuffles of a whole warp are emulated");
    Thread& me = threads_[threadIdx.x];
    const unsigned slot = me.shuffles++ % 2;
    me.offered[slot] = value;
    wait(Waits::kForWarp);
    return lane < kWarp ? threads_[me.index / kWarp * kWarp + lane].offered[slot] : value;
  }

 private:
  std::span<Thread> warp(size_t index) {
    const std::span rest = std::span(threads_).subspan(index * kWarp);
    return rest.first(std::min<size_t>(rest.size(), kWarp));
  }

  void runWarp(std::span<Thread> lanes) {
    do {
      for (size_t i = 0; i < lanes.size(); ++i)
        resume(lanes[backwards_ ? lanes.size() - 1 - i : i]);
    } while (release(lanes, Waits::kForWarp));
  }

  /// Lets the group past a barrier, if it has met one.
  static bool release(std::span<Thread> group, Waits barrier) {
    const auto waiting = [barrier](const Thread& thread) { return thread.waits == barrier; };
    if (std::none_of(group.begin(), group.end(), waiting)) return false;
    if (!std::all_of(group.begin(), group.end(), waiting)) crash("not all threads reach a barrier");
    for (Thread& thread : group) thread.waits = Waits::kForNothing;
    return true;
  }

  void resume(Thread& thread) {
    static boost::context::pooled_fixedsize_stack stacks(size_t{128} << 10);
    if (thread.waits != Waits::kForNothing) return;
    if (!thread.self) {
      thread.self = fiber(std::allocator_arg, stacks, [this, &thread](fiber&& scheduler) {
        thread.scheduler = std::move(scheduler);
        body_();
        thread.waits = Waits::kFinished;
        return std::move(thread.scheduler);
      });
    }
    threadIdx = dim3(thread.index, 0, 0);
    thread.self = std::move(thread.self).resume();
  }

  std::vector<Thread> threads_;
  const Work& body_;
  bool backwards_;
  bool anyVote_ = false;
};

Block* running = nullptr;

}  // namespace

void crash(const char* reason) {
  std::fprintf(stderr, "emulated GPU: %s\n", reason);
  std::abort();
}

void runGrid(dim3 grid, unsigned threadsPerBlock, const Work& thread) {
  static bool backwards = false;
  backwards = !backwards;
  Block block(threadsPerBlock, thread, backwards);
  running = &block;
  gridDim = grid;
  const size_t blocks = size_t{grid.x} * grid.y;
  for (size_t i = 0; i < blocks; ++i) {
    const size_t index = backwards ? blocks - 1 - i : i;
    blockIdx =
        dim3(static_cast<unsigned>(index % grid.x), static_cast<unsigned>(index / grid.x), 0);
    block.run();
  }
  running = nullptr;
}

}  // namespace emulator

using emulator::running;

void __syncthreads() { running->vote(false); }
int __syncthreads_or(int predicate) { return running->vote(predicate != 0) ? 1 : 0; }
void __syncwarp() { running->wait(emulator::Waits::kForWarp); }

double __shfl_down_sync(unsigned mask, double value, unsigned distance) {
  return running->shuffle(mask, value, threadIdx.x % emulator::kWarp + distance);
}

unsigned __shfl_xor_sync(unsigned mask, unsigned value, int lanes) {
  const unsigned lane = threadIdx.x % emulator::kWarp ^ static_cast<unsigned>(lanes);
  return static_cast<unsigned>(running->shuffle(mask, value, lane));
}
