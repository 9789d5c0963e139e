#include "gradstep/matrix/cpu/Elementwise.h"

#include <algorithm>

namespace gradstep::detail::cpu {

void forEachRun(std::span<const View> views, bool positional, Subnormals subnormals,
                FunctionRef<void(Position, size_t)> run) {
  // Threads part only at multiples of this within a row. The same elements then fall to a loop's
  // scalar tail whatever the thread count, and its bits may differ from the vector body's.
  constexpr size_t kGrain = 1024;
  if (views.front().size() == 0) return;
  const Extent extent = extentOf(views, positional);
  const size_t longest = anyBroadcast(views) ? kMostStaged / kGrain : SIZE_MAX;  // in grains
  size_t bytes = 0;
  for (const View& view : views) bytes += view.bytes();
  const size_t grainsPerRow = ceilDiv(extent.width, kGrain);

  parallel(threadsFor(bytes), subnormals, [&](Worker worker) {
    const Range share = worker.share(extent.height * grainsPerRow);
    size_t row = share.begin / grainsPerRow;
    size_t grain = share.begin % grainsPerRow;
    for (size_t left = share.size(); left > 0;) {
      const size_t grains = std::min({left, grainsPerRow - grain, longest});
      const size_t col = grain * kGrain;
      run({row, col}, std::min(grains * kGrain, extent.width - col));
      left -= grains;
      grain += grains;
      if (grain == grainsPerRow) {
        grain = 0;
        ++row;
      }
    }
  });
}

}  // namespace gradstep::detail::cpu
