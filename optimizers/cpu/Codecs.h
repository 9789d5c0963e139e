#pragma once

#include "gradstep/optimizers/storage/Operand.h"

// The CPU's loops that turn consecutive stored elements into numbers, and back. No rule is part of
// them.
namespace gradstep::detail::cpu {

/// With blocks, the cursor is at the start of one, or else the elements end within its own.
void widen(float* to, const Cursor& from, size_t count);
void widen(double* to, const Cursor& from, size_t count);

/// With blocks, the elements make whole ones. `noise` has a number for each, if the codec takes
/// any.
void narrow(const Cursor& to, const float* from, size_t count, const uint16_t* noise);
void narrow(const Cursor& to, const double* from, size_t count, const uint16_t* noise);

}  // namespace gradstep::detail::cpu
