// Optimizer::resize. It is rare, so state is rearranged on the host, whatever its device.

#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/optimizers/Optimizer.h"
#include "gradstep/optimizers/registry/Registry.h"
#include "gradstep/optimizers/registry/StoredState.h"

namespace gradstep {

using namespace detail;

namespace {

constexpr std::string_view kName = "Optimizer::resize";
constexpr int64_t kFresh = -1;

std::vector<int64_t> checkedRows(const AnyMatrix& rows, size_t oldHeight, size_t newHeight) {
  if (rows.getElementCnt() != newHeight) {
    fail(kName,
         {"rows has ", rows.getElementCnt(), " indices, but value has ", newHeight, " rows"});
  }
  const AnyMatrix onHost = copyOn(kName, Device::cpu(), rows);
  std::vector<int64_t> sources(newHeight);
  for (size_t i = 0; i < newHeight; ++i) {
    sources[i] = indexAt(viewOf(onHost), i);
    if (sources[i] < kFresh || sources[i] >= static_cast<int64_t>(oldHeight)) {
      fail(kName,
           {"rows[", i, "] is ", sources[i], ", but the old value has ", oldHeight, " rows"});
    }
  }
  return sources;
}

/// How many of a state's numbers go with each row of the value; nothing if it is not by rows.
std::optional<size_t> numbersPerRow(const State& state, const Parameter& old,
                                    const Parameter& next) {
  const size_t width = old.value.getWidth();
  if (state.per == Per::kTensor) return std::nullopt;
  if (state.per == Per::kElement || (old.isVector() && next.isVector())) return width;
  const Slabs was = old.slabs();
  const Slabs now = next.slabs();
  const auto rowHolds = [width](size_t elements) { return elements > 0 && width % elements == 0; };
  if (!old.isVector() && !next.isVector() && was.width == now.width) {
    if (state.per == Per::kRow && was.width == width) return 1;
    if (state.per == Per::kRow && rowHolds(was.width)) return width / was.width;
    const bool slabsMove =
        old.factored && was.height == now.height && rowHolds(was.height * was.width);
    if (state.per == Per::kColumn && slabsMove) return width / was.height;
    if (state.per == Per::kColumn && was.count == 1 && now.count == 1) return std::nullopt;
  }
  fail(kName,
       {"the shape of ", inQuotes(old.name), " would go from ", textOf(old.form().inFile()), " to ",
        textOf(next.form().inFile()), ", and its state ", inQuotes(state.name), " cannot follow"});
}

/// State per line is one row itself. That per element may change its storage with its size.
AnyMatrix rearranged(const KeptState& state, const Parameter& old, const Parameter& next,
                     double start, size_t width, std::span<const int64_t> sources) {
  const State& declared = state.declared;
  const bool perLine = isPerLine(declared);
  const ElementType wide = perLine ? viewOf(state.matrix).type : arithmeticType(old.type());
  const AnyMatrix numbers = converted(
      kName, declared, state.matrix,
      perLine ? Extent{1, state.matrix.getWidth()} : old.stateExtent(), wide, Device::cpu());
  const Extent extent = perLine ? Extent{1, sources.size() * width} : next.stateExtent();
  const AnyMatrix fresh = freshState(kName, declared, start, extent, wide, Device::cpu());
  for (size_t i = 0; i < sources.size() && width > 0; ++i) {
    if (sources[i] == kFresh) continue;
    std::memcpy(viewOf(fresh).addressOf(i * width),
                viewOf(numbers).addressOf(static_cast<size_t>(sources[i]) * width),
                width * sizeOf(wide));
  }
  const auto isKept = [&old](std::string_view name) { return old.findState(name) != nullptr; };
  return converted(kName, declared, fresh, extent, perLine ? wide : next.typeOf(declared, isKept),
                   state.matrix.device());
}

/// The new height takes the place of the leading sizes that made up the old one.
Shape resizedShape(Shape shape, size_t oldHeight, size_t newHeight) {
  if (shape.empty() || oldHeight == newHeight) return shape;
  size_t rows = 1;
  auto rest = shape.begin();
  while (rest != shape.end() && (rows != oldHeight || (rest == shape.begin() && *rest == 1)))
    rows *= *rest++;
  if (rows != oldHeight) return {};
  shape.insert(shape.erase(shape.begin(), rest), newHeight);
  return shape;
}

}  // namespace

void Optimizer::resizeAny(std::string_view name, const AnyMatrix& value, const AnyMatrix* grad,
                          const AnyMatrix& rows) {
  Registry& r = registry();
  Parameter& parameter = r.parameter(kName, name);
  r.checkTraining(kName);
  if (r.transport) fail(kName, {"a ShardedOptimizer cannot move state from row to row"});
  if (parameter.table && grad != nullptr)
    fail(kName, {inQuotes(name), " is a sparse table, and takes no grad"});
  if (parameter.table && parameter.table->forStep.size() > 0) {
    fail(kName, {inQuotes(name), " has gradient rows waiting; step, or call dropGrad, first"});
  }
  if (viewOf(value).type != parameter.type() || value.getWidth() != parameter.value.getWidth()) {
    fail(kName,
         {"value has rows of ", value.getWidth(), " ", nameOf(viewOf(value).type), ", but ",
          inQuotes(name), " of ", parameter.value.getWidth(), " ", nameOf(parameter.type())});
  }
  if (parameter.options.order != Order::kRowMajor && !parameter.options.shape.empty())
    fail(kName, {inQuotes(name), " has both a shape and an order, which new rows cannot follow"});
  Parameter next = parameter;
  next.bind(kName, value, grad);
  r.checkFree(kName, "value", parameter, viewOf(value), /*ownIsFree=*/true);
  if (grad != nullptr) r.checkFree(kName, "grad", parameter, viewOf(*grad), /*ownIsFree=*/true);
  r.tables.wait();
  const size_t oldHeight = parameter.value.getHeight();
  const std::vector<int64_t> sources = checkedRows(rows, oldHeight, value.getHeight());

  const Algorithm& chosen = r.algorithmOf(parameter);
  next.options.shape = resizedShape(next.options.shape, oldHeight, value.getHeight());
  if (!holds(next.options.shape, value.getElementCnt())) next.options.shape.clear();
  next.options.scalar = next.options.scalar && value.getHeight() == 1;
  next.checkKind(kName, chosen);
  next.range = {0, value.getElementCnt()};
  if (next.table) next.table = std::make_shared<SparseTable>(value.device(), value.getHeight());
  for (KeptState& state : next.states) {
    if (const auto width = numbersPerRow(state.declared, parameter, next))
      state.matrix =
          rearranged(state, parameter, next, startOf(chosen, state.declared), *width, sources);
  }
  next.makeRowSums(kName);
  Tables::Room room = r.room;
  room.chunks = room.chunks - chunksOf(parameter.entry(chosen)) + chunksOf(next.entry(chosen));
  room.workBytes = atLeast(room.workBytes, r.workBytesFor(next.entry(chosen)));
  r.claims.reserve(room.slots, 1 + next.states.size());
  r.tables.reserve(kName, room);

  // The name stays where it is: the registry's map points to its letters.
  parameter.value = next.value;
  parameter.grad = next.grad;
  parameter.hasGrad = next.hasGrad;
  parameter.options.shape.swap(next.options.shape);
  parameter.options.scalar = next.options.scalar;
  parameter.range = next.range;
  parameter.table = next.table;
  parameter.rowSums = next.rowSums;
  parameter.states.swap(next.states);
  r.room = room;
  r.claims.claim(parameter);
  r.entriesChanged();
  if (parameter.findState(kMaster) == nullptr) return;
  parameter.master = Master::kDue;  // as after add, the values may still be set
  r.anyMasterDue = true;
}

}  // namespace gradstep
