#include "gradstep/optimizers/sharding/TeamRanks.h"

#include "gradstep/matrix/detail/Checks.h"
#include "gradstep/matrix/detail/Copy.h"

namespace gradstep::detail {

TeamRanks::TeamRanks(Team team) : team_(std::move(team)) {
  constexpr size_t kMostProcesses = size_t{1} << 24;
  if (team_.rank >= team_.size || team_.size > kMostProcesses)
    fail("Optimizer", {"a Team cannot have rank ", team_.rank, " of ", team_.size});
  if (!team_.addUp) fail("Optimizer", {"a Team needs addUp"});
  inParts_.resize(team_.size);
  inStaging_.resize(team_.size);
}

void TeamRanks::cut(std::string_view function, Parameter& parameter) const {
  const std::string who = inQuotes(parameter.name());
  const Algorithm& algorithm = parameter.algorithm();
  const size_t count = parameter.options().wholeCount.value_or(0);
  if (parameter.isSparse()) fail(function, {"a Team cannot step the sparse table ", who});
  if (!parameter.options().wholeCount || count < parameter.value().getElementCnt())
    fail(function, {"in a Team, ", who, " needs a wholeCount of at least its own elements"});
  if (!team_.byRows && algorithm.neighbours() != Neighbours::kAnyOrder)
    fail(function, {algorithm.name(), " needs ", who, " to be cut by rows"});
  if (algorithm.declaration().wholeMatrix != nullptr) {
    if (!team_.exchange) fail(function, {algorithm.name(), " needs the Team to have exchange"});
    const bool isVector = parameter.layout().inFile().size() == 1;
    for (const State& state : algorithm.declaration().states) {
      if (state.per != Per::kColumn && !(state.per == Per::kRow && isVector)) continue;
      fail(function, {"a Team cannot keep ", algorithm.name(), "'s state ", inQuotes(state.name),
                      " for ", who, ", whose lines cross its parts"});
    }
  }
  if (count == 0) return parameter.cutFrom(function, {team_.size, team_.rank});
  // Parts of another kind only need indices that differ, for their noise.
  parameter.cutFrom(function, team_.byRows ? cutByRows(function, parameter)
                                           : Cut{team_.size, team_.rank, 1, count,
                                                 ceilDiv(count, team_.size), false});
}

Cut TeamRanks::cutByRows(std::string_view function, const Parameter& parameter) const {
  const ParameterOptions& options = parameter.options();
  const View& value = viewOf(parameter.value());
  const size_t count = options.wholeCount.value_or(0);
  const Shape shape = parameter.layout().inFile();
  const bool isVector = shape.size() == 1;
  const size_t rowSize = isVector ? 1 : value.width;
  const size_t rows = count / atLeast<size_t>(rowSize, 1);
  Cut cut{team_.size,
          team_.rank,
          isVector ? 1 : rows,
          isVector ? count : rowSize,
          ceilDiv(rows, team_.size) * rowSize,
          !isVector};
  if (shape.empty() || options.order != Order::kRowMajor ||
      value.height != (isVector ? 1 : shape[0]) || cut.count() != count ||
      value.size() != cut.partOf(team_.rank).size()) {
    fail(function,
         {inQuotes(parameter.name()), " is ", shapeOf(value), ", which is not part ", team_.rank,
          " of ", team_.size, " of the rows of a row-major tensor of ", count, " elements"});
  }
  const Declaration& algorithm = parameter.algorithm().declaration();
  if (algorithm.wholeMatrix != nullptr)
    checkFitsBlas(function, reads("the whole tensor",
                                  AnyMatrix({nullptr, cut.height, cut.width, cut.width}, nullptr)));
  if (algorithm.lineOperands == 1 && isVector) cut.crossing = Cut::Crossing::kRows;
  if (algorithm.lineOperands > 1 && shape.size() == 2) cut.crossing = Cut::Crossing::kColumns;
  return cut;
}

void TeamRanks::whileWhole(const CutMatrices& matrices, FunctionRef<void()> work) {
  const Cut& cut = matrices.cut;
  const size_t owned = matrices.ownedBy(cut.rank).size();
  const auto count = [&] {
    for (size_t rank = 0; rank < cut.parts; ++rank) {
      inParts_[rank] = matrices.ownedBy(rank).size() * cut.partOf(cut.rank).size();
      inStaging_[rank] = owned * cut.partOf(rank).size();
    }
  };
  // The staging memory has rank 0's part of each matrix, then rank 1's, and so on.
  const auto forEachRank = [&](const auto& body) {
    for (size_t rank = 0; rank < cut.parts && inStaging_[rank] > 0; ++rank) {
      const Range part = cut.partOf(rank);
      const auto rowsAt = [&](const View& all, size_t first, size_t stride) {
        return View{all.addressOf(first), owned, part.size(), stride, all.device, all.type};
      };
      body(rowsAt(matrices.staging, owned * part.begin, part.size()),
           rowsAt(matrices.wholes, part.begin, cut.count()));
    }
  };
  const AnyMatrix parts(matrices.parts, nullptr);
  const AnyMatrix staging(matrices.staging, nullptr);
  count();
  team_.exchange(parts, inParts_, staging, inStaging_);
  forEachRank([](const View& staged, const View& whole) { copyElements(whole, staged); });
  work();
  count();
  forEachRank([](const View& staged, const View& whole) { copyElements(staged, whole); });
  team_.exchange(staging, inStaging_, parts, inParts_);
}

}  // namespace gradstep::detail
