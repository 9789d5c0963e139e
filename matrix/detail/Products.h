#pragma once

#include "gradstep/matrix/BaseMatrix.h"

// Matrix products, several at a time, for both devices.
namespace gradstep::detail {

/// Matrices of one shape, `pitch` elements apart.
struct Stack {
  View first;
  size_t pitch = 0;

  template <class T>
  GRADSTEP_HD T* matrix(size_t index) const {
    return static_cast<T*>(first.data) + index * pitch;
  }

  /// The matrices from that index on.
  Stack from(size_t index) const {
    Stack rest = *this;
    rest.first.data = static_cast<std::byte*>(first.data) + index * pitch * sizeOf(first.type);
    return rest;
  }
};

struct Products {
  Stack c;
  Stack a;
  Stack b;
  MulOptions options;
  size_t count = 1;
  bool tensorCores = false;

  size_t depth() const { return options.transposeA ? a.first.height : a.first.width; }

  /// The products that make only the given rows and columns of c.
  Products block(Range rows, Range columns) const {
    const auto keep = [](View& view, bool ofRows, Range kept) {
      view.data = static_cast<std::byte*>(view.data) +
                  kept.begin * (ofRows ? view.stride : 1) * sizeOf(view.type);
      (ofRows ? view.height : view.width) = kept.size();
    };
    Products part = *this;
    keep(part.c.first, true, rows);
    keep(part.c.first, false, columns);
    keep(part.a.first, !options.transposeA, rows);
    keep(part.b.first, options.transposeB, columns);
    return part;
  }

  /// The products that make the given rows of c, up to the column where they leave the diagonal.
  Products lowerStrip(Range rows) const { return block(rows, {0, rows.end}); }
};

/// Makes square, contiguous matrices symmetric from their lower triangles. In the same pass it
/// adds ofAddend times `addend`, which may be c itself, and ofIdentity times the identity.
struct Mirroring {
  Stack c;
  Stack addend;
  size_t count;
  double ofAddend = 0;
  double ofIdentity = 0;

  template <class T>
  GRADSTEP_HD T sum(T own, T added, bool onDiagonal) const {
    return own + T(ofAddend) * added + (onDiagonal ? T(ofIdentity) : 0);
  }
};

}  // namespace gradstep::detail
