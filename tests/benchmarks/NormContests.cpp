// Norms against one read of their input, and against the peer.

#include "Floor.h"
#include "Peer.h"

namespace gradstep::bench {
namespace {

Contender oneRead(const BaseMatrix& x) {
  if (x.useGpu()) return deviceCopy(viewOf(x).bytes(), x.device());
  return {"one read", [x] { readWords<1>(x.getElementCnt(), {wordsOf(x)}); }};
}

Contest normContest(Device device, const PNormOptions& options, bool withPeer) {
  size_t count = 1;
  for (const size_t dim : options.dims) count *= dim;
  const BaseMatrix x = noise(1, count, device, 1, -1, 1);
  const BaseMatrix out(1, count / options.dims[static_cast<size_t>(options.axis)], device);
  Contest contest{{{"gradstep", [=] { pNorm(out, x, options); }}, oneRead(x)}};
  if (withPeer && !device.isGpu()) addPeerNorm(contest, x, out, options);
  return contest;
}

}  // namespace

void addNormContests(const Setting& setting) {
  const Device device = setting.device;
  const Shape cube{setting.large() >> 18, 256, 1024};
  for (const double p : {1.0, 2.0, HUGE_VAL, 3.0, 2.5, 2.7}) {
    for (const int axis : {0, 1, 2}) {
      addContest(
          setting, detail::concat({"norm/p=", p, "/axis", axis, "/", sizeName(setting.large())}),
          [=] { return normContest(device, {.porder = p, .axis = axis, .dims = cube}, false); });
    }
  }
  addContest(setting, "norm/getNorm2/" + sizeName(setting.large()), [=] {
    const BaseMatrix x = noise(1, setting.large(), device, 1, -1, 1);
    return Contest{{{"gradstep", [x] { x.getNorm2(); }}, oneRead(x)}};
  });
  addContest(setting, "peer/3-norm/64M", [=] {
    return normContest(device, {.porder = 3, .axis = 0, .dims = {size_t{64} << 20}}, true);
  });
  addContest(setting, "peer/column-norms/8192x8192", [=] {
    return normContest(device, {.axis = 0, .dims = {8192, 8192}}, true);
  });
}

}  // namespace gradstep::bench
