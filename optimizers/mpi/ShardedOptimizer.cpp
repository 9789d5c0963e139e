#include "gradstep/optimizers/mpi/ShardedOptimizer.h"

#include "gradstep/optimizers/mpi/Buckets.h"
#include "gradstep/optimizers/registry/Registry.h"

namespace gradstep {
namespace detail::mpi {
namespace {

class MpiTransport final : public Transport {
 public:
  explicit MpiTransport(MPI_Comm communicator) : ranks_(communicator), buckets_(ranks_) {}

  size_t rank() const override { return ranks_.rank(); }
  size_t size() const override { return ranks_.size(); }
  bool allowsThreads() const override { return ranks_.allowsThreads(); }

  void together(FunctionRef<void()> work, std::span<uint64_t> numbers) override {
    ranks_.together(work, numbers);
  }

  void collect(std::span<std::byte> bytes, Range part) override {
    std::fill_n(bytes.begin(), part.begin, std::byte{0});
    std::fill_n(bytes.rbegin(), bytes.size() - part.end, std::byte{0});
    const bool receives = rank() == 0;
    check(MPI_Reduce(receives ? MPI_IN_PLACE : bytes.data(), receives ? bytes.data() : nullptr,
                     static_cast<int>(bytes.size()), MPI_BYTE, MPI_BOR, 0, ranks_.get()));
  }

  void prepare(Device device) override { buckets_.prepare(device); }
  void addUp(const View& row) override { buckets_.addUp(row); }
  void average(std::span<const SharedView> views) override { buckets_.average(views); }
  void share(std::span<const SharedView> views) override { buckets_.share(views); }

 private:
  Communicator ranks_;
  Buckets buckets_;
};

}  // namespace
}  // namespace detail::mpi

ShardedOptimizer::ShardedOptimizer(MPI_Comm communicator, const Algorithm& algorithm,
                                   const OptimizerOptions& options)
    : Optimizer([&] { return algorithm; }, options,
                std::make_unique<detail::mpi::MpiTransport>(communicator)) {}

ShardedOptimizer::ShardedOptimizer(MPI_Comm communicator, std::string_view algorithm,
                                   double learningRate, const OptimizerOptions& options)
    : Optimizer([&] { return Algorithm(algorithm, learningRate); }, options,
                std::make_unique<detail::mpi::MpiTransport>(communicator)) {}

void ShardedOptimizer::broadcastValues() {
  constexpr std::string_view kName = "ShardedOptimizer::broadcastValues";
  detail::Registry& r = registry();
  r.agree(kName, [&](detail::Call& /*call*/) {
    r.checkTraining(kName);
    r.tables.wait();
    r.transport->prepare(r.tables.device());
  });
  r.sharedViews.clear();
  for (detail::Parameter& each : r.parameters) {
    r.sharedViews.push_back({viewOf(each.value), {.whole = true}});
    each.sameOnAllRanks = true;
  }
  r.transport->share(r.sharedViews);
  for (const auto& [name, buffer] : r.buffers.entries()) {
    const detail::SharedView view{viewOf(buffer.matrix), {.whole = true}};
    r.transport->share({&view, 1});
  }
  syncFromValues();
}

}  // namespace gradstep
