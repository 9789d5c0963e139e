#pragma once

#include "gradstep/optimizers/step/Backend.h"

// StepBackend's functions of the same names.
namespace gradstep::detail::cuda {

void listRows(const View& indices, size_t height, size_t first, RowPairs& list);
size_t sortScratchBytes(Device device, size_t count, size_t height);
void sortRows(size_t count, size_t height, const RowPairs& list, RowPairs& sorted,
              std::byte* scratch);

}  // namespace gradstep::detail::cuda
