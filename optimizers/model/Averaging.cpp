#include "gradstep/optimizers/model/Averaging.h"

#include "gradstep/optimizers/model/EvalOps.h"
#include "gradstep/optimizers/model/EvalWeights.h"
#include "gradstep/optimizers/model/Model.h"

namespace gradstep::detail {
namespace {

/// The weights to evaluate are formed this many at a time.
constexpr size_t kFormedAtOnce = size_t{1} << 20;

const View& trainingOf(const Parameter& parameter) {
  return viewOf(parameter.states().find(kTraining)->matrix);
}

/// Puts the rows that have been written since eval() in the table's list for catching up.
void listEditedRows(std::string_view function, const Parameter& table) {
  constexpr size_t kCompared = 4096;
  std::array<int64_t, kCompared> now{};
  std::array<int64_t, kCompared> then{};
  std::vector<int64_t> rows;
  forEachTile(table.range(), kCompared, [&](Range piece) {
    const View value = rowView(now.data(), piece.size(), table.type());
    const View shown = rowView(then.data(), piece.size(), table.type());
    packRange(value, viewOf(table.value()), piece);
    packRange(shown, viewOf(table.states().shown()), piece);
    if (std::memcmp(value.data, shown.data, value.bytes()) == 0) return;
    for (size_t i = 0; i < piece.size(); ++i) {
      if (std::memcmp(value.addressOf(i), shown.addressOf(i), sizeOf(value.type)) == 0) continue;
      const auto row = static_cast<int64_t>((piece.begin + i) / table.value().getWidth());
      if (rows.empty() || rows.back() != row) rows.push_back(row);
    }
  });
  RowList& list = table.rowsToCatchUp();
  rows.empty() ? list.clear()
               : list.put(function, 0, rowView(rows.data(), rows.size(), ElementType::kInt64));
}

/// Copies the edited elements into the values in training, and starts their averages afresh.
template <class Stored>
void takeEdits(const Parameter& parameter) {
  using T = std::conditional_t<Real<Stored>, Stored, float>;
  const KeptState* const average = parameter.averagedState();
  const KeptState* const master = parameter.states().find(kMaster);
  size_t done = 0;
  const auto take = [&](const View& value, const View& shown) {
    const auto partOf = [&](const View& all) { return shapedLike(shown, all, done); };
    if (average != nullptr) {
      applyToViews(ResetIfEdited<Stored, T>{T(restartOf(parameter.algorithm()))},
                   partOf(viewOf(average->matrix)), value, shown);
    }
    if constexpr (!Real<Stored>) {
      if (master != nullptr)
        applyToViews(ResetIfEdited<Stored, int16_t>{0}, partOf(viewOf(master->matrix)), value,
                     shown);
    }
    applyToViews(TakeEdit<Stored>{}, partOf(trainingOf(parameter)), shown, value);
    done += value.size();
  };
  forEachRectangle(viewOf(parameter.value()), parameter.range(), viewOf(parameter.states().shown()),
                   take);
}

}  // namespace

void Averaging::checkTraining(std::string_view function) const {
  if (evaluating_) fail(function, {"the values hold the weights of eval(); call train() first"});
}

void Averaging::keep(std::string_view function, double decay) {
  model_.stepping.checkClosed(function);
  checkScalar(function, "decay", decay, kFraction);
  if (!decay_) {
    Parameters::Changes changes(model_.parameters.begin(), model_.parameters.end());
    for (const Parameter& each : changes) each.checkAveraging(function);
    for (Parameter& each : changes) each.addState(function, kAverage);
    model_.parameters.reserve(changes);
    model_.parameters.commit(changes);
  }
  model_.tables.setAverageDecay(decay);
  decay_ = decay;
}

void Averaging::eval(std::string_view function) {
  Parameters& parameters = model_.parameters;
  Parameters::Changes changes;
  std::optional<EvalWeights> weights;
  model_.agree(function, [&](Call& /*call*/) {
    if (evaluating_) return;
    model_.tables.wait();
    model_.ranks->prepare(model_.tables.device());
    for (const Parameter& each : parameters) {
      if (each.states().has(kAverage) || valuesAreProvisional(model_.tables, each))
        changes.emplace_back(each).addState(function, kTraining);
    }
    parameters.reserve(changes);
    weights.emplace(function, model_, kFormedAtOnce);
  });
  if (evaluating_) return;

  for (const Parameter& each : changes) {
    const View& value = viewOf(each.value());
    packRange(trainingOf(each), value, each.range());
    forEachTile(each.range(), kFormedAtOnce,
                [&](Range piece) { unpackRange(value, piece, weights->of(each, piece)); });
    packRange(viewOf(each.states().shown()), value, each.range());
  }
  parameters.commit(changes);
  model_.ranks->shareReplaced(parameters);
  setEvaluating(true);
}

void Averaging::train(std::string_view function) {
  Parameters& parameters = model_.parameters;
  model_.agree(function, [&](Call& /*call*/) { keepEdits(function); });
  if (!evaluating_) return;
  for (const Parameter& each : parameters) {
    if (each.isReplaced()) unpackRange(viewOf(each.value()), each.range(), trainingOf(each));
  }
  model_.ranks->shareReplaced(parameters);
  parameters.dropTraining();
  setEvaluating(false);
}

void Averaging::keepEdits(std::string_view function) {
  if (!evaluating_) return;
  model_.tables.wait();  // for an evaluation on another stream
  for (const Parameter* table : model_.parameters.sparse()) {
    if (table->isReplaced()) listEditedRows(function, *table);
  }
  for (const Parameter& each : model_.parameters) {
    if (!each.isReplaced()) continue;
    // Otherwise the row's idle steps would land on what was written.
    if (each.isSparse()) model_.parameters.catchUp(each, &each.rowsToCatchUp());
    visitFloating(each.type(), [&]<class Stored>(Stored) { takeEdits<Stored>(each); });
  }
}

void Averaging::restore(std::optional<double> decay) {
  decay_ = decay;
  model_.tables.setAverageDecay(decay.value_or(0));
  setEvaluating(false);
}

void Averaging::setEvaluating(bool now) {
  evaluating_ = now;
  model_.tables.setEvaluating(now);
  model_.tables.wait();
}

}  // namespace gradstep::detail
