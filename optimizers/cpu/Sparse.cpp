// The passes over the rows that a sparse table is given.

#include "gradstep/matrix/cpu/Blas.h"
#include "gradstep/matrix/cpu/Elementwise.h"
#include "gradstep/matrix/cpu/Fold.h"
#include "gradstep/matrix/cpu/Staging.h"
#include "gradstep/optimizers/cpu/Chunks.h"

namespace gradstep::detail::cpu {
namespace {

constexpr size_t kMostColumns = Tiles<float>::kMostElements;

/// Some columns of the sum of a group's gradient rows: where they lie, or else in `buffer`.
template <class T>
T* mergedGradient(const SparseGrad& sparse, Range group, Range columns, T* buffer) {
  if (sparse.grad.data == nullptr) return std::fill_n(buffer, columns.size(), T{0}), buffer;
  const auto source = [&](size_t entry) { return columns.shifted(sparse.sourceOf(entry)); };
  if (group.size() == 1) return stage(sparse.grad, source(group.begin), buffer);
  gather(sparse.grad, source(group.begin), buffer);
  for (size_t entry = group.begin + 1; entry < group.end; ++entry) {
    T spare[kMostColumns];
    const T* const addend = stage(sparse.grad, source(entry), spare);
    applyRun([](T& sum, T x) { sum += x; }, {}, columns.size(), buffer, addend);
  }
  return buffer;
}

/// Calls body(numbers, count) on each part of that sum.
template <class T, class Body>
void forEachPart(const SparseGrad& sparse, Range group, size_t width, const Body& body) {
  forEachTile({0, width}, kMostColumns, [&](Range columns) {
    T buffer[kMostColumns];
    body(mergedGradient(sparse, group, columns, buffer), columns.size());
  });
}

/// Where a table's rows lie, in each array that has any.
class RowArrays {
 public:
  explicit RowArrays(const TensorEntry& table) : table_(table) {
    const size_t width = table.value().width;
    for (size_t i = 0; i < table.algorithm->operands; ++i) {
      const Cursor start = table.operands[i].at({0, 0, 0});
      if (start.data == nullptr) continue;
      add(i, start.data, width, start.gap, start.type);
      if (start.codec == Codec::kSplit) add(i, start.side, width, 0, ElementType::kInt16);
    }
  }

  /// Rows lie scattered, so the hardware cannot guess the next one.
  void prefetch(const SparseGrad& sparse, size_t entry) const {
    const auto fetch = [](const void* first, size_t bytes) {
      for (size_t i = 0; i < bytes; i += 64) prefetchLine(static_cast<const char*>(first) + i);
    };
    for (const Array& array : std::span(arrays_, count_))
      fetch(array.row(sparse.rowOf(entry)), array.bytes);
    if (sparse.grad.data == nullptr) return;
    fetch(sparse.grad.addressOf(sparse.sourceOf(entry)),
          atMost(table_.value().width, kMostColumns) * sizeOf(sparse.grad.type));
  }

  /// For a table whose operands are all of type T.
  template <class T>
  void point(Run<T>& run, size_t row) const {
    for (const Array& array : std::span(arrays_, count_))
      run.ahead[array.operand] = run.operands[array.operand] = static_cast<T*>(array.row(row));
  }

 private:
  struct Array {
    size_t operand;
    char* data;
    size_t stride;
    size_t bytes;

    void* row(size_t index) const { return data + index * stride; }
  };

  void add(size_t operand, void* data, size_t width, size_t gap, ElementType type) {
    arrays_[count_++] = {operand, static_cast<char*>(data), (width + gap) * sizeOf(type),
                         atMost(width, kMostColumns) * sizeOf(type)};
  }

  const TensorEntry& table_;
  Array arrays_[kMostOperands];
  size_t count_ = 0;
};

}  // namespace

template <class T>
void ChunkWorker<T>::sumRowGradients(const Chunks& chunks) {
  const SparseGrad& sparse = *chunks.sparse;
  for (size_t chunk = chunks.range.begin; chunk < chunks.range.end; ++chunk) {
    const Range entries = chunks.tensor.shareOf(sparse.count, {chunk, chunk + 1});
    SumSquares& squares = step_.ofChunks(kGradientNorm)[chunk] = {};
    for (size_t entry = entries.begin; entry < entries.end; ++entry) {
      const Range group = sparse.groupOf(entry);
      if (group.size() == 0) continue;
      forEachPart<T>(sparse, group, chunks.tensor.value().width, [&](T* g, size_t count) {
        squares.add(sumSquares(rowView(g, count, kTypeOf<T>), {0, count}));
      });
    }
  }
}

template <class T>
void ChunkWorker<T>::updateRows(const Chunks& chunks) {
  constexpr size_t kRowsAhead = 8;
  const TensorEntry& table = chunks.tensor;
  const SparseGrad& sparse = *chunks.sparse;
  const size_t width = table.value().width;
  const auto rows = Lines<T>::rowsOf(table);
  StepContext context = step_.contextOf(table);
  rule_.bind(table, context);
  const typename Tiles<T>::Use use{rule_.read() & ~(1U << kGrad), rule_.written()};

  const RowArrays arrays(table);
  // Most tables need no tiles, which would cost as much as a short row's arithmetic.
  const unsigned stored = use.read & ((1U << table.algorithm->operands) - 1);
  const bool inPlace =
      stored == table.summary.plain && width > 0 && width % kLanes == 0 && width <= kMostColumns;
  Run<T> whole{width, {}, {}, nullptr};

  const Range entries = table.shareOf(sparse.count, chunks.range);
  for (size_t entry = entries.begin; entry < entries.end; ++entry) {
    if (entry + kRowsAhead < entries.end) {
      arrays.prefetch(sparse, entry + kRowsAhead);
      if (rows.states != nullptr) prefetchLine(rows.states + sparse.rowOf(entry + kRowsAhead));
    }
    const Range group = sparse.groupOf(entry);
    if (group.size() == 0) continue;
    const size_t row = sparse.rowOf(entry);
    if (table.lastStep != nullptr) {
      if (!step_.enterRow(table, row, context, [] {})) continue;
      rule_.bind(table, context);
    }
    if (rows.states != nullptr) {
      T meanSquare = 0;
      forEachPart<T>(sparse, group, width, [&](const T* g, size_t count) {
        meanSquare += foldRun(MeanSquare<T>{rule_.scale(), rows.weight()}, g, count);
      });
      rule_.advance(1, rows.states + row, &meanSquare);
    }
    const auto update = [&](Range tile, Run<T>& run) {
      T* const buffer = tiles_.lend(run, kGrad);
      T* const g = mergedGradient(sparse, group, tile.shifted(-row * width), buffer);
      if (run.count % kLanes == 0) run.operands[kGrad] = g;
      if (run.operands[kGrad] != g) std::copy_n(g, run.count, buffer);
      if (rows.states != nullptr || rule_.needsPrescaling()) complete(table, tile, run);
      rule_.update(run);
    };
    const Range elements = Range{0, width}.shifted(row * width);
    if (inPlace) arrays.point(whole, row);
    inPlace ? update(elements, whole) : tiles_.forEach(table, elements, use, update);
  }
}

template void ChunkWorker<float>::sumRowGradients(const Chunks&);
template void ChunkWorker<float>::updateRows(const Chunks&);
template void ChunkWorker<double>::sumRowGradients(const Chunks&);
template void ChunkWorker<double>::updateRows(const Chunks&);

}  // namespace gradstep::detail::cpu
