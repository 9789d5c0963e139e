// The passes over the rows and columns of a dense tensor.

#include <numeric>

#include "gradstep/matrix/cpu/Elementwise.h"
#include "gradstep/matrix/cpu/Fold.h"
#include "gradstep/matrix/cpu/Staging.h"
#include "gradstep/optimizers/cpu/Chunks.h"

namespace gradstep::detail::cpu {

template <class T>
void ChunkWorker<T>::runOnLines(const Chunks& chunks) {
  rule_.bind(chunks.tensor);
  if (pass_ == Pass::kSumLines) sumLines(chunks);
  if (pass_ == Pass::kAdvanceLines) advanceLines(chunks);
  if (pass_ == Pass::kSumRows) sumRows(chunks);
  if (pass_ == Pass::kSumCrossing || pass_ == Pass::kAdvanceCrossing) runOnCrossing(chunks);
}

// One pass over the gradient serves rows and columns alike. A job is a rectangle of one matrix, one
// segment high and one wide.
template <class T>
void ChunkWorker<T>::sumLines(const Chunks& chunks) {
  const TensorEntry& tensor = chunks.tensor;
  const auto [count, height, width] = tensor.shape;
  const auto rows = Lines<T>::rowsOf(tensor);
  const auto columns = Lines<T>::columnsOf(tensor);
  const MeanSquare<T> ofRow{rule_.scale(), rows.weight()};
  const auto addToColumn = [term = MeanSquare<T>{rule_.scale(), columns.weight()}](T& sum, T g) {
    sum += term.term(g);
  };
  const auto deliver = [&](const Lines<T>& lines, size_t segment, Range some, const T* sums) {
    if (lines.states == nullptr) return;
    if (lines.areShort()) return rule_.advance(some.size(), lines.states + some.begin, sums);
    std::copy_n(sums, some.size(), lines.sums + segment * lines.count() + some.begin);
  };

  const Range jobs = tensor.shareOf(count * columns.segments() * rows.segments(), chunks.range);
  for (size_t job = jobs.begin; job < jobs.end; ++job) {
    const size_t across = job % rows.segments();
    const size_t down = job / rows.segments() % columns.segments();
    const size_t matrix = job / rows.segments() / columns.segments();
    const Range ownRows = columns.segment(down).shifted(matrix * height);
    const Range ownColumns = rows.segment(across);
    T rowSums[Lines<T>::kColumnSegment];
    T columnSums[Lines<T>::kRowSegment];
    T buffer[Lines<T>::kRowSegment];
    std::fill_n(columnSums, ownColumns.size(), T{0});
    const size_t nextRow = atLeast(width * sizeOf(tensor.grad().view.type), kStreamingLead);
    for (size_t row = ownRows.begin; row < ownRows.end; ++row) {
      const T* const g =
          stage(tensor.grad().view, ownColumns.shifted(row * width), buffer, nextRow);
      if (columns.states != nullptr)
        streamRun(addToColumn, ownColumns.size(), nextRow, columnSums, g);
      rowSums[row - ownRows.begin] = foldRun(ofRow, g, ownColumns.size());
    }
    deliver(rows, across, ownRows, rowSums);
    deliver(columns, down, ownColumns.shifted(matrix * width), columnSums);
  }
}

template <class T>
void ChunkWorker<T>::advanceLines(const Chunks& chunks) {
  for (const auto& lines : {Lines<T>::rowsOf(chunks.tensor), Lines<T>::columnsOf(chunks.tensor)}) {
    const Range share = chunks.tensor.shareOf(lines.longCount(), chunks.range);
    for (size_t line = share.begin; line < share.end; ++line) {
      const T meanSquare = lines.meanSquareOf(line);
      rule_.advance(1, lines.states + line, &meanSquare);
    }
  }
}

template <class T>
void ChunkWorker<T>::sumRows(const Chunks& chunks) {
  const TensorEntry& tensor = chunks.tensor;
  const T* const states = Lines<T>::rowsOf(tensor).states;
  const size_t height = tensor.shape.height;
  const Range share = tensor.shareOf(states != nullptr ? tensor.shape.count : 0, chunks.range);
  for (size_t matrix = share.begin; matrix < share.end; ++matrix) {
    const T* const own = states + matrix * height;
    static_cast<T*>(tensor.lines[kRowSums])[matrix] = T(std::accumulate(own, own + height, 0.0));
  }
}

template <class T>
void ChunkWorker<T>::runOnCrossing(const Chunks& chunks) {
  const TensorEntry& tensor = chunks.tensor;
  double* const sums = step_.crossingSums + tensor.firstCrossingSum;
  const auto advance = [this](T& state, T meanSquare) { rule_.advance(1, &state, &meanSquare); };
  const Range share = tensor.shareOf(crossingSumsOf(tensor), chunks.range);
  for (size_t i = share.begin; i < share.end; ++i) {
    pass_ == Pass::kSumCrossing ? void(sums[i] = crossingTerm<T>(tensor, i))
                                : takeCrossingSum<T>(tensor, i, sums[i], advance);
  }
}

/// Gives each element its row's number and its column's.
template <class T>
void ChunkWorker<T>::spreadLines(const TensorEntry& tensor, Range tile, Run<T>& run) {
  const auto [count, height, width] = tensor.shape;
  const T* const rows = static_cast<const T*>(tensor.lines[kRowStates]);
  const T* const columns = static_cast<const T*>(tensor.lines[kColumnStates]);
  T* const ofRows = tiles_.lend(run, tensor.algorithm->operands);
  T* const ofColumns =
      columns != nullptr ? tiles_.lend(run, tensor.algorithm->operands + 1) : nullptr;
  size_t row = (tile.begin - tensor.range.begin) / width;
  size_t column = (tile.begin - tensor.range.begin) % width;
  for (size_t done = 0; done < tile.size(); ++row, column = 0) {
    const size_t length = atMost(width - column, tile.size() - done);
    const size_t matrix = count > 1 ? row / height : 0;
    const T ofRow = rows != nullptr ? rule_.ofRow(rows[row], meanOfRows<T>(tensor, matrix)) : 1;
    applyRun([ofRow](T& x) { x = ofRow; }, {}, length, ofRows + done);
    if (columns != nullptr)
      std::copy_n(columns + matrix * width + column, length, ofColumns + done);
    done += length;
  }
}

template void ChunkWorker<float>::runOnLines(const Chunks&);
template void ChunkWorker<float>::spreadLines(const TensorEntry&, Range, Run<float>&);
template void ChunkWorker<double>::runOnLines(const Chunks&);
template void ChunkWorker<double>::spreadLines(const TensorEntry&, Range, Run<double>&);

}  // namespace gradstep::detail::cpu
