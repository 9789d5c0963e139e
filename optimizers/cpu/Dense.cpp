// The passes over the elements of a dense tensor.

#include "gradstep/matrix/cpu/Blas.h"
#include "gradstep/matrix/cpu/Elementwise.h"
#include "gradstep/matrix/cpu/Staging.h"
#include "gradstep/optimizers/cpu/Chunks.h"
#include "gradstep/optimizers/step/Average.h"

namespace gradstep::detail::cpu {
namespace {

/// Null if the tensor's storage has none.
const CodedLoop* codedLoopFor(const TensorEntry& tensor) {
  if (tensor.summary.plain == tensor.summary.kept || activeIsa() == Isa::kBaseline) return nullptr;
  for (const CodedLoop& loop : tensor.algorithm->onCpu->coded) {
    if (loop.mixture == tensor.summary.mixture) return &loop;
  }
  return nullptr;
}

template <class T>
SumSquares squaresOf(T* numbers, size_t count) {
  return sumSquares(rowView(numbers, count, kTypeOf<T>), {0, count});
}

}  // namespace

template <class T>
void ChunkWorker<T>::run(const Chunks& chunks) {
  const TensorEntry& tensor = chunks.tensor;
  const bool onCrossing = pass_ == Pass::kSumCrossing || pass_ == Pass::kAdvanceCrossing;
  if (chunks.sparse == nullptr && tensor.range.size() == 0 && !onCrossing) return;
  if (pass_ == Pass::kSumGradients || pass_ == Pass::kSumNorms) {
    const NormSet norms = step_.normsIn(pass_, tensor);
    if (chunks.sparse != nullptr) return norms != 0 ? sumRowGradients(chunks) : void();
    for (size_t chunk = chunks.range.begin; chunk < chunks.range.end; ++chunk)
      sumNorms(tensor, chunk, norms);
  } else if (chunks.sparse != nullptr) {
    if (pass_ == Pass::kUpdate && step_.updates(tensor)) updateRows(chunks);
  } else if (pass_ == Pass::kSumTerms) {
    const Range summed = overlapOf(step_.chunksWithTerms(tensor), chunks.range);
    for (size_t chunk = summed.begin; chunk < summed.end; ++chunk) sumTerms(tensor, chunk);
  } else if (pass_ >= Pass::kOpening) {
    map(tensor, tensor.elementsOf(chunks.range));
  } else if (step_.updates(tensor)) {
    runOnLines(chunks);
  }
}

template <class T>
void ChunkWorker<T>::map(const TensorEntry& tensor, Range elements) {
  const bool isLast = pass_ == Pass::kUpdate;
  const bool zeroes = isLast && step_.request.zeroGrad && tensor.hasGrad;
  const bool averages = isLast && tensor.average != nullptr && step_.updates();
  // Zeroing and averaging follow closely enough to find their operands still in L1.
  const size_t longest = zeroes || averages ? Tiles<T>::kMostElements : elements.size();
  tensor.blocks.forEachRun(elements, longest, [&](Range part) {
    if (step_.updates(tensor)) runRule(tensor, part);
    if (averages) average(tensor, part);
    if (!zeroes) return;
    const Operand& grad = tensor.grad();
    forEachRow(grad.view, part.shifted(-grad.first), [&](void* to, size_t count, size_t /*done*/) {
      std::memset(to, 0, count * sizeOf(grad.view.type));
    });
  });
}

template <class T>
void ChunkWorker<T>::runRule(const TensorEntry& tensor, Range elements) {
  rule_.bind(tensor);
  const bool isComplete = tensor.algorithm->lineOperands == 0 && !rule_.needsPrescaling();
  const size_t longest = isComplete ? elements.size() : Tiles<T>::kMostElements;
  const TensorEntry* const next = &tensor != &step_.hostTensors.back() ? &tensor + 1 : nullptr;
  const auto byTiles = [&](Range part) {
    tiles_.forEach(tensor, part, {rule_.read(), rule_.written(), longest, next},
                   [&](Range tile, Run<T>& run) {
                     if (!isComplete) complete(tensor, tile, run);
                     rule_.update(run);
                   });
  };
  const CodedLoop* const coded = isComplete ? codedLoopFor(tensor) : nullptr;
  if (coded == nullptr || elements.size() < CodedRun::kGrain) return byTiles(elements);
  const size_t even = elements.begin + elements.begin % 2;
  CodedRun run{
      {even, elements.end - (elements.end - even) % CodedRun::kGrain}, step_.noiseOf(tensor), {}};
  for (size_t i = 0; i < tensor.algorithm->operands; ++i)
    run.cursors[i] = tensor.operands[i].at({even, 0, even / BlockGrid::kSize});
  const size_t end = even + rule_.update(*coded, run);
  if (elements.begin < even) byTiles({elements.begin, even});
  if (end < elements.end) byTiles({end, elements.end});
}

template <class T>
void ChunkWorker<T>::complete(const TensorEntry& tensor, Range tile, Run<T>& run) {
  if (tensor.algorithm->lineOperands > 0) spreadLines(tensor, tile, run);
  const bool hasGrad = pass_ == Pass::kSumNorms || (rule_.read() & 1U << kGrad) != 0;
  if (!hasGrad || !rule_.needsPrescaling()) return;
  const T* const grad = run.operands[kGrad];
  T* const scaled = tiles_.lend(run, kGrad);
  for (size_t i = 0; i < run.count; ++i) scaled[i] = grad[i] * rule_.scale().coarse;
}

template <class T>
void ChunkWorker<T>::average(const TensorEntry& tensor, Range elements) {
  const MovingAverage<T> move(step_.clock->averageDecay, step_.updates(tensor));
  tiles_.forEach(tensor, elements, {1U << kValue, 0}, [&](Range tile, Run<T>& run) {
    streamRun(move, run.count, kStreamingLead,
              static_cast<T*>(tensor.average) + (tile.begin - tensor.range.begin),
              static_cast<const T*>(run.operands[kValue]));
  });
}

template <class T>
void ChunkWorker<T>::sumNorms(const TensorEntry& tensor, size_t chunk, NormSet norms) {
  const Range elements = tensor.elementsOf(chunk);
  const auto sum = [&](unsigned read, const auto& body) {
    tiles_.forEach(tensor, elements, {.read = read, .written = 0, .forSums = true}, body);
  };
  SumSquares gradients{};
  SumSquares values{};
  SumSquares directions{};
  const Operand& grad = tensor.grad();
  if ((norms & kGradientNorm) != 0 && arithmeticType(grad.view.type) == kTypeOf<T>) {
    gradients = sumSquares(grad.view, elements.shifted(-grad.first));
  } else if ((norms & kGradientNorm) != 0) {
    // As the rule will see it: a double that is too large for float makes the norm infinite.
    sum(1U << kGrad, [&](Range /*tile*/, Run<T>& run) {
      gradients.add(squaresOf(run.operands[kGrad], run.count));
    });
  }
  const bool withDirection = (norms & kDirectionNorm) != 0;
  if (withDirection || (norms & kValueNorm) != 0) {
    // The direction comes out of the rule, so it is computed as the update computes it.
    const FloatMode mode(withDirection ? Subnormals::kFlush : Subnormals::kKeep);
    if (withDirection) rule_.bind(tensor);
    sum(withDirection ? ~0U : 1U << kValue, [&](Range tile, Run<T>& run) {
      values.add(squaresOf(run.operands[kValue], run.count));
      if (!withDirection) return;
      alignas(64) T direction[Tiles<T>::kMostElements];
      run.out = direction;
      complete(tensor, tile, run);
      rule_.direction(run);
      directions.add(squaresOf(direction, run.count));
    });
  }
  forEachNorm(norms, [&](NormSet norm) {
    step_.ofChunks(norm)[chunk] = norm == kGradientNorm ? gradients
                                  : norm == kValueNorm  ? values
                                                        : directions;
  });
}

template <class T>
void ChunkWorker<T>::sumTerms(const TensorEntry& tensor, size_t chunk) {
  rule_.bind(tensor);
  Sums sums{};
  tiles_.forEach(tensor, tensor.elementsOf(chunk), {rule_.read(), rule_.written()},
                 [&](Range tile, Run<T>& run) {
                   run.sums = &sums;
                   complete(tensor, tile, run);
                   rule_.update(run);
                 });
  step_.chunkTerms[chunk] = sums;
}

template void ChunkWorker<float>::run(const Chunks&);
template void ChunkWorker<float>::complete(const TensorEntry&, Range, Run<float>&);
template void ChunkWorker<double>::run(const Chunks&);
template void ChunkWorker<double>::complete(const TensorEntry&, Range, Run<double>&);

}  // namespace gradstep::detail::cpu
