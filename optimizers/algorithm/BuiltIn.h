#pragma once

#include "gradstep/optimizers/algorithm/Declaration.h"
#include "gradstep/optimizers/rules/Adadelta.h"
#include "gradstep/optimizers/rules/Adafactor.h"
#include "gradstep/optimizers/rules/Adagrad.h"
#include "gradstep/optimizers/rules/Adam.h"
#include "gradstep/optimizers/rules/AdamW.h"
#include "gradstep/optimizers/rules/Adamax.h"
#include "gradstep/optimizers/rules/DecayedAdagrad.h"
#include "gradstep/optimizers/rules/Lamb.h"
#include "gradstep/optimizers/rules/Lars.h"
#include "gradstep/optimizers/rules/Lion.h"
#include "gradstep/optimizers/rules/Muon.h"
#include "gradstep/optimizers/rules/Nadam.h"
#include "gradstep/optimizers/rules/NorMuon.h"
#include "gradstep/optimizers/rules/Prodigy.h"
#include "gradstep/optimizers/rules/ProximalAdagrad.h"
#include "gradstep/optimizers/rules/Radam.h"
#include "gradstep/optimizers/rules/Rmsprop.h"
#include "gradstep/optimizers/rules/RowwiseAdagrad.h"
#include "gradstep/optimizers/rules/ScheduleFreeAdamW.h"
#include "gradstep/optimizers/rules/Sgd.h"
#include "gradstep/optimizers/rules/SparseMomentum.h"
#include "gradstep/optimizers/rules/TorchAdadelta.h"
#include "gradstep/optimizers/rules/TorchAdagrad.h"
#include "gradstep/optimizers/rules/TorchAdamax.h"
#include "gradstep/optimizers/rules/TorchRmsprop.h"
#include "gradstep/optimizers/rules/Wngrad.h"
#include "gradstep/optimizers/updates/Prepared.h"

// The library's own algorithms. They differ from a user's only in being compiled ahead, the CPU
// loops by the host compiler and the kernels by nvcc.
namespace gradstep::detail {

/// The public ones, and then those that only an *Apply function runs.
using Compiled = BuiltIns::With<WngradWithUpdate, Prepared<SparseMomentumRule>, Prepared<AdamRule>,
                                Prepared<AdadeltaRule, true>, Prepared<BufferedAdagradRule, true>,
                                Prepared<RmspropRule, true>, Prepared<DecayedAdagradRule, true>,
                                Prepared<LegacySgdRule>>;

/// By its place in that list. Null in a build without CUDA.
const cuda::Stages* builtInKernels(size_t index);

template <class Settings>
Algorithm compiled(const Settings& settings) {
  static_assert(sizeof(Settings) <= Algorithm::kMostSettingsBytes);
  return {builtInDeclaration(Compiled::indexOf<Settings>()), &settings};
}

}  // namespace gradstep::detail
