#pragma once

#include "gradstep/optimizers/step/Backend.h"

// StepBackend's functions of the same names.
namespace gradstep::detail::cuda {

void uploadAsync(Device device, void* to, const void* from, size_t bytes);
void uploadGradients(Device device, TensorEntry* to, std::span<const TensorEntry> from);
void isolate(Device device, TensorEntry* to, const TensorEntry* from, const Isolation& isolation);

}  // namespace gradstep::detail::cuda
