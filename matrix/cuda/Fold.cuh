#pragma once

#include <span>

#include "gradstep/matrix/cuda/BlockSum.cuh"
#include "gradstep/matrix/cuda/KernelOperand.cuh"
#include "gradstep/matrix/detail/Axis.h"

// The kernels behind every fold, the library's and a user's. They take a *job*, which has:
//
//   reducer                              as Axis.h describes it
//   kLanes                               how many consecutive elements make a pack
//   kBlocksPerProcessor                  how many blocks must fit, which bounds the registers
//   forEachTerm(share, add, operands...) calls add(lane, term) for the elements of a StrandShare
//   finish(slice, total)                 writes a result
namespace gradstep::detail::cuda {

/// A fold keeps its partial totals in this many bytes at the start of the scratch memory.
inline constexpr size_t kReduceScratchBytes = size_t{1} << 20;

/// Threads read packs. Along the last axis a pack's lanes are terms of one slice, and along any
/// other of neighbouring slices; `packs` is the tensor counted so, and its slices are called
/// strands.
///
/// A block reduces `across` strands with `along` threads each. If that gives too few blocks, the
/// axis is cut into `splits` parts, whose results a second kernel combines.
struct FoldGrid {
  Axis axis;
  Axis packs;
  unsigned along;
  unsigned across;
  size_t splits;
};

FoldGrid foldGridOf(const Axis& axis, size_t lanes);

/// One thread's part of a strand: the packs at elements `first`, `first + hop` and so on.
struct StrandShare {
  Range slices;  ///< those that the lanes belong to
  size_t first;
  size_t hop;
  size_t end;
};

template <size_t kLanes>
__device__ Range slicesOf(const FoldGrid& grid, size_t strand) {
  if (grid.axis.inner == 1) return {strand, strand + 1};
  const size_t first = strand % grid.packs.inner * kLanes;
  return Range{first, atMost(first + kLanes, grid.axis.inner)}.shifted(strand / grid.packs.inner *
                                                                       grid.axis.inner);
}

/// Every grid.along-th pack of a strand, from `position` on, within this block's split.
template <size_t kLanes>
__device__ StrandShare shareOf(const FoldGrid& grid, Range slices, size_t position) {
  const Axis& axis = grid.axis;
  const size_t first =
      slices.begin / axis.inner * axis.length * axis.inner + slices.begin % axis.inner;
  // Splits start at multiples of grid.along, which keeps a warp's loads within whole cache lines.
  const Range rounds = evenPart(ceilDiv(grid.packs.length, grid.along), grid.splits, blockIdx.y);
  const size_t pitch = axis.inner == 1 ? kLanes : axis.inner;
  const size_t hop = grid.along * pitch;
  return {slices, first + rounds.begin * hop + position * pitch, hop,
          first + atMost(rounds.end * hop, axis.length * axis.inner)};
}

template <class Job>
using TotalOf = typename decltype(Job::reducer)::Total;

template <class Job, class... Operand>
__global__ void __launch_bounds__(kBlockSize, Job::kBlocksPerProcessor)
    foldKernel(const Job job, const FoldGrid grid, TotalOf<Job>* parts, Operand... operands) {
  constexpr size_t kLanes = Job::kLanes;
  __shared__ TotalOf<Job> totals[kLanes][kBlockSize];
  // Neighbouring threads take neighbouring packs: along the axis, if nothing lies between them.
  const unsigned thread = threadIdx.x;
  const bool alongFirst = grid.packs.inner == 1;
  const unsigned position = alongFirst ? thread % grid.along : thread / grid.across;
  const size_t strand =
      size_t{blockIdx.x} * grid.across + (alongFirst ? thread / grid.along : thread % grid.across);
  const Range slices = strand < grid.packs.slices() ? slicesOf<kLanes>(grid, strand) : Range{};

  TotalOf<Job> own[kLanes];
#pragma unroll
  for (auto& total : own) total = job.reducer.identity();
  if (slices.size() > 0) {
    // Along other axes, a lane beyond the last slice gathers numbers that nobody reads.
    const auto add = [&](size_t k, TotalOf<Job> term) {
      own[k] = job.reducer.combine(own[k], term);
    };
    job.forEachTerm(shareOf<kLanes>(grid, slices, position), add, operands...);
  }
#pragma unroll
  for (size_t k = 1; k < kLanes; ++k) {
    if (grid.axis.inner == 1) own[0] = job.reducer.combine(own[0], own[k]);
  }
#pragma unroll
  for (size_t k = 0; k < kLanes; ++k) totals[k][thread] = own[k];

  for (unsigned half = grid.along / 2; half > 0; half /= 2) {
    __syncthreads();
    const unsigned partner = thread + half * (alongFirst ? 1 : grid.across);
#pragma unroll 1
    for (size_t k = 0; position < half && k < slices.size(); ++k) {
      totals[k][thread] = job.reducer.combine(totals[k][thread], totals[k][partner]);
    }
  }
#pragma unroll 1
  for (size_t k = 0; position == 0 && k < slices.size(); ++k) {
    const size_t slice = slices.begin + k;
    if (grid.splits == 1) job.finish(slice, totals[k][thread]);
    if (grid.splits > 1) parts[slice * grid.splits + blockIdx.y] = totals[k][thread];
  }
}

/// One warp per slice.
template <class Job>
__global__ void __launch_bounds__(kBlockSize)
    mergeKernel(const Job job, const FoldGrid grid, const TotalOf<Job>* parts) {
  const size_t slice = threadInGrid() / kWarpSize;
  const unsigned lane = threadIdx.x % kWarpSize;
  if (slice >= grid.axis.slices()) return;
  TotalOf<Job> total = job.reducer.identity();
  for (size_t i = lane; i < grid.splits; i += kWarpSize) {
    total = job.reducer.combine(total, parts[slice * grid.splits + i]);
  }
  total = combineInWarp(job.reducer, total);
  if (lane == 0) job.finish(slice, total);
}

template <class Job, class... Operand>
void launchFold(Device device, const Job& job, const Axis& axis, const Operand&... operands) {
  if (axis.slices() == 0) return;
  const FoldGrid grid = foldGridOf(axis, Job::kLanes);
  auto* const parts = static_cast<TotalOf<Job>*>(gpuMemory().scratch(device));
  launch(device, {ceilDiv(grid.packs.slices(), grid.across), grid.splits},
         foldKernel<Job, Operand...>, job, grid, parts, operands...);
  if (grid.splits > 1)
    launch(device, gridFor(axis.slices() * kWarpSize), mergeKernel<Job>, job, grid, parts);
}

/// The job of a user's fold, whose operands are Rows of any type and alignment.
template <class Reducer, class Out>
struct OperandsJob {
  static constexpr size_t kLanes = 4;
  static constexpr unsigned kBlocksPerProcessor = 2;
  Reducer reducer;
  Extent extent;
  View out;

  template <class Add, class... Operand>
  __device__ void forEachTerm(const StrandShare& share, const Add& add, Operand... rows) const {
    using Total = typename Reducer::Total;
    // The user's functors are named here, in device code, so that nvcc refuses any that lacks
    // GRADSTEP_HD. Reached only through the reducer, it would be left out without a word.
    if constexpr (requires { reducer.combiner.combine; })
      reducer.combiner.combine(Total{}, Total{});
    const auto term = [&](auto... x) { return Total(reducer.makeTerm(decltype(x)(x)...)); };

    const size_t end = atMost(share.end, extent.height * extent.width);
    for (size_t i = share.first; i < end; i += share.hop) {
      const size_t lanes = atMost(end - i, kLanes);
      const size_t row = extent.height > 1 ? i / extent.width : 0;
      Position at{row, i - row * extent.width};
      Total terms[kLanes];
#pragma unroll
      for (size_t k = 0; k < kLanes; ++k) {
        terms[k] = term(*rows.at(at)...);
        // A lane past the end loads the last element again, which spares a branch among the loads.
        at.col += k + 1 < lanes ? 1 : 0;
        at = at.col < extent.width ? at : Position{at.row + 1, 0};
      }
#pragma unroll
      for (size_t k = 0; k < kLanes; ++k) {
        if (k < lanes) add(k, terms[k]);
      }
    }
  }

  __device__ void finish(size_t slice, typename Reducer::Total total) const {
    *static_cast<Out*>(out.addressOf(slice)) = resultAs<Out>(total);
  }
};

template <class Job, class... Elements, size_t... kIndex>
void launchOnRows(const Job& job, const Axis& axis, std::span<const View> views,
                  Operands<Elements...> /*operands*/, std::index_sequence<kIndex...> /*all*/) {
  launchFold(views.front().device, job, axis, Rows<Elements>::of(views[kIndex], views.front())...);
}

template <class Out, class... Elements, class Reducer>
void foldOperands(const Reducer& reducer, const Axis& axis, std::span<const View> views,
                  const View& out) {
  launchOnRows(OperandsJob<Reducer, Out>{reducer, extentOf(views, anyBroadcast(views)), out}, axis,
               views, Operands<const Elements...>{}, std::index_sequence_for<Elements...>{});
}

}  // namespace gradstep::detail::cuda
