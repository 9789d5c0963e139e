#include "gradstep/matrix/detail/RowMethods.h"

#include <numeric>

#include "gradstep/matrix/cpu/RowWise.h"
#include "gradstep/matrix/cpu/VectorMath.h"
#include "gradstep/matrix/detail/Builtin.h"
#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/matrix/detail/RowOps.h"

namespace gradstep::detail {
namespace {

/// Calls the op `count` times, with rows as wide as those of `rows`, which it reads or writes.
template <class Op>
void applyRowOp(const Op& op, View rows, size_t count) {
  const size_t bytes = 2 * rows.bytes();
  rows.height = count;
  if (rows.size() == 0) return;
  if (rows.device.isGpu()) return matrixOpLauncher(typeid(Op))(&op, {&rows, 1});
  cpu::applyToRows(op, {rows.height, rows.width}, bytes);
}

template <template <class> class Op>
void normalizeRows(std::string_view function, const AnyMatrix& out, const AnyMatrix& b) {
  checkElementwise(function, std::array{writes(kThis, out), reads("b", b)}, Aliases::kAccept);
  visitArithmetic(b.elementType(), [&]<class T>(T) {
    applyRowOp(Op<T>{viewOf(out), viewOf(b)}, viewOf(b), b.getHeight());
  });
}

/// Checks a call that pairs each row of `rows` with a row of `table`. Returns the indices, on the
/// host: only there can a bad one be refused before anything is written.
AnyMatrix checkedIndices(std::string_view function, const Argument& table, const Argument& rows,
                         const AnyMatrix& indices) {
  const Argument given = reads("indices", indices);
  const Argument& written = table.written ? table : rows;
  checkShape(function, rows, indices.getElementCnt(), table.view->width);
  checkAccess(function, {written, table.written ? rows : table});
  checkIndexDevice(function, given, table.view->device);
  if (indices.device() == table.view->device) checkAccess(function, {written, given});

  AnyMatrix onHost = indices;
  if (indices.useGpu()) {
    onHost = allocateMatrix(function, indices.getHeight(), indices.getWidth(),
                            indices.elementType(), Device::cpu());
    copyElements(viewOf(onHost), viewOf(indices));
  }
  checkRowsExist(function, reads("indices", onHost), table.view->height);
  return onHost;
}

/// Indices reach the op in batches, through the scratch memory, which needs no allocation.
constexpr size_t kIndicesPerBatch = size_t{1} << 16;

template <class T>
T* hostScratch() {
  return static_cast<T*>(memoryOf(Device::cpu()).scratch(Device::cpu()));
}

/// Those bytes of the host's scratch memory, where `device` can read them.
const void* scratchOn(Device device, const void* onHost, size_t bytes) {
  if (!device.isGpu()) return onHost;
  void* const copy = memoryOf(device).scratch(device);
  memoryOf(device).copyAndWait(device, {copy, onHost, bytes});
  return copy;
}

View rowsIn(View view, Range rows) {
  view.data = view.addressOf(rows.begin * view.width);
  view.height = rows.size();
  return view;
}

/// Sorts a batch's moves into groups by their row of the table, keeping their order within each.
/// `starts` gets groups + 1 numbers.
void groupMoves(const View indices, Range batch, size_t groups, ops::RowMove* moves,
                uint32_t* starts) {
  // By a hash, so that indices with a common factor do not all fall into one group.
  const auto groupOf = [groups](size_t row) {
    return (row * 0x9e3779b97f4a7c15 >> 32) * groups >> 32;
  };
  const auto rowAt = [&](size_t i) {
    return static_cast<size_t>(indexAt(indices, batch.begin + i));
  };
  std::fill_n(starts, groups + 1, 0);
  for (size_t i = 0; i < batch.size(); ++i) ++starts[groupOf(rowAt(i))];
  std::partial_sum(starts, starts + groups + 1, starts);
  for (size_t i = batch.size(); i-- > 0;) moves[--starts[groupOf(rowAt(i))]] = {rowAt(i), i};
}

}  // namespace

void softmax(const AnyMatrix& out, const AnyMatrix& b) {
  normalizeRows<ops::Softmax>("softmax", out, b);
}

void logSoftmax(const AnyMatrix& out, const AnyMatrix& b) {
  normalizeRows<ops::LogSoftmax>("logSoftmax", out, b);
}

void rowArgMax(const AnyMatrix& indices, const AnyMatrix& b) {
  constexpr std::string_view kName = "rowArgMax";
  const View& x = viewOf(b);
  if (indices.getElementCnt() != x.height) checkShape(kName, writes(kThis, indices), x.height, 1);
  checkAccess(kName, {writes(kThis, indices), reads("b", b)});
  if (x.width == 0 && x.height > 0)
    fail(kName, {"b is ", shapeOf(x), ", so its rows have no largest element"});
  if (indices.elementType() == ElementType::kInt32 && x.width > size_t{1} << 31)
    fail(kName, {"b has ", x.width, " columns, which int32 indices cannot count"});
  visitFloating(x.type, [&]<class Stored>(Stored) {
    applyRowOp(ops::ArgMax<Stored>{viewOf(indices), x}, x, x.height);
  });
}

void selectRows(const AnyMatrix& out, const AnyMatrix& table, const AnyMatrix& indices) {
  const AnyMatrix checked =
      checkedIndices("selectRows", reads("table", table), writes(kThis, out), indices);
  if (out.getElementCnt() == 0) return;
  auto* const listed = hostScratch<size_t>();
  forEachTile({0, out.getHeight()}, kIndicesPerBatch, [&, all = viewOf(checked)](Range batch) {
    for (size_t i = 0; i < batch.size(); ++i) listed[i] = size_t(indexAt(all, batch.begin + i));
    const void* const list = scratchOn(out.device(), listed, batch.size() * sizeof(size_t));
    const View rows = rowsIn(viewOf(out), batch);
    visitWord(rows.type, [&]<class Word>(Word) {
      applyRowOp(
          ops::SelectRows<Word>{rows, viewOf(table), static_cast<const size_t*>(list), rows.height},
          rows, rows.height);
    });
  });
}

void addToRows(const AnyMatrix& table, const AnyMatrix& rows, const AnyMatrix& indices) {
  static_assert(kIndicesPerBatch * (sizeof(ops::RowMove) + 8) <= Memory::kScratchBytes);
  const AnyMatrix checked =
      checkedIndices("addToRows", writes(kThis, table), reads("rows", rows), indices);
  if (rows.getElementCnt() == 0) return;
  auto* const moves = hostScratch<ops::RowMove>();
  forEachTile({0, rows.getHeight()}, kIndicesPerBatch, [&](Range batch) {
    const View addends = rowsIn(viewOf(rows), batch);
    const size_t count = batch.size();
    const size_t groups = table.useGpu() ? count : atMost(threadsFor(2 * addends.bytes()), count);
    groupMoves(viewOf(checked), batch, groups, moves, reinterpret_cast<uint32_t*>(moves + count));
    const size_t bytes = count * sizeof(ops::RowMove) + (groups + 1) * sizeof(uint32_t);
    const auto* const list =
        static_cast<const ops::RowMove*>(scratchOn(table.device(), moves, bytes));
    visitArithmetic(addends.type, [&]<class T>(T) {
      const ops::AddToRows<T> op{viewOf(table), addends, list,
                                 reinterpret_cast<const uint32_t*>(list + count)};
      applyRowOp(op, addends, groups);
    });
  });
}

}  // namespace gradstep::detail
