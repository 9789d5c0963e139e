#include "gradstep/optimizers/mpi/ShardedOptimizer.h"

#include "gradstep/optimizers/model/Model.h"
#include "gradstep/optimizers/mpi/Buckets.h"
#include "gradstep/optimizers/sharding/ShardedRanks.h"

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

std::shared_ptr<Model> modelOver(MPI_Comm communicator, FunctionRef<Algorithm()> choose,
                                 const OptimizerOptions& options) {
  return ShardedRanks::makeModel(std::make_unique<MpiTransport>(communicator), choose, options);
}

}  // namespace
}  // namespace detail::mpi

ShardedOptimizer::ShardedOptimizer(MPI_Comm communicator, const Algorithm& algorithm,
                                   const OptimizerOptions& options)
    : Optimizer(detail::mpi::modelOver(
          communicator, [&] { return algorithm; }, options)) {}

ShardedOptimizer::ShardedOptimizer(MPI_Comm communicator, std::string_view algorithm,
                                   double learningRate, const OptimizerOptions& options)
    : Optimizer(detail::mpi::modelOver(
          communicator, [&] { return Algorithm(algorithm, learningRate); }, options)) {}

void ShardedOptimizer::broadcastValues() {
  static_cast<detail::ShardedRanks&>(*model().ranks)
      .broadcast("ShardedOptimizer::broadcastValues", model());
}

}  // namespace gradstep
