// Optimizer's calls on averaged weights.

#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/optimizers/Optimizer.h"
#include "gradstep/optimizers/registry/Registry.h"
#include "gradstep/optimizers/step/Backend.h"
#include "gradstep/optimizers/updates/Ops.h"

namespace gradstep {

using namespace detail;

namespace {

constexpr std::string_view kEval = "Optimizer::eval";
/// The weights to evaluate are formed this many at a time.
constexpr size_t kPieceSize = size_t{1} << 20;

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

/// What eval() makes a parameter's weights from. Null if it leaves them alone.
const AnyMatrix* averagedStateOf(const Registry& r, const Parameter& parameter) {
  const std::string_view own = r.algorithmOf(parameter).declaration().evalState;
  return parameter.findState(own.empty() ? kAverage.name : own);
}

template <class T>
void showAverage(const Registry& r, const Parameter& parameter, std::byte* buffer) {
  const Algorithm& algorithm = r.algorithmOf(parameter);
  const TensorEntry entry = parameter.entry(algorithm);
  const Source source = entry.weights();
  forEachTile({0, parameter.range.size()}, kPieceSize, [&](Range piece) {
    const auto row = [&](void* data) {
      return AnyMatrix(rowView(data, piece.size(), kTypeOf<T>, entry.value.device), nullptr);
    };
    const AnyMatrix weights = row(buffer);
    const AnyMatrix state = row(viewOf(*averagedStateOf(r, parameter)).addressOf(piece.begin));
    const auto apply = [&](const auto& op) {
      applyBuiltin(kEval, op, {{{"weights", weights}, {"state", state}}}, Aliases::kRefuse,
                   Subnormals::kKeep, ruleLauncher);
    };
    packRange(viewOf(weights), source.view, piece.shifted(source.first));
    const auto weightOf = algorithm.declaration().evalWeight;
    weightOf != nullptr ? apply(AddEvalState<T>{T(weightOf(algorithm.data()))})
                        : apply(TakeAverage<T>{});
    unpackRange(entry.value, piece.shifted(parameter.range.begin), viewOf(weights));
  });
}

/// Gives every process the parts of the values that the others have replaced.
void shareReplaced(Registry& r) {
  if (!r.transport) return;
  r.sharedViews.clear();
  for (const Parameter& each : r.parameters) {
    if (each.training) r.sharedViews.push_back({viewOf(each.value), each.placement});
  }
  r.transport->share(r.sharedViews);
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

bool Optimizer::isEvaluating() const { return registry().evaluating; }

void Optimizer::eval() {
  Registry& r = registry();
  const Device device = r.tables.device();
  std::vector<std::pair<Parameter*, AnyMatrix>> copies;
  Buffer<std::byte> buffer(device);
  r.agree(kEval, [&](Call& /*call*/) {
    if (r.evaluating) return;
    r.tables.wait();
    if (r.transport) r.transport->prepare(device);
    size_t longest = 0;
    for (Parameter& each : r.parameters) {
      if (averagedStateOf(r, each) == nullptr) continue;
      copies.emplace_back(&each, allocateMatrix(kEval, 1, each.range.size(), each.type(), device));
      longest = atLeast(longest, each.range.size());
    }
    buffer.reserve(kEval, atMost(longest, kPieceSize) * sizeof(double));
  });
  if (std::exchange(r.evaluating, true)) return;

  for (const auto& copy : copies) {
    Parameter& parameter = *copy.first;
    if (parameter.master != Master::kTaken) parameter.syncMaster();
    packRange(viewOf(copy.second), viewOf(parameter.value), parameter.range);
    parameter.training = {kTraining, copy.second};
    visitArithmetic(parameter.type(),
                    [&]<class T>(T) { showAverage<T>(r, parameter, buffer.data()); });
  }
  shareReplaced(r);
  r.tables.wait();
}

void Optimizer::train() {
  Registry& r = registry();
  r.agree("Optimizer::train", [](Call& /*call*/) {});
  if (!r.evaluating) return;
  r.tables.wait();  // for an evaluation on another stream
  for (const Parameter& each : r.parameters) {
    if (each.training) unpackRange(viewOf(each.value), each.range, viewOf(each.training->matrix));
  }
  shareReplaced(r);
  r.tables.wait();
  for (Parameter& each : r.parameters) each.training.reset();
  r.evaluating = false;
}

}  // namespace gradstep
