#pragma once

#include "gradstep/matrix/Orthogonalize.h"
#include "gradstep/matrix/detail/Checks.h"

namespace gradstep::detail {

/// Rounds a count of elements up, so that what follows them is aligned for any vector.
inline size_t paddedForProducts(size_t elements) { return ceilDiv(elements, 64) * 64; }

/// The user's own list, which may be empty.
std::span<const Coefficients> listedCoefficients(const OrthogonalizeOptions& options);

/// out = scale * orthogonalize(x), for `count` matrices that lie one under another. They must be
/// contiguous if there are several. On a GPU it waits for nothing.
void newtonSchulz(const View& out, const View& x, size_t count, const View& scratch,
                  const OrthogonalizeOptions& options, double scale);

/// One row of `count` elements, of the type and on the device of the first of `others`, for a call
/// that multiplies. It is in `*kept`, which is replaced if it will not do, unless that is null.
AnyMatrix takeWorkspace(std::string_view function, AnyMatrix* kept, size_t count,
                        std::span<const Argument> others);

}  // namespace gradstep::detail
