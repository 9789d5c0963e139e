// Optimizer against the floor and the peer.

#include "Floor.h"
#include "Peer.h"

namespace gradstep::bench {
namespace {

using Work = std::shared_ptr<Workload>;

/// One region over all tensors, in which each thread moves an even share of the bytes.
Contender adamFloor(const Work& work) {
  struct Piece {
    size_t first;
    size_t count;
    Words<1> grad;
    Words<3> updated;
  };
  std::vector<Piece> pieces;
  size_t total = 0;
  for (size_t i = 0; i < work->values.size(); ++i) {
    const detail::View& value = viewOf(work->values[i]);
    const auto state = [&](const char* name) {
      const std::string tensor = std::to_string(i);
      return detail::is16Bit(value.type) ? wordsOf(work->optimizer.state<bfloat16>(tensor, name))
                                         : wordsOf(work->optimizer.state(tensor, name));
    };
    pieces.push_back({total,
                      value.bytes() / 4,
                      {wordsOf(work->grads[i])},
                      {wordsOf(work->values[i]), state("m"), state("v")}});
    total += pieces.back().count;
  }
  if (work->values[0].useGpu()) return deviceCopy(7 * total * 4, work->values[0].device());
  return {"floor", [pieces, total] {
            bareLoop(
                total, [&](size_t begin, size_t end) __attribute__((always_inline)) {
                  for (const Piece& piece : pieces) {
                    const auto within = [&](size_t i) {
                      return std::clamp(i, piece.first, piece.first + piece.count) - piece.first;
                    };
                    moveWords(within(begin), within(end), piece.grad, piece.updated);
                  }
                });
          }};
}

Contest stepContest(const Work& work, int calls = 1) {
  Contest contest{{{"gradstep", [work] { work->optimizer.step(); }}}, calls};
  if (work->optimizer.settings().name() == "adamw") contest.contenders.push_back(adamFloor(work));
  if (!work->values[0].useGpu()) addPeerStep(contest, *work, {});
  return contest;
}

Contest fullSequence(const Work& work) {
  const StepOptions options{.maxGradNorm = 1, .lossScale = 1024, .zeroGrad = true};
  std::vector<BaseMatrix> saved;
  for (const detail::AnyMatrix& grad : work->grads) saved.push_back(BaseMatrix(grad).clone());
  const auto refill = [work, saved] {
    for (size_t i = 0; i < saved.size(); ++i) BaseMatrix(work->grads[i]).copyFrom(saved[i]);
  };
  const auto step = [work, options] { work->optimizer.step(options); };
  // A GPU takes several steps per wait, so there the refill is timed too, as it is for PyTorch.
  if (work->values[0].useGpu()) return {{{"gradstep", [=] { refill(), step(); }}}};
  Contest contest{{{"gradstep", step, refill}}};
  Contender floor = adamFloor(work);
  floor.name += ", plain step";
  contest.contenders.push_back(floor);
  addPeerStep(contest, *work, options);
  return contest;
}

}  // namespace

void addModelContests(const Setting& setting) {
  const Device device = setting.device;
  const auto make = [device](const Algorithm& settings, const std::vector<size_t>& sizes,
                             std::optional<Rounding> narrow = {}, StateStorage storage = {}) {
    return std::make_shared<Workload>(settings, sizes, device, narrow, storage);
  };
  addContest(setting, "peer/adamw/gpt2", [=] {
    const Work work = make(AdamW{}, gpt2Small());
    Contest contest = stepContest(work);
    if (!device.isGpu()) addPeerFrontEnd(contest, *work);
    return contest;
  });
  addContest(setting, "model/adamw/gpt2-by-tensor", [=] {
    const Work work = make(AdamW{}, gpt2Small());
    const auto byTensor = [work, names = work->optimizer.parameterNames()] {
      work->optimizer.beginStep();
      for (size_t i = names.size(); i-- > 0;) work->optimizer.update(names[i], work->grads[i]);
      work->optimizer.endStep();
    };
    return Contest{{{"gradstep", byTensor}, {"one step", [work] { work->optimizer.step(); }}}};
  });
  addContest(setting, "peer/adamw/1M", [=] { return stepContest(make(AdamW{}, {1 << 20}), 20); });
  addContest(setting, "peer/adamw/1000x1K",
             [=] { return stepContest(make(AdamW{}, std::vector<size_t>(1000, 1024)), 20); });
  addContest(setting, "model/adamw/1M-and-1000x1K", [=] {
    const Work one = make(AdamW{}, {1 << 20});
    const Work many = make(AdamW{}, std::vector<size_t>(1000, 1024));
    return Contest{{{"gradstep", [one] { one->optimizer.step(); }},
                    {"1000 tensors", [many] { many->optimizer.step(); }}},
                   20};
  });
  addContest(setting, "peer/clip-adamw-zero/gpt2",
             [=] { return fullSequence(make(AdamW{}, gpt2Small())); });
  addContest(setting, "peer/adamw-stochastic/gpt2",
             [=] { return stepContest(make(AdamW{}, gpt2Small(), Rounding::kStochastic)); });
  using enum StateStorage;
  // Each ratio is a storage's time over the float step's.
  const auto addStorages = [&](const std::string& name, const Algorithm& algorithm,
                               const std::vector<size_t>& sizes) {
    addContest(setting, "storage/" + name, [=] {
      Contest contest;
      const auto enter = [&](const char* label, std::optional<Rounding> narrow,
                             StateStorage storage) {
        const Work work = make(algorithm, sizes, narrow, storage);
        contest.contenders.push_back({label, [work] { work->optimizer.step(); }});
      };
      enter("gradstep", {}, kFloat);
      enter("float, bfloat16 state", {}, kBfloat16);
      enter("float, 8-bit state", {}, k8Bit);
      enter("split, float state", Rounding::kMasterCopy, kFloat);
      enter("split, bfloat16 state", Rounding::kMasterCopy, kBfloat16);
      enter("split, 8-bit state", Rounding::kMasterCopy, k8Bit);
      enter("stochastic", Rounding::kStochastic, kBfloat16);
      enter("stochastic, 8-bit state", Rounding::kStochastic, k8Bit);
      return contest;
    });
  };
  addStorages("adamw/gpt2", AdamW{}, gpt2Small());
  for (const std::string_view name : algorithmNames()) {
    const Algorithm algorithm = algorithmNamed(name);
    if (algorithm.neighbours() == Neighbours::kAnyOrder)
      addStorages(detail::concat({name, "/32M"}), algorithm, {size_t{32} << 20});
  }
  for (const auto& [name, storage] :
       {std::pair{"", kDefault}, {"-bfloat16-state", kBfloat16}, {"-8-bit-state", k8Bit}}) {
    addContest(setting, detail::concat({"peer/clip-split", name, "/gpt2"}), [=, kept = storage] {
      const Work work = make(AdamW{}, gpt2Small(), Rounding::kMasterCopy, kept);
      Contest contest{{{"gradstep", [work] { work->optimizer.step({.maxGradNorm = 1}); }}}};
      if (!device.isGpu()) addPeerMixedPrecision(contest, *work, 1, kept == k8Bit ? 0.25 : 0.01);
      return contest;
    });
  }
  for (const std::string name : {"adamax", "adadelta", "rmsprop", "lars", "lamb"}) {
    addContest(setting, "peer/" + name + "/64M",
               [=] { return stepContest(make(algorithmNamed(name), {size_t{64} << 20})); });
  }
  addContest(setting, "peer/sparse-adagrad/16K-of-1Mx64", [=] {
    const auto work = std::make_shared<SparseWorkload>(1 << 20, device);
    Contest contest{{{"gradstep", [work] { work->step(); }}}, 16};
    if (!device.isGpu()) addPeerSparse(contest, *work);
    return contest;
  });
  if (device.isGpu()) {
    addContest(setting, "peer/adamw/256M",
               [=] { return stepContest(make(AdamW{}, {setting.large()})); });
  }
}

}  // namespace gradstep::bench
