#include "gradstep/optimizers/cpu/Chunks.h"

#include "gradstep/matrix/cpu/Blas.h"
#include "gradstep/matrix/cpu/Fold.h"
#include "gradstep/optimizers/cpu/FusedTiles.h"
#include "gradstep/optimizers/cpu/Tiles.h"
#include "gradstep/optimizers/step/Average.h"

namespace gradstep::detail::cpu {
namespace {

void zeroElements(const View& view, Range range) {
  forEachRow(view, range, [&](void* to, size_t count, size_t /*done*/) {
    std::memset(to, 0, count * sizeOf(view.type));
  });
}

template <class T>
SumSquares squaresOf(const T* data, size_t count) {
  return sumSquares(rowView(const_cast<T*>(data), count, kTypeOf<T>), {0, count});
}

template <class T>
struct Add {
  void operator()(T& sum, T x) const { sum += x; }
};

/// A reducer, for sums short enough to be taken in T.
template <class T>
struct ScaledSquares {
  using Total = T;
  WideScale<T> scale;

  static T identity() { return 0; }
  static T combine(T a, T b) { return a + b; }
  T term(T x, T /*unused*/) const { return scale(x) * scale(x); }
};

/// The work on some chunks whose arithmetic is in T.
template <class T>
class ChunksIn {
 public:
  ChunksIn(const Step& step, const Chunks& chunks, CurrentRule<T>& rule)
      : step_(step),
        tensor_(chunks.tensor),
        chunks_(chunks.range),
        sparse_(chunks.sparse),
        rule_(rule) {}

  void measure(NormSet norms) {
    const bool withDirection = (norms & kDirectionNorm) != 0;
    if (withDirection) measureDirection();
    for (size_t chunk = chunks_.begin; chunk < chunks_.end; ++chunk) {
      if ((norms & kValueNorm) != 0 && !withDirection) {
        const auto [weights, first] = tensor_.weights();
        step_.ofChunks(kValueNorm)[chunk] =
            sumSquares(weights, tensor_.elementsOf(chunk).shifted(first));
      }
      if ((norms & kGradientNorm) != 0) {
        step_.ofChunks(kGradientNorm)[chunk] =
            sparse_ != nullptr ? rowSquares(chunk) : gradientSquares(tensor_.elementsOf(chunk));
      }
    }
  }

  void update() {
    if (sparse_ != nullptr) return step_.updates() ? updateRows() : void();
    const Range elements{tensor_.elementsOf(chunks_.begin).begin,
                         tensor_.elementsOf(chunks_.end - 1).end};
    const bool zeroGrad = step_.request.zeroGrad && tensor_.hasGrad;
    if (!step_.updates()) return zeroGrad ? zeroElements(tensor_.grad, elements) : void();
    if (!tensor_.hasGrad)
      return forEachTile(elements, kTileSize, [this](Range tile) { average(tile); });

    rule_.bind(tensor_, step_.contextOf(tensor_));
    Tiles<T> tiles(step_, tensor_);
    // Zeroing and averaging follow closely enough to find their operands still in L1.
    const bool averages = step_.averages(tensor_);
    const size_t longest = averages || zeroGrad ? kTileSize : elements.size();
    const auto finish = [&](Range tile) {
      if (zeroGrad) zeroElements(tensor_.grad, tile);
      if (averages) average(tile);
    };
    Range rest = elements;
    if (rule_.takesPairs() && tiles.paired()) {
      rest.begin = elements.end - elements.size() % 2;
      forEachTile({elements.begin, rest.begin}, longest, [&](Range tile) {
        rule_.update(tiles.pairs(tile));
        finish(tile);
      });
    }
    const auto update = [&](Range tile) {
      const Run<T> run = tiles.loadFor(rule_, tile);
      rule_.update(run);
      tiles.store(tile, run);
    };
    if (tiles.direct() && !rule_.isExtreme())
      return forEachTile(rest, longest, [&](Range tile) { update(tile), finish(tile); });
    if constexpr (std::is_same_v<T, float>) {
      FusedTiles fused(step_, tensor_, rule_);
      forEachTile(rest, kTileSize, [&](Range tile) {
        if (!fused.update(tile)) update(tile);
        finish(tile);
      });
    } else {
      forEachTile(rest, kTileSize, [&](Range tile) { update(tile), finish(tile); });
    }
  }

 private:
  void average(Range tile) const {
    const auto [weights, first] = tensor_.weights();
    T buffer[kTileSize];
    const T* const w = stage(weights, tile.shifted(first), buffer);
    streamRun(MovingAverage<T>(step_.clock->averageDecay, tensor_.hasGrad), tile.size(),
              kStreamingLead, static_cast<T*>(tensor_.average) + tile.begin, w);
  }

  /// As the rule will see it: a double that is too large for a float tensor makes the norm
  /// infinite.
  SumSquares gradientSquares(Range elements) const {
    if (arithmeticType(tensor_.grad.type) == kTypeOf<T>) return sumSquares(tensor_.grad, elements);
    SumSquares squares{};
    forEachTile(elements, kTileSize, [&](Range tile) {
      T buffer[kTileSize];
      squares.add(squaresOf(stage(tensor_.grad, tile, buffer), tile.size()));
    });
    return squares;
  }

  /// The direction comes out of the rule, so it is computed as the update computes it.
  void measureDirection() {
    const FloatMode mode(Subnormals::kFlush);
    rule_.bind(tensor_, step_.contextOf(tensor_));
    Tiles<T> tiles(step_, tensor_);
    for (size_t chunk = chunks_.begin; chunk < chunks_.end; ++chunk) {
      SumSquares values{};
      SumSquares directions{};
      forEachTile(tensor_.elementsOf(chunk), kTileSize, [&](Range tile) {
        alignas(64) T direction[kTileSize];
        const Run<T> run = tiles.loadFor(rule_, tile);
        rule_.direction(run, direction);
        values.add(squaresOf(run.value, run.count));
        directions.add(squaresOf(direction, run.count));
      });
      step_.ofChunks(kValueNorm)[chunk] = values;
      step_.ofChunks(kDirectionNorm)[chunk] = directions;
    }
  }

  /// Some columns of the sum of a group's gradient rows.
  const T* mergedGradient(Range group, Range cols, T* buffer) const {
    const SparseGrad& sparse = *sparse_;
    const auto source = [&](size_t entry) {
      return Range{sparse.sourceOf(entry) + cols.begin, sparse.sourceOf(entry) + cols.end};
    };
    if (sparse.grad.data == nullptr) return std::fill_n(buffer, cols.size(), T{0}) - cols.size();
    if (group.size() == 1) return stage(sparse.grad, source(group.begin), buffer);
    gather(sparse.grad, source(group.begin), buffer);
    for (size_t entry = group.begin + 1; entry < group.end; ++entry) {
      T spare[kTileSize];
      const T* const addend = stage(sparse.grad, source(entry), spare);
      applyRun(Add<T>{}, {}, cols.size(), buffer, addend);
    }
    return buffer;
  }

  SumSquares rowSquares(size_t chunk) const {
    const Range entries = sparse_->entriesOf(tensor_, chunk);
    SumSquares squares{};
    for (size_t entry = entries.begin; entry < entries.end; ++entry) {
      const Range group = sparse_->groupOf(entry);
      if (group.size() == 0) continue;
      forEachTile({0, tensor_.value.width}, kTileSize, [&](Range cols) {
        T buffer[kTileSize];
        squares.add(squaresOf(mergedGradient(group, cols, buffer), cols.size()));
      });
    }
    return squares;
  }

  T* rowStates() const { return static_cast<T*>(tensor_.lines[kRowStates]); }

  /// Of a row of the gradient as the rule sees it. Rows are short, so a call of BLAS would show.
  T scaledSquares(Range group) const {
    double total = 0;
    forEachTile({0, tensor_.value.width}, kTileSize, [&](Range cols) {
      T buffer[kTileSize];
      total += foldRun(ScaledSquares<T>{rule_.scale()}, mergedGradient(group, cols, buffer),
                       cols.size(), T{});
    });
    return T(total);
  }

  /// Rows lie scattered, so the hardware cannot guess the next one.
  void prefetchRow(const Tiles<T>& tiles, size_t entry) const {
    const SparseGrad& sparse = *sparse_;
    const size_t cols = atMost(tensor_.value.width, kTileSize);
    const size_t first = sparse.rowOf(entry) * tensor_.value.width;
    tiles.prefetch({first, first + cols});
    if (rowStates() != nullptr) prefetchLine(rowStates() + sparse.rowOf(entry));
    if (sparse.grad.data == nullptr) return;
    Tiles<T>::prefetch(sparse.grad, {sparse.sourceOf(entry), sparse.sourceOf(entry) + cols});
  }

  void updateRows() {
    constexpr size_t kRowsAhead = 8;
    const SparseGrad& sparse = *sparse_;
    const Range entries{sparse.entriesOf(tensor_, chunks_.begin).begin,
                        sparse.entriesOf(tensor_, chunks_.end - 1).end};
    StepContext context = step_.contextOf(tensor_);
    rule_.bind(tensor_, context);
    Tiles<T> tiles(step_, tensor_);
    const T share = divideOrZero(T{1}, T(tensor_.value.width));

    for (size_t entry = entries.begin; entry < entries.end; ++entry) {
      if (entry + kRowsAhead < entries.end) prefetchRow(tiles, entry + kRowsAhead);
      const Range group = sparse.groupOf(entry);
      if (group.size() == 0) continue;
      const size_t row = sparse.rowOf(entry);
      if (tensor_.lastStep != nullptr) {
        if (!step_.enterRow(tensor_, row, context, [] {})) continue;
        rule_.bind(tensor_, context);
      }
      const T ofRow = rowStates() != nullptr
                          ? rule_.enterRow(rowStates()[row], share * scaledSquares(group))
                          : 0;
      const size_t first = row * tensor_.value.width;
      forEachTile({0, tensor_.value.width}, kTileSize, [&](Range cols) {
        T buffer[kTileSize];
        const Range tile{first + cols.begin, first + cols.end};
        Run<T> run = tiles.load(
            tile, rule_.prescaled(mergedGradient(group, cols, buffer), cols.size(), buffer));
        if (rowStates() != nullptr) tiles.spreadRow(ofRow, {0, cols.size()}, run);
        rule_.update(run);
        tiles.store(tile, run);
      });
    }
  }

  const Step& step_;
  const TensorEntry& tensor_;
  Range chunks_;
  const SparseGrad* sparse_;
  CurrentRule<T>& rule_;
};

}  // namespace

void ChunkWorker::measure(const Chunks& chunks, NormSet norms) {
  visitArithmetic(chunks.tensor.value.type, [&]<class T>(T) {
    ChunksIn<T>(step_, chunks, std::get<CurrentRule<T>>(rules_)).measure(norms);
  });
}

void ChunkWorker::update(const Chunks& chunks) {
  visitArithmetic(chunks.tensor.value.type, [&]<class T>(T) {
    ChunksIn<T>(step_, chunks, std::get<CurrentRule<T>>(rules_)).update();
  });
}

void ChunkWorker::advance(const LineJob& job, Range lines) {
  const TensorEntry& tensor = step_.tensors[job.tensor];
  visitArithmetic(tensor.value.type, [&]<class T>(T) {
    auto& rule = std::get<CurrentRule<T>>(rules_);
    rule.bind(tensor, step_.contextOf(tensor));
    forEachTile(lines, kTileSize, [&](Range tile) {
      T buffer[kTileSize];
      rule.advance(inverseRootOf<T>(job.length), tile.size(),
                   static_cast<T*>(job.states) + tile.begin, stage(job.norms, tile, buffer));
    });
  });
}

}  // namespace gradstep::detail::cpu
