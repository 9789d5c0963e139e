#pragma once

#include "gradstep/optimizers/storage/Operand.h"

namespace gradstep::detail {

/// Copies numbers between any two storages on any devices, outside a step. They go to the elements
/// from `first` on, which must be whole blocks if `to` has blocks.
///
/// Like storages are copied bit for bit. Others are converted on the host, to the nearest number.
/// It allocates nothing, unless the operands are on two GPUs.
void copyNumbers(const Operand& to, size_t first, const Operand& from, Range elements);

/// `elements` are all that it has.
void fillNumbers(const Operand& to, Range elements, double x);

/// An operand for those elements in the same storage, in the given memory.
Operand onHostLike(const Operand& like, Range elements, void* data, int16_t* sides);

}  // namespace gradstep::detail
