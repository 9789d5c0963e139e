#include "Peer.h"

namespace gradstep::bench {

std::string startPeer(int /*threads*/) { return "built without libtorch"; }
void addPeerNorm(Contest& /*contest*/, const BaseMatrix& /*x*/, const BaseMatrix& /*out*/,
                 const PNormOptions& /*options*/) {}
void addPeerStep(Contest& /*contest*/, const Workload& /*work*/, const StepOptions& /*options*/) {}
void addPeerMixedPrecision(Contest& /*contest*/, const Workload& /*work*/, double /*maxGradNorm*/,
                           double /*tolerance*/) {}
void addPeerFrontEnd(Contest& /*contest*/, const Workload& /*work*/) {}
void addPeerOnMatrices(Contest& /*contest*/, const Workload& /*work*/, bool /*asShipped*/) {}
void addPeerMethod(Contest& /*contest*/, const std::string& /*name*/,
                   const MethodOperands& /*operands*/) {}
void addPeerSparse(Contest& /*contest*/, const SparseWorkload& /*work*/) {}

}  // namespace gradstep::bench
