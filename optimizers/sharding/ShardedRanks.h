#pragma once

#include "gradstep/optimizers/sharding/Agreement.h"
#include "gradstep/optimizers/step/Peers.h"

namespace gradstep::detail {

/// Several processes, each of which steps its share of every tensor on the mean of their gradients.
class ShardedRanks final : public Ranks, private Peers {
 public:
  /// `choose` runs in all processes together, since it may throw.
  static std::shared_ptr<Model> makeModel(std::unique_ptr<Transport> transport,
                                          FunctionRef<Algorithm()> choose,
                                          const OptimizerOptions& options);

  explicit ShardedRanks(std::unique_ptr<Transport> transport)
      : transport_(std::move(transport)), policy_(transport_->size()) {}

  /// Gives every rank the values and buffers of rank 0.
  void broadcast(std::string_view function, const Model& model);

  bool leads() const override { return transport_->rank() == 0; }
  bool allowsThreads() const override { return transport_->allowsThreads(); }
  void assign(std::string_view function, Parameter& parameter) override;
  void noteAdded(const Parameter& parameter) override;
  void noteRemoved(const Parameter& parameter) override;
  void checkCanUpdate(std::string_view function) const override {
    fail(function, {"a ShardedOptimizer averages all gradients at once; call step"});
  }
  void prepare(Device device) override { transport_->prepare(device); }

  void together(FunctionRef<void()> work) override { transport_->together(work, {}); }
  void agree(const Model& model, std::string_view function,
             FunctionRef<void(Call&)> prepare) override {
    detail::agree(*transport_, model, shards_, function, prepare);
  }
  void step(const Parameters& parameters, Step& step) override;
  void shareReplaced(const Parameters& parameters) override;
  void collect(std::span<std::byte> bytes, Range part) override {
    transport_->collect(bytes, part);
  }

 private:
  void addUp(const View& row) override { transport_->addUp(row); }
  /// Gives each rank the others' parts of the chosen parameters' values.
  void shareValues(const Parameters& parameters, bool (Parameter::*chosen)() const);

  std::unique_ptr<Transport> transport_;
  ShardingPolicy policy_;
  /// By slot.
  std::vector<Shard> shards_;
  /// It has room for one for each parameter.
  std::vector<SharedView> views_;
};

}  // namespace gradstep::detail
