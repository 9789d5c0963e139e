#pragma once

#include "gradstep/optimizers/step/Backend.h"

// StepBackend's functions of the same names.
namespace gradstep::detail::cuda {

void uploadAsync(Device device, void* to, const void* from, size_t bytes);
void uploadGradients(Device device, TensorEntry* to, std::span<const TensorEntry> from);

}  // namespace gradstep::detail::cuda
