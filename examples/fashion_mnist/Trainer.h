#pragma once

#include <gradstep/gradstep.h>

#include <functional>

namespace fashion {

/// This process's place among those that train together. Each takes its part of every batch.
struct Role {
  size_t rank;
  size_t ranks;
  std::function<gradstep::Optimizer(const gradstep::Algorithm&, const gradstep::OptimizerOptions&)>
      makeOptimizer;
};

/// The whole program. Returns its exit status.
int runTrainer(int argc, char** argv, const Role& role);

}  // namespace fashion
