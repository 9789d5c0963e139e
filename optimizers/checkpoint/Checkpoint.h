#pragma once

#include "gradstep/optimizers/Weights.h"

// Optimizer's calls on files.
namespace gradstep::detail {

struct Model;

void saveCheckpoint(Model& model, const std::filesystem::path& path);
LoadReport loadCheckpoint(Model& model, const std::filesystem::path& path,
                          const LoadOptions& options);
void saveWeightsOf(Model& model, const std::filesystem::path& path,
                   const SaveWeightsOptions& options);
LoadReport loadWeightsOf(Model& model, const std::filesystem::path& path,
                         const LoadWeightsOptions& options);

}  // namespace gradstep::detail
