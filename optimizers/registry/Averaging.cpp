// Optimizer::keepAverage.

#include "gradstep/optimizers/Optimizer.h"
#include "gradstep/optimizers/registry/Registry.h"

namespace gradstep {

using namespace detail;

namespace {

void addAverages(std::string_view function, Registry& r) {
  for (const Parameter& each : r.parameters) each.checkAveraging(function, r.algorithmOf(each));
  r.tables.wait();
  std::vector<std::vector<KeptState>> grown;
  size_t views = 0;
  for (const Parameter& each : r.parameters) {
    const auto keeps = [&each](const State& state) {
      return state.name == kAverage.name || each.findState(state.name) != nullptr;
    };
    views += 1 + grown.emplace_back(each.statesFor(function, r.algorithmOf(each), keeps)).size();
  }
  r.claims.reserve(r.room.slots, views);

  auto states = grown.begin();
  for (Parameter& each : r.parameters) {
    each.states.swap(*states++);
    r.claims.claim(each);
  }
  r.entriesChanged();
}

}  // namespace

void Optimizer::keepAverage(double decay) {
  constexpr std::string_view kName = "Optimizer::keepAverage";
  Registry& r = registry();
  checkScalar(kName, "decay", decay, kFraction);
  if (!r.averageDecay) addAverages(kName, r);
  r.tables.setAverageDecay(decay);
  r.averageDecay = decay;
}

}  // namespace gradstep
