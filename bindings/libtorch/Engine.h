#pragma once

#include <ATen/DeviceAccelerator.h>

#include <unordered_set>

#include "gradstep/bindings/libtorch/Layout.h"
#include "gradstep/utils/detail/Memory.h"

namespace gradstep::detail::libtorch {

/// An optimizer's groups, as they are now.
struct Groups {
  struct Listed {
    at::Tensor parameter;
    size_t group;
  };

  std::vector<Algorithm> algorithms;
  /// Tied weights are here once.
  std::vector<Listed> parameters;

  /// With these groups, which are named by their numbers, and as yet no parameters.
  Optimizer makeCore(const OptimizerOptions& options) const {
    Optimizer core(Sgd{}, options);
    for (size_t g = 0; g < algorithms.size(); ++g) core.addGroup(std::to_string(g), algorithms[g]);
    return core;
  }
};

/// Lends parameters, their state and their gradients to an Optimizer. It holds only addresses, and
/// is a cache: if anything but the gradients or the counts has changed, it starts afresh.
class Engine {
 public:
  explicit Engine(const OptimizerOptions& options) : options_(options), core_(Sgd{}, options) {}

  const OptimizerOptions& options() const { return options_; }

  StepReport step(const Groups& groups, StateMap& states, const StepOptions& asked) {
    const bool isCurrent = outlineOf(groups, states) == outline_;
    if (!isCurrent || !takesGradients(groups)) rebuild(groups, states, isCurrent);
    for (size_t g = 0; g < groups.algorithms.size(); ++g)
      core_.setSettings(std::to_string(g), groups.algorithms[g]);
    std::vector<at::Tensor> inUse;
    std::unordered_set<const void*> seen;
    for (Member& member : members_) {
      if (member.count != nullptr && *member.count != member.steps)
        core_.setStepCount(member.name, member.steps = *member.count);
      bindGradient(member, groups.parameters[member.place].parameter, seen, inUse);
    }
    StepReport report = core_.step(asked);
    const bool mayBeSkipped = asked.maxGradNorm || asked.lossScale || asked.gradNorm;
    const bool isCaptured = device_.isGpu() && gpuMemory().capturing(device_);
    // Only a table's count is worth waiting for a GPU.
    const bool asks =
        !isCaptured && (!device_.isGpu() || std::any_of(members_.begin(), members_.end(),
                                                        std::mem_fn(&Member::isTable)));
    everCaptured_ = everCaptured_ || isCaptured;
    countsMayDiffer_ = countsMayDiffer_ || isCaptured || (mayBeSkipped && !asks);
    if (asked.normOnly || (mayBeSkipped && asks && report.skipped())) return report;
    for (Member& member : members_) finish(member, groups.parameters[member.place].parameter);
    return report;
  }

  /// Only a GPU knows which steps it has skipped, or replayed from a graph. Returns what a count in
  /// state() should be.
  int64_t trueCount(const ParamState& state, int64_t shown) const {
    if (!countsMayDiffer_) return shown;
    const auto found = std::find_if(members_.begin(), members_.end(),
                                    [&](const Member& each) { return each.state == &state; });
    return found != members_.end() && found->steps == shown ? core_.stepCount(found->name) : shown;
  }

  /// Frees the state of parameters that are in no group, and watches the others.
  void keepOnly(const Groups& groups, StateMap& states) {
    std::unordered_set<const void*> listed;
    watched_.clear();
    for (const auto& [parameter, group] : groups.parameters) {
      listed.insert(parameter.unsafeGetTensorImpl());
      watched_.emplace_back(parameter.getIntrusivePtr());
    }
    for (auto entry = states.begin(); entry != states.end();)
      entry = listed.contains(entry->first) ? std::next(entry) : states.erase(entry);
  }

  static constexpr const char* kTraining = "training_values";

 private:
  struct Member {
    /// In Groups::parameters.
    size_t place;
    std::string name;
    Axes axes;
    bool isTable;
    /// What is stepped in the parameter's place, if that does not lie as is needed.
    at::Tensor copy;
    /// Its count in the core, and where state() has it. The pointers hold while the outline does.
    int64_t steps;
    const ParamState* state = nullptr;
    int64_t* count = nullptr;
  };

  /// Numbers that change whenever anything that was lent does.
  std::vector<int64_t> outlineOf(const Groups& groups, const StateMap& states) const {
    std::vector<int64_t> outline;
    const auto addAddress = [&](const void* address) {
      outline.push_back(reinterpret_cast<intptr_t>(address));
    };
    const auto addTensor = [&](std::string_view key, const at::Tensor& tensor) {
      outline.insert(outline.end(), {static_cast<int64_t>(std::hash<std::string_view>{}(key)),
                                     static_cast<int64_t>(tensor.scalar_type())});
      if (!tensor.has_storage()) return;
      addAddress(tensor.storage().data());
      outline.push_back(tensor.storage_offset());
      outline.insert(outline.end(), tensor.sizes().begin(), tensor.sizes().end());
      outline.insert(outline.end(), tensor.strides().begin(), tensor.strides().end());
    };
    for (const Algorithm& algorithm : groups.algorithms) {
      addAddress(&algorithm.declaration());
      for (const State& state : algorithm.declaration().states)
        outline.push_back(needs(algorithm, state) ? 1 : 0);
    }
    for (const auto& [parameter, group] : groups.parameters) {
      addAddress(parameter.unsafeGetTensorImpl());
      outline.push_back(static_cast<int64_t>(group));
    }
    for (const Member& member : members_) {
      if (member.place >= groups.parameters.size()) break;
      const at::Tensor& parameter = groups.parameters[member.place].parameter;
      addTensor("", parameter);
      const auto found = states.find(parameter.unsafeGetTensorImpl());
      if (found == states.end() || !found->second) continue;
      addAddress(found->second.get());
      addAddress(visitTensors(*found->second, addTensor));
    }
    return outline;
  }

  bool takesGradients(const Groups& groups) const {
    for (size_t place = 0; place < groups.parameters.size(); ++place) {
      const at::Tensor& grad = groups.parameters[place].parameter.grad();
      if (grad.defined() && gradLayouts_[place] != grad.layout()) return false;
    }
    return true;
  }

  /// Takes in the parameters that have gradients, and if `keepsIdle` those that it had before.
  void rebuild(const Groups& groups, StateMap& states, bool keepsIdle) {
    for (auto& [key, state] : states) {
      int64_t* const count = state ? visitTensors(*state, [](auto...) {}) : nullptr;
      if (count != nullptr) *count = trueCount(*state, *count);
    }
    outline_.clear();
    members_.clear();
    countsMayDiffer_ = false;
    if (std::exchange(everCaptured_, false)) captured_.push_back(std::move(core_));
    core_ = groups.makeCore(options_);
    keepOnly(groups, states);
    if (!keepsIdle) gradLayouts_.assign(groups.parameters.size(), std::nullopt);
    for (size_t place = 0; place < groups.parameters.size(); ++place) {
      const at::Tensor& grad = groups.parameters[place].parameter.grad();
      if (grad.defined()) gradLayouts_[place] = grad.layout();
      if (gradLayouts_[place]) add(groups, place, states);
    }
    outline_ = outlineOf(groups, states);
  }

  void add(const Groups& groups, size_t place, StateMap& states) {
    const auto& [parameter, group] = groups.parameters[place];
    const Layout layout(core_, std::to_string(group), parameter,
                        gradLayouts_[place] == at::kSparse);
    Entries entries = Entries::of(states, parameter);
    if (entries.tensors.contains(kTraining))
      fail(kName, {"the parameters hold the weights of eval(); call train() first"});
    entries = layout.adopted(entries);
    layout.check(entries);
    const ParameterOptions options = layout.fit(entries);
    const at::Tensor value = layout.ordered(parameter);
    // Stochastic rounding's noise goes by the name and the count.
    Member member{place,
                  std::to_string(place),
                  layout.axes(),
                  layout.isTable(),
                  isUsable(value) ? at::Tensor() : usable(value),
                  entries.steps};
    // libtorch's SGD keeps nothing without momentum.
    if (entries.algorithm != "sgd" || !entries.tensors.empty() ||
        options_.rounding == Rounding::kStochastic) {
      auto& state = states[parameter.unsafeGetTensorImpl()];
      put(state, entries);
      member.state = state.get();
      member.count = visitTensors(*state, [](auto...) {});
    }
    const auto enrol = [&, matrix = matrixOf(member.copy.defined() ? member.copy : value)] {
      device_ = matrix.device();
      member.isTable ? core_.addSparse(member.name, matrix, options)
                     : core_.addWithoutGrad(member.name, matrix, options);
    };
    try {
      enrol();
    } catch (const OutOfMemory&) {
      if (!value.is_cuda()) throw;
      at::accelerator::emptyCache();  // Muon's workspace is not libtorch's, whose cache may hold it
                                      // all
      enrol();
    }
    core_.setStepCount(member.name, member.steps);
    members_.push_back(std::move(member));
  }

  void bindGradient(const Member& member, const at::Tensor& parameter,
                    std::unordered_set<const void*>& seen, std::vector<at::Tensor>& inUse) {
    // Autograd gives one gradient to tensors that are added together, which the library refuses.
    const auto unshared = [&](const at::Tensor& given) {
      const at::Tensor numbers = usable(given);
      return matrixOf(inUse.emplace_back(
          seen.insert(numbers.const_data_ptr()).second ? numbers : numbers.clone()));
    };
    const at::Tensor& grad = parameter.grad();
    if (!grad.defined()) return core_.dropGrad(member.name);
    if (member.copy.defined()) member.copy.copy_(parameter.permute(member.axes));
    if (!member.isTable) {
      const at::Tensor dense = grad.layout() == at::kStrided ? grad : grad.to_dense();
      const bool isNatural = std::is_sorted(member.axes.begin(), member.axes.end());
      return core_.setGrad(member.name, unshared(isNatural ? dense : dense.permute(member.axes)));
    }
    const at::Tensor rows = grad.sparse_dim() == 1 ? grad : grad.to_dense().to_sparse(1);
    if (rows._values().numel() == 0) return core_.dropGrad(member.name);
    const AnyMatrix indices = matrixOf(inUse.emplace_back(usable(rows._indices())));
    core_.setSparseGrad(member.name, indices, unshared(rows._values()));
  }

  void finish(Member& member, const at::Tensor& parameter) {
    if (!parameter.grad().defined()) {
      // A table counts every step, but libtorch only those with a gradient.
      if (member.isTable) core_.setStepCount(member.name, member.steps);
      return;
    }
    if (member.copy.defined()) at::atleast_1d(parameter.permute(member.axes)).copy_(member.copy);
    parameter.unsafeGetTensorImpl()->bump_version();
    ++member.steps;
    if (member.count != nullptr) *member.count = member.steps;
  }

  OptimizerOptions options_;
  Optimizer core_;
  Device device_;
  std::vector<Member> members_;
  std::vector<int64_t> outline_;
  /// For each parameter, that of its latest gradient. Those that are not members have none.
  std::vector<std::optional<at::Layout>> gradLayouts_;
  /// state() goes by a tensor's address, which these keep from being reused. They keep no elements.
  std::vector<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>> watched_;
  bool countsMayDiffer_ = false;
  bool everCaptured_ = false;
  /// A CUDA graph refers to the tables of the cores that it has captured.
  std::vector<Optimizer> captured_;
};

}  // namespace gradstep::detail::libtorch
