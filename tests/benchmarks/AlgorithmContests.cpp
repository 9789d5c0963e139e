// The algorithms that only Optimizer runs, Muon, and the moving average.

#include "Floor.h"
#include "Peer.h"

namespace gradstep::bench {
namespace {

using Work = std::shared_ptr<Workload>;

Contender stepOf(const Work& work, const std::string& name = "gradstep") {
  return {name, [work] { work->optimizer.step(); }};
}

template <size_t kUpdated>
Contender floorOver(const Work& work, const std::vector<uint32_t*>& operands) {
  Words<kUpdated> updated;
  std::copy_n(operands.begin(), kUpdated, updated.begin());
  return {"floor", [updated, grad = Words<1>{wordsOf(work->grads[0])},
                    count = work->values[0].getElementCnt()] {
            bareLoop(
                count, [&](size_t begin, size_t end) __attribute__((always_inline)) {
                  moveWords(begin, end, grad, updated);
                });
          }};
}

/// Reads the gradient, and reads and writes the value and all state per element, of one tensor.
Contender floorOf(const Work& work) {
  const detail::AnyMatrix& value = work->values[0];
  std::vector<uint32_t*> operands{wordsOf(value)};
  for (const std::string& name : work->optimizer.stateNames("0")) {
    const bool perTensor = name == "muProduct" || name == "largestRate" || name == "weightSum";
    if (!perTensor) operands.push_back(wordsOf(work->optimizer.state("0", name)));
  }
  if (value.useGpu())
    return deviceCopy((1 + 2 * operands.size()) * viewOf(value).bytes(), value.device());
  return (operands.size() == 2   ? floorOver<2>
          : operands.size() == 3 ? floorOver<3>
                                 : floorOver<4>)(work, operands);
}

void addFloorContests(const Setting& setting) {
  const std::vector<std::pair<std::string, Algorithm>> all{
      {"sgd-dampened", Sgd{.momentum = 0.9, .dampening = 0.1, .maximize = true}},
      {"amsgrad", AdamW{.amsgrad = true}},
      {"nadam", Nadam{}},
      {"radam", Radam{}},
      {"schedule_free_adamw", ScheduleFreeAdamW{}},
      {"torch_rmsprop", TorchRmsprop{}},
      {"torch_rmsprop-centred", TorchRmsprop{.momentum = 0.9, .centered = true}},
      {"torch_adagrad", TorchAdagrad{}},
      {"torch_adadelta", TorchAdadelta{}},
      {"torch_adamax", TorchAdamax{}},
      {"adamw-average", AdamW{}},
      {"sgd-average", Sgd{}}};
  for (const auto& row : all) {
    addContest(setting, "floor/" + row.first + "/" + sizeName(setting.large()), [=] {
      const auto work =
          std::make_shared<Workload>(row.second, Shape{setting.large()}, setting.device);
      if (row.first.ends_with("average")) work->optimizer.keepAverage(0.999);
      work->optimizer.setStepCount(100);  // past RAdam's first steps
      return Contest{{stepOf(work), floorOf(work)}};
    });
  }
}

}  // namespace

void addAlgorithmContests(const Setting& setting) {
  const Device device = setting.device;
  addFloorContests(setting);
  const auto addAgainstPeer = [&](const std::string& name, const Algorithm& settings,
                                  const std::vector<detail::Extent>& shapes,
                                  bool asShipped = false) {
    addContest(setting, "peer/" + name, [=] {
      const auto work = std::make_shared<Workload>(settings, shapes, device);
      Contest contest{{stepOf(work)}};
      if (!device.isGpu()) addPeerOnMatrices(contest, *work, asShipped);
      return contest;
    });
  };
  addAgainstPeer("muon/gpt2-48", Muon{}, gpt2Matrices(12));
  addAgainstPeer("muon/gpt2-4", Muon{}, gpt2Matrices(1), true);
  if (!device.isGpu()) addAgainstPeer("muon-in-float/gpt2-4", Muon{}, gpt2Matrices(1));
  addAgainstPeer("adafactor/8Kx8K", Adafactor{}, {{8192, 8192}});
  addContest(setting, "model/rowwise-adagrad/16K-of-1Mx64", [=] {
    const auto byRows = std::make_shared<SparseWorkload>(1 << 20, device, RowwiseAdagrad{});
    const auto byElements = std::make_shared<SparseWorkload>(1 << 20, device);
    return Contest{{{"gradstep", [byRows] { byRows->step(); }},
                    {"sparse adagrad", [byElements] { byElements->step(); }}},
                   16};
  });
}

}  // namespace gradstep::bench
