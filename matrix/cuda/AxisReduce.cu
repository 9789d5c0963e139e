#include "gradstep/matrix/cuda/AxisReduce.cuh"

#include <algorithm>
#include <bit>

#include "gradstep/matrix/cuda/Fold.cuh"
#include "gradstep/matrix/cuda/PackAccess.cuh"

namespace gradstep::detail::cuda {
namespace {

constexpr size_t kPacksPerThread = 16;
constexpr size_t kBlocksToFillGpu = 2048;
constexpr size_t kWidestPanel = 16;  // in packs
static_assert(kBlocksToFillGpu * kWidestPanel * Pack<float>::kSize * sizeof(double) <=
              kReduceScratchBytes);

/// The job of one of the library's reducers, on elements that are T or are widened to it.
template <class Reducer, class T>
struct BuiltinJob {
  static constexpr size_t kLanes = Pack<T>::kSize;
  static constexpr unsigned kBlocksPerProcessor = Reducer::kScaled ? 2 : 3;
  Reducer reducer;
  View x;
  View scale;
  View out;

  __device__ T scaleOf(size_t slice) const { return Reducer::kScaled ? scale.load<T>(slice) : T{}; }

  template <class Add>
  __device__ void forEachTerm(const StrandShare& share, const Add& add) const {
    Pack<T> scales{};
#pragma unroll
    for (size_t k = 0; k < kLanes; ++k) {
      scales.lane[k] = k < share.slices.size() ? scaleOf(share.slices.begin + k) : scales.lane[0];
    }
    forEachPack<T>(x, share.first, share.hop, share.end, [&](size_t i, const Pack<T>& pack) {
      const auto lanes = static_cast<unsigned>(atMost(share.end - i, kLanes));
#pragma unroll
      for (unsigned k = 0; k < kLanes; ++k) {
        if (k < lanes) add(k, termOf(reducer, scales.lane[k], pack.lane[k]));
      }
    });
  }

  __device__ void finish(size_t slice, typename Reducer::Total total) const {
    out.store(slice, reducer.finish(total, scaleOf(slice)));
  }
};

template <class T>
struct Launcher {
  const Axis& axis;
  const View& x;
  const View& scale;
  const View& out;

  template <class Reducer>
  void operator()(const Reducer& reducer) const {
    launchFold(x.device, BuiltinJob<Reducer, T>{reducer, x, scale, out}, axis);
  }
};

}  // namespace

FoldGrid foldGridOf(const Axis& axis, size_t lanes) {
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
  return {axis, packs, static_cast<unsigned>(along), static_cast<unsigned>(across),
          std::max<size_t>(splits, 1)};
}

void reduce(const Reduction& reduction, const Axis& axis, const View& x, const View& scale,
            const View& out) {
  if (x.type == ElementType::kDouble)
    return visitReducer<double>(reduction, Launcher<double>{axis, x, scale, out});
  visitReducer<float>(reduction, Launcher<float>{axis, x, scale, out});
}

}  // namespace gradstep::detail::cuda
