#include "gradstep/matrix/cuda/AxisReduce.cuh"

#include <algorithm>
#include <bit>

#include "gradstep/matrix/cuda/BlockSum.cuh"
#include "gradstep/matrix/cuda/PackAccess.cuh"

namespace gradstep::detail::cuda {
namespace {

constexpr size_t kPacksPerThread = 16;
constexpr size_t kBlocksToFillGpu = 2048;
constexpr size_t kWidestPanel = 16;  // in packs
static_assert(kBlocksToFillGpu * kWidestPanel * Pack<float>::kSize * sizeof(double) <=
              kReduceScratchBytes);

/// Threads read packs. Along the last axis a pack's lanes are terms of one slice, and along any
/// other of neighbouring slices; `packs` is the tensor counted so, and its slices are called
/// strands.
///
/// A block reduces `across` strands with `along` threads each. If that gives too few blocks, the
/// axis is cut into `splits` parts, whose results a second kernel combines.
struct Job {
  Axis axis;
  Axis packs;
  View x;
  View scale;
  View out;
  unsigned along;
  unsigned across;
  size_t splits;
};

Job jobOf(const Axis& axis, const View& x, const View& scale, const View& out) {
  const size_t lanes = kPackBytes / sizeOf(arithmeticType(x.type));
  const Axis packs = axis.inner == 1 ? Axis{axis.outer, ceilDiv(axis.length, lanes), 1}
                                     : Axis{axis.outer, axis.length, ceilDiv(axis.inner, lanes)};
  const size_t fewestAcross = std::min(kWidestPanel, std::bit_floor(packs.inner));
  // A thread should have many terms for its share of the barriers, but a warp whole cache lines.
  const size_t fewestAlong =
      packs.inner == 1 ? std::clamp<size_t>(packs.length / kPacksInFlight, 1, kWarpSize) : 1;
  const size_t along = std::bit_floor(
      std::clamp(packs.length / kPacksPerThread, fewestAlong, kBlockSize / fewestAcross));
  const size_t across = kBlockSize / along;
  const size_t splits = std::min(kBlocksToFillGpu / ceilDiv(packs.slices(), across),
                                 packs.length / (kPacksPerThread * along));
  return {axis,
          packs,
          x,
          scale,
          out,
          static_cast<unsigned>(along),
          static_cast<unsigned>(across),
          std::max<size_t>(splits, 1)};
}

/// The slices that a strand's lanes belong to.
template <class T>
__device__ Range slicesOf(const Job& job, size_t strand) {
  if (job.axis.inner == 1) return {strand, strand + 1};
  const size_t first = strand % job.packs.inner * Pack<T>::kSize;
  return Range{first, atMost(first + Pack<T>::kSize, job.axis.inner)}.shifted(
      strand / job.packs.inner * job.axis.inner);
}

template <class Reducer, class T>
__device__ T scaleOf(const Job& job, size_t slice) {
  return Reducer::kScaled ? job.scale.load<T>(slice) : T{};
}

template <class Reducer, class T>
struct LaneTotals {
  typename Reducer::Total lane[Pack<T>::kSize];
};

/// Combines every job.along-th pack of a strand, from `position` on, within this block's split.
template <class T, class Reducer>
__device__ void foldShare(const Reducer& reducer, const Job& job, Range slices, size_t position,
                          LaneTotals<Reducer, T>& totals) {
  constexpr size_t kLanes = Pack<T>::kSize;
  const Axis& axis = job.axis;
  const bool lastAxis = axis.inner == 1;
  Pack<T> scales{};
#pragma unroll
  for (size_t k = 0; k < kLanes; ++k) {
    scales.lane[k] =
        k < slices.size() ? scaleOf<Reducer, T>(job, slices.begin + k) : scales.lane[0];
  }
  const size_t first =
      slices.begin / axis.inner * axis.length * axis.inner + slices.begin % axis.inner;
  // Splits start at multiples of job.along, which keeps a warp's loads within whole cache lines.
  const Range rounds = evenPart(ceilDiv(job.packs.length, job.along), job.splits, blockIdx.y);
  const size_t pitch = lastAxis ? kLanes : axis.inner;
  const size_t hop = job.along * pitch;
  const size_t end = first + atMost(rounds.end * hop, axis.length * axis.inner);

  // Along other axes, a lane beyond the last slice gathers numbers that nobody reads.
  forEachPack<T>(job.x, first + rounds.begin * hop + position * pitch, hop, end,
                 [&](size_t i, const Pack<T>& x) {
                   const auto lanes = static_cast<unsigned>(atMost(end - i, kLanes));
#pragma unroll
                   for (unsigned k = 0; k < kLanes; ++k) {
                     auto& total = totals.lane[k];
                     if (k < lanes)
                       total = Reducer::combine(total, reducer.term(x.lane[k], scales.lane[k]));
                   }
                 });
#pragma unroll
  for (size_t k = 1; k < kLanes; ++k) {
    if (lastAxis) totals.lane[0] = Reducer::combine(totals.lane[0], totals.lane[k]);
  }
}

template <class Reducer, class T>
__device__ void finish(const Reducer& reducer, const Job& job, size_t slice,
                       typename Reducer::Total total) {
  job.out.store(slice, reducer.finish(total, scaleOf<Reducer, T>(job, slice)));
}

template <class Reducer, class T>
__global__ void __launch_bounds__(kBlockSize, Reducer::kScaled ? 2 : 3)
    foldKernel(const Reducer reducer, const Job job, typename Reducer::Total* parts) {
  constexpr size_t kLanes = Pack<T>::kSize;
  __shared__ typename Reducer::Total totals[kLanes][kBlockSize];
  // Neighbouring threads take neighbouring packs: along the axis, if nothing lies between them.
  const unsigned thread = threadIdx.x;
  const bool alongFirst = job.packs.inner == 1;
  const unsigned position = alongFirst ? thread % job.along : thread / job.across;
  const size_t strand =
      size_t{blockIdx.x} * job.across + (alongFirst ? thread / job.along : thread % job.across);
  const Range slices = strand < job.packs.slices() ? slicesOf<T>(job, strand) : Range{};

  LaneTotals<Reducer, T> own;
#pragma unroll
  for (auto& total : own.lane) total = Reducer::identity();
  if (slices.size() > 0) foldShare<T>(reducer, job, slices, position, own);
#pragma unroll
  for (size_t k = 0; k < kLanes; ++k) totals[k][thread] = own.lane[k];

  for (unsigned half = job.along / 2; half > 0; half /= 2) {
    __syncthreads();
    const unsigned partner = thread + half * (alongFirst ? 1 : job.across);
#pragma unroll 1
    for (size_t k = 0; position < half && k < slices.size(); ++k) {
      totals[k][thread] = Reducer::combine(totals[k][thread], totals[k][partner]);
    }
  }
#pragma unroll 1
  for (size_t k = 0; position == 0 && k < slices.size(); ++k) {
    const size_t slice = slices.begin + k;
    if (job.splits == 1) finish<Reducer, T>(reducer, job, slice, totals[k][thread]);
    if (job.splits > 1) parts[slice * job.splits + blockIdx.y] = totals[k][thread];
  }
}

/// One warp per slice.
template <class Reducer, class T>
__global__ void __launch_bounds__(kBlockSize)
    mergeKernel(const Reducer reducer, const Job job, const typename Reducer::Total* parts) {
  const size_t slice = threadInGrid() / kWarpSize;
  const unsigned lane = threadIdx.x % kWarpSize;
  if (slice >= job.axis.slices()) return;
  typename Reducer::Total total = Reducer::identity();
  for (size_t i = lane; i < job.splits; i += kWarpSize) {
    total = Reducer::combine(total, parts[slice * job.splits + i]);
  }
  total = combineInWarp<Reducer>(total);
  if (lane == 0) finish<Reducer, T>(reducer, job, slice, total);
}

template <class T>
struct Launcher {
  Job job;

  template <class Reducer>
  void operator()(const Reducer& reducer) const {
    const Device device = job.x.device;
    const size_t slices = job.axis.slices();
    auto* const parts = static_cast<typename Reducer::Total*>(gpuMemory().scratch(device));
    launch(device, {ceilDiv(job.packs.slices(), job.across), job.splits}, foldKernel<Reducer, T>,
           reducer, job, parts);
    if (job.splits == 1) return;
    launch(device, gridFor(slices * kWarpSize), mergeKernel<Reducer, T>, reducer, job, parts);
  }
};

}  // namespace

void reduce(const Reduction& reduction, const Axis& axis, const View& x, const View& scale,
            const View& out) {
  const Job job = jobOf(axis, x, scale, out);
  if (x.type == ElementType::kDouble) return visitReducer<double>(reduction, Launcher<double>{job});
  visitReducer<float>(reduction, Launcher<float>{job});
}

}  // namespace gradstep::detail::cuda
