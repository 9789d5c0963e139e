#pragma once

#include "MethodOperands.h"
#include "Workload.h"

// The peer's contenders: libtorch's in TorchPeer.cpp and TorchMethods.cpp, or none in NoPeer.cpp.
// Each works on its own copy of gradstep's data, and afterwards compares results.
namespace gradstep::bench {

/// Returns a line that describes the peer.
std::string startPeer(int threads);

void addPeerNorm(Contest& contest, const BaseMatrix& x, const BaseMatrix& out,
                 const PNormOptions& options);
/// The peer's fastest ways to take this workload's step.
void addPeerStep(Contest& contest, const Workload& work, const StepOptions& options);
/// Clipped AdamW on float copies of bfloat16 values: widen, norms, the fused step, narrow.
void addPeerMixedPrecision(Contest& contest, const Workload& work, double maxGradNorm,
                           double tolerance);
/// What a C++ user of the peer would call for AdamW.
void addPeerFrontEnd(Contest& contest, const Workload& work);
/// Muon or Adafactor. `asShipped` adds Muon's iteration in bfloat16, which is slow on most CPUs.
void addPeerOnMatrices(Contest& contest, const Workload& work, bool asShipped);
/// The counterpart of one of the matrix's methods.
void addPeerMethod(Contest& contest, const std::string& name, const MethodOperands& operands);
void addPeerSparse(Contest& contest, const SparseWorkload& work);

}  // namespace gradstep::bench
