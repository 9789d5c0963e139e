// Optimizer::eval and train.

#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/optimizers/Optimizer.h"
#include "gradstep/optimizers/registry/EvalWeights.h"
#include "gradstep/optimizers/registry/Registry.h"
#include "gradstep/optimizers/updates/Ops.h"

namespace gradstep {

using namespace detail;

namespace {

/// The weights to evaluate are formed this many at a time.
constexpr size_t kPieceSize = size_t{1} << 20;

/// Gives every process the parts of the values that the others have replaced.
void shareReplaced(Registry& r) {
  if (!r.transport) return;
  r.sharedViews.clear();
  for (const Parameter& each : r.parameters) {
    if (each.replaced) r.sharedViews.push_back({viewOf(each.value), each.placement});
  }
  r.transport->share(r.sharedViews);
}

/// Puts the rows that have been written since eval() in the table's list for catching up.
void listEditedRows(std::string_view function, const Parameter& table) {
  constexpr size_t kCompared = 4096;
  std::array<int64_t, kCompared> now{};
  std::array<int64_t, kCompared> then{};
  std::vector<int64_t> rows;
  forEachTile(table.range, kCompared, [&](Range piece) {
    const View value = rowView(now.data(), piece.size(), table.type());
    const View shown = rowView(then.data(), piece.size(), table.type());
    packRange(value, viewOf(table.value), piece);
    packRange(shown, viewOf(table.replaced->shown), piece);
    if (std::memcmp(value.data, shown.data, value.bytes()) == 0) return;
    for (size_t i = 0; i < piece.size(); ++i) {
      if (std::memcmp(value.addressOf(i), shown.addressOf(i), sizeOf(value.type)) == 0) continue;
      const auto row = static_cast<int64_t>((piece.begin + i) / table.value.getWidth());
      if (rows.empty() || rows.back() != row) rows.push_back(row);
    }
  });
  RowList& list = table.table->forCatchUp;
  rows.empty() ? list.clear()
               : list.put(function, 0, rowView(rows.data(), rows.size(), ElementType::kInt64));
}

/// Copies the edited elements into the values in training, and starts their averages afresh.
template <class Stored>
void takeEdits(const Parameter& parameter, const Algorithm& algorithm) {
  using T = std::conditional_t<Real<Stored>, Stored, float>;
  const View& allShown = viewOf(parameter.replaced->shown);
  const AnyMatrix* const average = parameter.averagedState(algorithm);
  size_t done = 0;
  const auto take = [&](const View& value, const View& shown) {
    const auto partOf = [&](const AnyMatrix& matrix) {
      View part = shown;
      part.data = viewOf(matrix).addressOf(done);
      part.type = viewOf(matrix).type;
      return part;
    };
    if (average != nullptr)
      applyToViews(ResetIfEdited<Stored, T>{T(restartOf(algorithm))}, partOf(*average), value,
                   shown);
    applyToViews(TakeEdit<Stored>{}, partOf(parameter.replaced->training.matrix), shown, value);
    done += value.size();
  };
  forEachRectangle(viewOf(parameter.value), parameter.range, allShown, take);
  parameter.syncMaster();
}

}  // namespace

void Registry::keepEdits(std::string_view function) {
  if (!evaluating) return;
  tables.wait();  // for an evaluation on another stream
  for (const Parameter* table : sparse) {
    if (table->replaced) listEditedRows(function, *table);
  }
  for (const Parameter& each : parameters) {
    if (!each.replaced) continue;
    // Otherwise the row's idle steps would land on what was written.
    if (each.table) catchUp(each, &each.table->forCatchUp);
    visitFloating(each.type(),
                  [&]<class Stored>(Stored) { takeEdits<Stored>(each, algorithmOf(each)); });
  }
}

bool Optimizer::isEvaluating() const { return registry().evaluating; }

void Optimizer::eval() {
  constexpr std::string_view kName = "Optimizer::eval";
  Registry& r = registry();
  std::vector<std::pair<Parameter*, Replaced>> copies;
  std::optional<EvalWeights> weights;
  r.agree(kName, [&](Call& /*call*/) {
    if (r.evaluating) return;
    const Device device = r.tables.device();
    r.tables.wait();
    if (r.transport) r.transport->prepare(device);
    for (Parameter& each : r.parameters) {
      if (each.findState(kAverage.name) == nullptr && !valuesAreProvisional(r, each)) continue;
      const auto [height, width] = each.stateExtent();
      const AnyMatrix training = allocateMatrix(kName, height, width, each.type(), device);
      const AnyMatrix shown = allocateMatrix(kName, height, width, each.type(), device);
      copies.emplace_back(&each, Replaced{{kTraining, training}, shown});
    }
    weights.emplace(kName, r, kPieceSize);
  });
  if (r.evaluating) return;

  for (const auto& copy : copies) {
    Parameter& parameter = *copy.first;
    const View& value = viewOf(parameter.value);
    packRange(viewOf(copy.second.training.matrix), value, parameter.range);
    parameter.replaced = copy.second;
    forEachTile({0, parameter.range.size()}, kPieceSize, [&](Range piece) {
      unpackRange(value, piece.shifted(parameter.range.begin), weights->of(parameter, piece));
    });
    packRange(viewOf(copy.second.shown), value, parameter.range);
  }
  shareReplaced(r);
  r.setEvaluating(true);
}

void Optimizer::train() {
  constexpr std::string_view kName = "Optimizer::train";
  Registry& r = registry();
  r.agree(kName, [&](Call& /*call*/) { r.keepEdits(kName); });
  if (!r.evaluating) return;
  for (const Parameter& each : r.parameters) {
    if (each.replaced)
      unpackRange(viewOf(each.value), each.range, viewOf(each.replaced->training.matrix));
  }
  shareReplaced(r);
  r.tables.wait();
  for (Parameter& each : r.parameters) each.replaced.reset();
  r.setEvaluating(false);
}

}  // namespace gradstep
