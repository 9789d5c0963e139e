#pragma once

#include "gradstep/optimizers/step/Lines.h"
#include "gradstep/utils/cuda/Runtime.cuh"

namespace gradstep::detail::cuda {

/// Has a thread block sum some segments of lines. They are numbered as they lie in memory: by the
/// axis's outer index, then along the line, then by its inner index. One thread gets each sum, in
/// deliver(line, segment, sum). All threads must call it.
template <class T, class Term, class Deliver>
__device__ void sumSegments(const Lines<T>& lines, Range jobs, const Term& term,
                            const Deliver& deliver) {
  __shared__ T parts[kBlockSize];
  const Axis& axis = lines.axis;
  // Neighbouring threads read neighbouring elements: of one row, or else of 32 or more columns.
  const bool alongRows = axis.inner == 1;
  const size_t wanted = atMost(atMost(axis.length, lines.segmentLength) / 16,
                               size_t{alongRows ? kBlockSize : kBlockSize / kWarpSize});
  unsigned team = 1;
  while (team <= wanted / 2) team *= 2;
  const unsigned teams = kBlockSize / team;
  const unsigned own = alongRows ? threadIdx.x / team : threadIdx.x % teams;
  const unsigned member = alongRows ? threadIdx.x % team : threadIdx.x / teams;

  for (size_t first = jobs.begin; first < jobs.end; first += teams) {
    const size_t job = first + own;
    const size_t inner = job % axis.inner;
    const size_t segment = job / axis.inner % lines.segments();
    const size_t outer = job / axis.inner / lines.segments();
    const Range places = job < jobs.end ? lines.segment(segment) : Range{};
    T sum = 0;
#pragma unroll 8
    for (size_t place = places.begin + member; place < places.end; place += team)
      sum += term((outer * axis.length + place) * axis.inner + inner);
    parts[own * team + member] = sum;
    __syncthreads();
    if (member == 0 && job < jobs.end) {
      double total = 0;
      for (unsigned i = 0; i < team; ++i) total += parts[own * team + i];
      deliver(outer * axis.inner + inner, segment, T(total));
    }
    __syncthreads();
  }
}

/// Pass::kSumLines on one chunk's share of the rows or the columns.
template <class T, class Rule>
__device__ void sumLines(const TensorEntry& tensor, size_t chunk, const Lines<T>& lines,
                         const Rule& rule, WideScale<T> scale) {
  const View grad = tensor.grad().view;
  const MeanSquare<T> square{scale, lines.weight()};
  const auto sumBy = [&](const auto& read) {
    sumSegments(
        lines, tensor.shareOf(lines.count() * lines.segments(), {chunk, chunk + 1}),
        [&](size_t i) { return square.term(read(i)); },
        [&](size_t line, size_t segment, T sum) {
          if (lines.areShort()) return rule.advance(lines.states[line], sum);
          lines.sums[segment * lines.count() + line] = sum;
        });
  };
  // Without a branch for the type or the gaps, a thread's loads overlap.
  if (!grad.contiguous()) return sumBy([&](size_t i) { return grad.load<T>(i); });
  visitFloating(grad.type, [&](auto stored) {
    sumBy(
        [data = static_cast<const decltype(stored)*>(grad.data)](size_t i) { return T(data[i]); });
  });
}

}  // namespace gradstep::detail::cuda
