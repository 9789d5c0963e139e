#pragma once

// A torch::optim::Optimizer that gradstep steps. Include it as <gradstep/TorchOptimizer.h>.

#include <ATen/DeviceAccelerator.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <numeric>
#include <set>
#include <unordered_map>

#include "gradstep/bindings/libtorch/AnyOptions.h"

namespace gradstep {

/// Takes libtorch's options for SGD, Adam, AdamW, Adagrad and RMSprop, with their results, or any
/// settings struct. A parameter gets its state at its first gradient. All are on one device.
class TorchOptimizer : public torch::optim::Optimizer {
 public:
  using Groups = std::vector<torch::optim::OptimizerParamGroup>;

  template <class Options>
  TorchOptimizer(const Groups& groups, const Options& defaults,
                 const gradstep::OptimizerOptions& storage = {})
      : torch::optim::Optimizer(Groups{}, AnyOptions::asDefaults(*optionsOf(defaults))),
        core_(Sgd{}, storage) {
    for (const auto& group : groups) add_param_group(group);
  }
  template <class Options>
  TorchOptimizer(const std::vector<at::Tensor>& parameters, const Options& defaults,
                 const gradstep::OptimizerOptions& storage = {})
      : TorchOptimizer(Groups{torch::optim::OptimizerParamGroup(parameters)}, defaults, storage) {}

  /// A group's options may be of another type than the defaults. If they are libtorch's, and of the
  /// same type, they are merged with the defaults as by torch::optim.
  void add_param_group(const torch::optim::OptimizerParamGroup& group) {
    torch::optim::OptimizerParamGroup plain(group.params());
    if (group.has_options()) plain.set_options(AnyOptions::plainCopyOf(group.options()));
    const gradstep::Optimizer checked(
        algorithmOf(plain.has_options() ? plain.options() : defaults()));
    torch::optim::Optimizer::add_param_group(plain);
    param_groups_.back().set_options(AnyOptions::plainCopyOf(param_groups_.back().options()));
  }

  at::Tensor step(LossClosure closure = nullptr) override {
    at::Tensor loss;
    if (closure) {
      const at::AutoGradMode recording(true);
      loss = closure();
    }
    stepWith({});
    return loss;
  }

  /// A step with fused clipping or unscaling. Use zero_grad(), and not `zeroGrad`.
  StepReport stepWith(const StepOptions& options) {
    if (options.zeroGrad) detail::fail(detail::libtorch::kName, {"call zero_grad() instead"});
    const at::NoGradGuard notRecording;
    const StreamScope scope(currentStream());
    // In this order, since an allocator may have given an old address to any other tensor.
    const std::vector<Member> members = followParameters();
    std::vector<at::Tensor> inUse;
    rowStorages_.clear();
    for (const Member& member : members) {
      if (member.slot->isAdded()) bindGradient(*member.slot, inUse);
    }
    for (const Member& member : members) {
      if (member.slot->isAdded() || !member.slot->parameter.grad().defined()) continue;
      add(*member.slot, groupNames_[member.group]);
      bindGradient(*member.slot, inUse);
    }
    StepReport report = core_.step(options);
    for (const Member& member : members) finish(*member.slot, report, options);
    return report;
  }

  size_t stateBytes() const { return core_.stateBytes(); }

  void save(torch::serialize::OutputArchive& archive) const override {
    const StreamScope scope(currentStream());
    archive.write(kLayoutKey, c10::IValue(layout()));
    archive.write("steps", c10::IValue(core_.stepCount()));  // which the noise goes by
    size_t index = 0;
    for (size_t g = 0; g < param_groups_.size(); ++g) {
      torch::serialize::OutputArchive options(archive.compilation_unit());
      param_groups_[g].options().serialize(options);
      archive.write(detail::concat({"group", g}), options);
      for (const at::Tensor& parameter : param_groups_[g].params()) {
        const auto found = slots_.find(parameter.unsafeGetTensorImpl());
        const Saved saved = found != slots_.end() ? savedOf(found->second) : Saved{};
        torch::serialize::OutputArchive states(archive.compilation_unit());
        for (const auto& [name, tensor] : saved.states)
          states.write(name, tensor, /*is_buffer=*/true);
        archive.write(detail::concat({"steps", index}), c10::IValue(saved.steps));
        archive.write(detail::concat({"state", index++}), states);
      }
    }
  }

  /// Restores the state and each group's options, in any storage or layout.
  void load(torch::serialize::InputArchive& archive) override {
    constexpr std::string_view kLoad = "TorchOptimizer::load";
    c10::IValue stored;
    if (!archive.try_read(kLayoutKey, stored))
      detail::fail(kLoad, {"a TorchOptimizer did not save this"});
    if (stored.toStringRef() != layout()) {
      detail::fail(kLoad, {"the archive has ", detail::inQuotes(stored.toStringRef()),
                           ", but the optimizer has ", detail::inQuotes(layout())});
    }
    std::vector<std::unique_ptr<torch::optim::OptimizerOptions>> options;
    std::vector<Saved> all;
    for (size_t g = 0; g < param_groups_.size(); ++g) {
      torch::serialize::InputArchive part;
      archive.read(detail::concat({"group", g}), part);
      options.push_back(readOptions(algorithmOf(param_groups_[g].options()), part));
      for (size_t i = 0; i < param_groups_[g].params().size(); ++i) {
        archive.read(detail::concat({"steps", all.size()}), stored);
        archive.read(detail::concat({"state", all.size()}), part);
        Saved& saved = all.emplace_back(Saved{stored.toInt(), {}});
        for (const std::string& name : part.keys())
          part.read(name, saved.states[name], /*is_buffer=*/true);
      }
    }
    archive.read("steps", stored);
    core_.setStepCount(stored.toInt());
    for (const std::string& name : core_.parameterNames()) core_.remove(name);
    slots_.clear();
    named_ = 0;
    auto saved = all.begin();
    for (size_t g = 0; g < param_groups_.size(); ++g) {
      param_groups_[g].set_options(std::move(options[g]));
      for (const at::Tensor& parameter : param_groups_[g].params())
        slotOf(parameter).saved = std::move(*saved++);
    }
  }

 private:
  using AnyOptions = detail::libtorch::AnyOptions;
  using Saved = detail::libtorch::Saved;
  using Slot = detail::libtorch::Slot;

  struct Member {
    Slot* slot;
    size_t group;
  };

  static constexpr const char* kLayoutKey = "gradstep_layout_1";

  template <class Options>
  static std::unique_ptr<torch::optim::OptimizerOptions> optionsOf(const Options& options) {
    if constexpr (std::derived_from<Options, torch::optim::OptimizerOptions>) {
      return std::make_unique<Options>(options);
    } else {
      return std::make_unique<TorchOptions>(options);
    }
  }

  static Algorithm algorithmOf(const torch::optim::OptimizerOptions& options) {
    if (dynamic_cast<const AnyOptions*>(&options) == nullptr)
      return detail::libtorch::algorithmOf(options);
    return detail::libtorch::algorithmOf(*AnyOptions::plainCopyOf(options));
  }

  /// They come back as they were saved: as libtorch's options, or as a settings struct.
  static std::unique_ptr<torch::optim::OptimizerOptions> readOptions(
      const Algorithm& algorithm, torch::serialize::InputArchive& saved) {
    c10::IValue rate;
    const std::vector builtIn = algorithmNames();
    const bool isStruct = saved.try_read("learningRate", rate) ||
                          std::count(builtIn.begin(), builtIn.end(), algorithm.name()) == 0;
    auto options = isStruct ? optionsOf(algorithm) : AnyOptions::libtorchOptionsFor(algorithm);
    options->serialize(saved);
    return options;
  }

  /// Each group's algorithm and its parameters' shapes.
  std::string layout() const {
    std::string text;
    for (const auto& group : param_groups_) {
      text += detail::concat({text.empty() ? "" : " ", algorithmOf(group.options()).name()});
      for (const at::Tensor& each : group.params())
        text += detail::textOf(Shape(each.sizes().begin(), each.sizes().end()));
    }
    return text;
  }

  CUstream_st* currentStream() const {
    for (const auto& group : param_groups_) {
      for (const at::Tensor& each : group.params()) {
        if (!each.is_cuda()) continue;
        const c10::Stream stream = c10::impl::VirtualGuardImpl(at::kCUDA).getStream(each.device());
        return static_cast<CUstream_st*>(stream.native_handle());
      }
    }
    return nullptr;
  }

  Slot& slotOf(const at::Tensor& parameter) {
    const auto [place, isNew] = slots_.try_emplace(parameter.unsafeGetTensorImpl());
    // Stochastic rounding's noise goes by the name.
    if (isNew) place->second = {parameter, std::to_string(named_++)};
    return place->second;
  }

  /// Passes on the groups' options, and what has become of the parameters since the last step.
  std::vector<Member> followParameters() {
    std::vector<Member> members;
    groupNames_.resize(param_groups_.size());
    ++calls_;
    for (size_t g = 0; g < param_groups_.size(); ++g) {
      AnyOptions::settle(param_groups_[g]);
      const Algorithm algorithm = algorithmOf(param_groups_[g].options());
      const std::string& group = groupNames_[g] = detail::concat({g, ":", algorithm.name()});
      madeGroups_.contains(group) ? core_.setSettings(group, algorithm)
                                  : core_.addGroup(group, algorithm);
      madeGroups_.insert(group);
      for (const at::Tensor& parameter : param_groups_[g].params()) {
        Slot& slot = slotOf(parameter);
        if (std::exchange(slot.seenAt, calls_) == calls_) continue;  // tied weights, listed twice
        members.push_back({&slot, g});
        if (slot.isAdded() && (slot.group != group || !slot.isAsAdded())) putAside(slot);
        if (slot.isAdded() && !slot.copy.defined() && slot.address != parameter.const_data_ptr()) {
          core_.setValue(slot.name, detail::libtorch::matrixOf(slot.value()));
          slot.address = parameter.const_data_ptr();
        }
      }
    }
    for (auto& [key, slot] : slots_) {
      if (slot.seenAt != calls_ && slot.isAdded()) putAside(slot);
    }
    return members;
  }

  void add(Slot& slot, const std::string& group) {
    const at::Tensor& parameter = slot.parameter;
    const Algorithm& algorithm = core_.algorithm(group);
    slot.isTable = parameter.grad().is_sparse() && parameter.dim() > 1 &&
                   algorithm.sparseRows() == SparseRows::kLazy;
    slot.type = parameter.scalar_type();
    slot.device = parameter.device();
    slot.sizes = parameter.sizes().vec();
    slot.strides = parameter.strides().vec();
    slot.axes.resize(slot.sizes.size());
    std::iota(slot.axes.begin(), slot.axes.end(), 0);
    // Most rules do not care in which order they meet the elements.
    if (!slot.isTable && algorithm.neighbours() == Neighbours::kAnyOrder) {
      std::stable_sort(slot.axes.begin(), slot.axes.end(), [&parameter](int64_t a, int64_t b) {
        return parameter.stride(a) > parameter.stride(b);
      });
    }
    const at::Tensor ordered = parameter.permute(slot.axes);
    slot.copy = ordered.is_contiguous() && slot.isAligned()
                    ? at::Tensor()
                    : ordered.clone(at::MemoryFormat::Contiguous);
    slot.address = parameter.const_data_ptr();

    const at::Tensor value = at::atleast_1d(slot.value());
    const ParameterOptions options{.shape = Shape(value.sizes().begin(), value.sizes().end()),
                                   .group = group};
    const auto enrol = [&, matrix = detail::libtorch::matrixOf(value)] {
      slot.isTable ? core_.addSparse(slot.name, matrix, options)
                   : core_.addWithoutGrad(slot.name, matrix, options);
    };
    try {
      enrol();
    } catch (const detail::OutOfMemory&) {
      if (!value.is_cuda()) throw;
      at::accelerator::emptyCache();  // state is not libtorch's, whose cache may hold all memory
      enrol();
    }
    slot.group = group;
    core_.setStepCount(slot.name, slot.saved.steps);
    for (const std::string& state : core_.stateNames(slot.name)) restore(slot, state);
    slot.saved = {};
  }

  void restore(const Slot& slot, const std::string& state) {
    const auto found = slot.saved.states.find(state);
    if (found == slot.saved.states.end()) return;
    at::Tensor numbers =
        found->second.sizes() == slot.parameter.sizes() && isPerElement(slot, state)
            ? slot.laidOut(found->second)
            : found->second;
    const AnyMatrix array = core_.anyState(slot.name, state);
    if (numbers.scalar_type() == at::kShort)
      return detail::copyMatrix(array, detail::libtorch::matrixOf(numbers));
    if (state == "master") {
      // Older archives have floats. They count where the value is still their rounding.
      const at::Tensor value = slot.value().to(numbers.device());
      numbers =
          at::where(numbers.to(slot.type) == value, numbers, value.to(at::kFloat)).contiguous();
    }
    const AnyMatrix given = detail::libtorch::matrixOf(numbers);
    core_.writeState(slot.name, state,
                     detail::reshapeMatrix(given, array.getHeight(), array.getWidth()));
  }

  bool isPerElement(const Slot& slot, std::string_view state) const {
    return core_.stateShape(slot.name, state) == core_.options(slot.name).shape;
  }

  /// The numbers that the state stands for, but of 16-bit values only their remainders.
  Saved savedOf(const Slot& slot) const {
    if (!slot.isAdded()) return slot.saved;
    Saved saved{core_.stepCount(slot.name), {}};
    for (const std::string& state : core_.stateNames(slot.name)) {
      const bool perElement = isPerElement(slot, state);
      const ElementType type =
          perElement && slot.type != at::kDouble ? ElementType::kFloat : ElementType::kDouble;
      at::Tensor numbers =
          detail::libtorch::tensorOf(state == "master" ? core_.anyState(slot.name, state)
                                                       : core_.readState(slot.name, state, type));
      if (perElement) {
        const at::Tensor whole = at::empty(slot.sizes, numbers.options());
        const at::Tensor ordered = whole.permute(slot.axes);
        ordered.copy_(numbers.view(ordered.sizes()));
        numbers = whole;
      }
      saved.states[state] = numbers;
    }
    return saved;
  }

  /// Takes it out of the optimizer until its next gradient.
  void putAside(Slot& slot) {
    slot.saved = savedOf(slot);
    core_.remove(slot.name);
    slot.group.clear();
    slot.copy.reset();
  }

  void bindGradient(Slot& slot, std::vector<at::Tensor>& inUse) {
    using detail::libtorch::matrixOf;
    const at::Tensor& grad = slot.parameter.grad();
    if (!grad.defined()) return core_.dropGrad(slot.name);
    if (slot.copy.defined()) slot.copy.copy_(slot.parameter.permute(slot.axes));
    if (!slot.isTable) {
      const at::Tensor dense = grad.layout() == at::kStrided ? grad.resolve_neg() : grad.to_dense();
      return core_.setGrad(slot.name, matrixOf(inUse.emplace_back(slot.laidOut(dense))));
    }
    const at::Tensor rows = grad.sparse_dim() == 1 ? grad : grad.to_dense().to_sparse(1);
    const detail::AnyMatrix indices = matrixOf(inUse.emplace_back(rows._indices().contiguous()));
    // Autograd gives embeddings that are added together one gradient.
    const at::Tensor given = rows._values().contiguous();
    const bool isShared = !rowStorages_.insert(given.storage().data()).second;
    const at::Tensor& values = inUse.emplace_back(isShared ? given.clone() : given);
    values.numel() > 0 ? core_.setSparseGrad(slot.name, indices, matrixOf(values))
                       : core_.dropGrad(slot.name);
  }

  void finish(const Slot& slot, const StepReport& report, const StepOptions& options) {
    if (!slot.isAdded()) return;
    if (slot.parameter.grad().defined()) {
      if (slot.copy.defined()) slot.parameter.permute(slot.axes).copy_(slot.copy);
      slot.parameter.unsafeGetTensorImpl()->bump_version();
    } else if (slot.isTable && !((options.maxGradNorm || options.lossScale) && report.skipped())) {
      // A table counts every step, but libtorch only those with a gradient.
      core_.setStepCount(slot.name, core_.stepCount(slot.name) - 1);
    }
  }

  gradstep::Optimizer core_;
  std::unordered_map<const void*, Slot> slots_;
  std::vector<std::string> groupNames_;
  std::set<std::string> madeGroups_;
  /// Of the sparse gradients that this step has bound.
  std::set<const void*> rowStorages_;
  size_t named_ = 0;
  uint64_t calls_ = 0;
};

}  // namespace gradstep
