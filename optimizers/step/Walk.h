#pragma once

#include "gradstep/optimizers/step/Peers.h"
#include "gradstep/optimizers/step/WholeMatrix.h"

// The order of a step, for every algorithm and device.
namespace gradstep::detail {

/// Tensors that go through their passes together, before any later one starts.
struct Wave {
  Range tensors;
  /// If not null, the wave is only this stack.
  const Batch* stack = nullptr;

  /// Stacks take turns in the one workspace, so the passes that use it wait for the stack's wave.
  bool runs(Pass pass, PassList own) const {
    const bool stacked = pass >= Pass::kOpening && own.has(Pass::kTransform);
    return pass == Pass::kSumGradients || (own.has(pass) && stacked == (stack != nullptr));
  }
};

/// Walks the passes. A back end's `runner` has plan(), run(pass, wave), and waveFrom(first), which
/// says how many tensors to take together.
template <class Runner>
void walk(const Step& step, const Runner& runner) {
  const auto addUp = [&](void* doubles, size_t count) {
    if (step.peers != nullptr)
      step.peers->addUp(rowView(doubles, count, ElementType::kDouble, step.device));
  };
  const auto run = [&](Pass pass, const Wave& wave) {
    if (pass == Pass::kSumCrossing || pass == Pass::kAdvanceCrossing) {
      if (step.crossingSumCount == 0) return;
      if (pass == Pass::kAdvanceCrossing) addUp(step.crossingSums, step.crossingSumCount);
    }
    if (pass != Pass::kSumGradients && pass != Pass::kSumNorms) {
      runner.run(pass, wave);
      if (pass == Pass::kSumTerms) addUp(step.tensorTerms, step.tensorCount * kMostSums);
      return;
    }
    const NormSet norms = step.normsIn(pass, step.norms);
    if (norms == 0) return;
    runner.run(pass, wave);
    for (const NormSet norm : {kGradientNorm, kValueNorm, kDirectionNorm}) {
      if ((norms & norm) != 0)
        addUp(step.ofTensors(norm), step.tensorCount * (sizeof(SumSquares) / sizeof(double)));
    }
  };

  if (step.purpose == Purpose::kCatchUp) return run(Pass::kUpdate, {step.batches.front().tensors});
  if (!step.hasPasses()) return runner.plan();
  if (step.isPlanned()) {
    run(Pass::kSumGradients, {{0, step.tensorCount}});
    runner.plan();
    if (step.request.normOnly) return;
  }
  for (Wave wave{}; wave.tensors.end < step.tensorCount;) {
    wave.tensors = runner.waveFrom(wave.tensors.end);
    step.passes.forEach(Pass::kSumLines, [&](Pass pass) {
      if (pass != Pass::kTransform) run(pass, wave);
    });
  }
  for (const Batch& stack : step.stacks) {
    stack.passes.forEach(
        needsTransform(step, stack) ? Pass::kOpening : Pass::kUpdate, [&](Pass pass) {
          pass == Pass::kTransform ? transform(step, stack) : run(pass, {stack.tensors, &stack});
        });
  }
}

}  // namespace gradstep::detail
