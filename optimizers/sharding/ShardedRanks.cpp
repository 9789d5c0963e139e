#include "gradstep/optimizers/sharding/ShardedRanks.h"

#include "gradstep/optimizers/model/Model.h"
#include "gradstep/optimizers/storage/Numbers.h"

namespace gradstep::detail {

std::shared_ptr<Model> ShardedRanks::makeModel(std::unique_ptr<Transport> transport,
                                               FunctionRef<Algorithm()> choose,
                                               const OptimizerOptions& options) {
  const auto ranks = std::make_shared<ShardedRanks>(std::move(transport));
  std::shared_ptr<Model> model;
  ranks->together([&] { model = std::make_shared<Model>(choose(), options, ranks); });
  return model;
}

void ShardedRanks::assign(std::string_view function, Parameter& parameter) {
  if (parameter.isSparse()) {
    fail(function,
         {"a ShardedOptimizer cannot step the sparse table ", inQuotes(parameter.name())});
  }
  if (parameter.lentSteps()) fail(function, {"a ShardedOptimizer keeps its own step counts"});
  const View& value = viewOf(parameter.value());
  const Declaration& algorithm = parameter.algorithm().declaration();
  const Outline& outline = parameter.states().outline();
  Placement placement =
      policy_.cut(outline.storage == StateStorage::k8Bit ? outline.blocks() : BlockGrid{1});
  if (algorithm.lineOperands > 0) placement = policy_.whole(costOfPasses(value.size()));
  if (const auto [count, height, width] = outline.matrices; algorithm.wholeMatrix != nullptr)
    placement = policy_.whole(static_cast<double>(count) * costOfProducts(height, width));

  shards_.resize(atLeast(shards_.size(), parameter.slot() + 1));
  makeRoom(views_, shards_.size());
  shards_[parameter.slot()] = {placement};
  const Range range = placement.partOf(value.size(), transport_->rank(), transport_->size());
  parameter.limitTo(function, {range, allocateMatrix(function, 1, range.size(),
                                                     arithmeticType(value.type), value.device)});
}

void ShardedRanks::noteAdded(const Parameter& parameter) {
  policy_.add(shards_[parameter.slot()].placement, parameter.value().getElementCnt());
}

void ShardedRanks::noteRemoved(const Parameter& parameter) {
  policy_.remove(shards_[parameter.slot()].placement);
}

void ShardedRanks::step(const Parameters& parameters, Step& step) {
  views_.clear();
  for (const Parameter& each : parameters) {
    if (!each.hasGrad()) continue;
    Shard& shard = shards_[each.slot()];
    shard.sameOnAllRanks = true;
    views_.push_back({viewOf(each.grad()), shard.placement, each.gradForStep()});
  }
  transport_->average(views_);
  // The step sees only the means, so the caller's gradients are cleared here.
  if (std::exchange(step.request.zeroGrad, false)) {
    for (const SharedView& grad : views_) fillNumbers({grad.whole}, {0, grad.whole.size()}, 0);
  }
  step.peers = this;
  Ranks::step(parameters, step);
  shareValues(parameters, &Parameter::hasGrad);
}

void ShardedRanks::shareReplaced(const Parameters& parameters) {
  shareValues(parameters, &Parameter::isReplaced);
}

void ShardedRanks::shareValues(const Parameters& parameters, bool (Parameter::*chosen)() const) {
  views_.clear();
  for (const Parameter& each : parameters) {
    if ((each.*chosen)()) views_.push_back({viewOf(each.value()), shards_[each.slot()].placement});
  }
  transport_->share(views_);
}

void ShardedRanks::broadcast(std::string_view function, const Model& model) {
  model.agree(function, [&](Call& /*call*/) {
    model.averaging.checkTraining(function);
    model.tables.wait();
    prepare(model.tables.device());
  });
  views_.clear();
  for (const Parameter& each : model.parameters) {
    views_.push_back({viewOf(each.value()), {.whole = true}});
    shards_[each.slot()].sameOnAllRanks = true;
  }
  transport_->share(views_);
  for (const auto& [name, buffer] : model.parameters.buffers().entries()) {
    const SharedView view{viewOf(buffer.matrix), {.whole = true}};
    transport_->share({&view, 1});
  }
}

}  // namespace gradstep::detail
