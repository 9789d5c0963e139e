#pragma once

#include "gradstep/matrix/detail/View.h"

namespace gradstep::detail::cpu {

/// Copies a block of 4 x 4, turning it in registers.
template <class T>
GRADSTEP_INLINE void transposeFour(T* to, size_t toStride, const T* from, size_t fromStride) {
  using Four [[gnu::vector_size(4 * sizeof(T))]] = T;
  Four rows[4];
  for (size_t i = 0; i < 4; ++i) std::memcpy(&rows[i], from + i * fromStride, sizeof(Four));
  for (size_t i = 0; i < 4; ++i) {
    const Four column{rows[0][i], rows[1][i], rows[2][i], rows[3][i]};
    std::memcpy(to + i * toStride, &column, sizeof(Four));
  }
}

/// MatrixBackend::transpose.
void transpose(const View& to, const View& from);

}  // namespace gradstep::detail::cpu
