// Cautious AdamW and Prodigy against their floors, and Muon's refinements against Muon.

#include "Floor.h"
#include "Workload.h"

namespace gradstep::bench {
namespace {

using Work = std::shared_ptr<Workload>;

struct Arrays {
  size_t count;
  uint32_t *w, *g, *m, *v, *s, *w0;
};

std::vector<Arrays> arraysOf(const Workload& work) {
  std::vector<Arrays> all;
  for (size_t i = 0; i < work.values.size(); ++i) {
    const std::vector names = work.optimizer.stateNames(std::to_string(i));
    const auto state = [&](size_t k) {
      return k < names.size() ? wordsOf(work.optimizer.state(std::to_string(i), names[k]))
                              : nullptr;
    };
    all.push_back({work.values[i].getElementCnt(), wordsOf(work.values[i]), wordsOf(work.grads[i]),
                   state(0), state(1), state(2), state(3)});
  }
  return all;
}

template <size_t kRead, size_t kUpdated>
void move(size_t count, const Words<kRead>& read, const Words<kUpdated>& updated) {
  bareLoop(
      count, [&](size_t begin, size_t end)
                 __attribute__((always_inline)) { moveWords(begin, end, read, updated); });
}

/// Each tensor's second pass follows its first, and so finds what it can in the cache.
void cautiousFloor(const std::vector<Arrays>& all) {
  for (const Arrays& each : all) {
    readWords<2>(each.count, {each.g, each.m});
    move<1, 3>(each.count, {each.g}, {each.w, each.m, each.v});
  }
}

/// It only reads w0, which the algorithm also writes back.
void prodigyFloor(const std::vector<Arrays>& all) {
  for (const Arrays& each : all) move<3, 1>(each.count, {each.w, each.g, each.w0}, {each.s});
  for (const Arrays& each : all) move<1, 3>(each.count, {each.g}, {each.w, each.m, each.v});
}

Contender stepOf(const std::string& name, const Work& work) {
  return {name, [work] { work->optimizer.step(); }};
}

}  // namespace

void addRecipeContests(const Setting& setting) {
  const Device device = setting.device;
  const auto addAgainstFloor = [&](const std::string& name, const Algorithm& settings,
                                   size_t wordsEach, void (*floor)(const std::vector<Arrays>&)) {
    addContest(setting, "recipe/" + name + "/gpt2", [=] {
      const auto work = std::make_shared<Workload>(settings, gpt2Small(), device);
      const std::vector arrays = arraysOf(*work);
      size_t bytes = 0;
      for (const Arrays& each : arrays) bytes += each.count * wordsEach * sizeof(float);
      return Contest{{stepOf("gradstep", work), device.isGpu()
                                                    ? deviceCopy(bytes, device)
                                                    : Contender{"floor", [=] { floor(arrays); }}}};
    });
  };
  addAgainstFloor("cautious-adamw", AdamW{.cautious = true, .cautiousDecay = true}, 9,
                  cautiousFloor);
  // The gradients never change, so d would grow without end.
  addAgainstFloor("prodigy", Prodigy{.d0 = 1e-4, .dCoef = 1e-6}, 12, prodigyFloor);
  addContest(setting, "recipe/muon/gpt2-8", [=] {
    const auto made = [&](const Algorithm& settings) {
      return std::make_shared<Workload>(settings, gpt2Matrices(2), device);
    };
    return Contest{{stepOf("gradstep", made(Muon{})),
                    stepOf("with Polar Express", made(Muon{.polarExpress = true})),
                    stepOf("NorMuon", made(NorMuon{}))}};
  });
}

}  // namespace gradstep::bench
