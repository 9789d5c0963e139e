#pragma once

#include "gradstep/bindings/libtorch/Group.h"

// Reading and writing archives. They have torch::optim's format, with one more entry that names
// each group's algorithm.
namespace gradstep::detail::libtorch {

using InputArchive = torch::serialize::InputArchive;
using OutputArchive = torch::serialize::OutputArchive;
using ParamGroups = std::vector<torch::optim::OptimizerParamGroup>;

inline constexpr std::string_view kLoad = "TorchOptimizer::load";
inline constexpr const char* kContentsKey = "gradstep_layout_2";
/// The key in archives from version 0.1.0, which have a different format.
inline constexpr const char* kOldContentsKey = "gradstep_layout_1";

/// Describes a group by its algorithm and its parameters' shapes, as in "adamw[2, 3][3] ".
inline std::string contentsOf(const Algorithm& algorithm,
                              const torch::optim::OptimizerParamGroup& group) {
  std::string text(algorithm.name());
  for (const at::Tensor& each : group.params())
    text += textOf(Shape(each.sizes().begin(), each.sizes().end()));
  return text + " ";
}

inline std::string contentsOf(const ParamGroups& groups) {
  std::string text;
  for (const auto& group : groups) text += contentsOf(algorithmOfAny(group.options()), group);
  return text;
}

inline void writeArchive(
    OutputArchive& archive, const ParamGroups& groups,
    const std::function<std::optional<Entries>(const at::Tensor&)>& entriesOf) {
  const auto part = [&] { return OutputArchive(archive.compilation_unit()); };
  const auto sizeOf = [](const auto& list) {
    return at::scalar_tensor(static_cast<int64_t>(list.size()), at::kLong);
  };
  OutputArchive states = part();
  OutputArchive all = part();
  all.write("param_groups/size", sizeOf(groups));
  size_t count = 0;
  for (size_t g = 0; g < groups.size(); ++g) {
    OutputArchive group = part();
    group.write("params/size", sizeOf(groups[g].params()));
    for (size_t i = 0; i < groups[g].params().size(); ++i) {
      const std::string key = std::to_string(++count);
      group.write(concat({"params/", i}), c10::IValue(key));
      if (const std::optional entries = entriesOf(groups[g].params()[i])) {
        OutputArchive state = part();
        entries->writeTo(state);
        states.write(key, state);
      }
    }
    OutputArchive options = part();
    groups[g].options().serialize(options);
    group.write("options", options);
    all.write(concat({"param_groups/", g}), group);
  }
  archive.write(kContentsKey, c10::IValue(contentsOf(groups)));
  archive.write("pytorch_version", c10::IValue("1.5.0"));  // the archive format's version
  archive.write("state", states);
  archive.write("param_groups", all);
}

struct SavedGroup {
  Algorithm algorithm;
  InputArchive options{};
  /// The saved state of each parameter, if it had any.
  std::vector<std::optional<Entries>> states{};

  /// Returns the group's options in the type that they were saved in: libtorch's, or TorchOptions.
  /// TorchOptions takes `matrices` unless the archive has its own.
  std::unique_ptr<torch::optim::OptimizerOptions> readOptions(std::optional<size_t> matrices) {
    c10::IValue rate;
    const std::vector builtIn = algorithmNames();
    const bool isStruct = options.try_read("learningRate", rate) ||
                          std::count(builtIn.begin(), builtIn.end(), algorithm.name()) == 0;
    auto result = isStruct ? TorchOptions(algorithm)
                                 .matrices(algorithm.takesMatrices() ? matrices : std::nullopt)
                                 .clone()
                           : AnyOptions::libtorchOptionsFor(algorithm);
    try {
      result->serialize(options);
    } catch (const c10::Error&) {
      fail(kLoad, {"the archive lacks the settings of ", algorithm.name()});
    }
    return result;
  }
};

/// Finds the algorithm that each group was saved with. An archive from version 0.1.0 may lack a
/// group's options, and that group then uses the defaults' algorithm.
inline std::vector<SavedGroup> groupsIn(const std::string& contents, const ParamGroups& groups,
                                        const Algorithm& defaults) {
  std::vector<SavedGroup> saved;
  std::string expected;
  for (const auto& group : groups) {
    SavedGroup& own = saved.emplace_back(SavedGroup{algorithmOfAny(group.options())});
    if (!contents.starts_with(expected + contentsOf(own.algorithm, group)))
      own.algorithm = defaults;
    expected += contentsOf(own.algorithm, group);
  }
  if (expected != contents) {
    fail(kLoad, {"the archive has ", inQuotes(contents), ", but the optimizer has ",
                 inQuotes(contentsOf(groups))});
  }
  for (size_t g = 0; g < groups.size(); ++g) {
    if (const auto asked = algorithmOfAny(groups[g].options()).name();
        asked != saved[g].algorithm.name()) {
      TORCH_WARN("group ", g, " was saved under ", defaults.name(),
                 ", and goes on by that and not by ", asked);
    }
  }
  return saved;
}

inline std::vector<SavedGroup> readOldArchive(InputArchive& archive, const ParamGroups& groups,
                                              std::vector<SavedGroup> saved) {
  size_t index = 0;
  for (size_t g = 0; g < groups.size(); ++g) {
    archive.read(concat({"group", g}), saved[g].options);
    for (size_t i = 0; i < groups[g].params().size(); ++i, ++index) {
      c10::IValue steps;
      InputArchive state;
      archive.read(concat({"steps", index}), steps);
      archive.read(concat({"state", index}), state);
      Entries entries{steps.toInt(), Entries::readFrom(state).tensors};
      for (const State& declared : saved[g].algorithm.declaration().states) {
        if (at::Tensor tensor = entries.take(std::string(declared.name)); tensor.defined())
          entries.tensors[keyOf(declared)] = std::move(tensor);
      }
      saved[g].states.push_back(entries.steps > 0 ? std::optional(entries) : std::nullopt);
    }
  }
  return saved;
}

inline std::vector<SavedGroup> readArchive(InputArchive& archive, const ParamGroups& groups,
                                           const Algorithm& defaults) {
  c10::IValue text;
  if (archive.try_read(kOldContentsKey, text))
    return readOldArchive(archive, groups, groupsIn(text.toStringRef() + " ", groups, defaults));
  std::vector<SavedGroup> saved =
      groupsIn(archive.try_read(kContentsKey, text) ? text.toStringRef() : contentsOf(groups),
               groups, defaults);
  InputArchive states;
  InputArchive all;
  if (!archive.try_read("state", states) || !archive.try_read("param_groups", all))
    fail(kLoad, {"the archive is not an optimizer's"});
  const auto checkSize = [](InputArchive& part, const std::string& list, size_t own) {
    at::Tensor size;
    part.read(list + "/size", size);
    if (size.item<int64_t>() != static_cast<int64_t>(own))
      fail(kLoad,
           {"the archive has ", size.item<int64_t>(), " ", list, " where the optimizer has ", own});
  };
  checkSize(all, "param_groups", groups.size());
  for (size_t g = 0; g < groups.size(); ++g) {
    SavedGroup& own = saved[g];
    InputArchive group;
    all.read(concat({"param_groups/", g}), group);
    checkSize(group, "params", groups[g].params().size());
    group.read("options", own.options);
    for (size_t i = 0; i < groups[g].params().size(); ++i) {
      InputArchive state;
      group.read(concat({"params/", i}), text);
      const bool hasState = states.try_read(text.toStringRef(), state);
      own.states.push_back(hasState ? std::optional(Entries::readFrom(state)) : std::nullopt);
    }
  }
  return saved;
}

}  // namespace gradstep::detail::libtorch
