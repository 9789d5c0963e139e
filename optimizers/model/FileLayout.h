#pragma once

#include "gradstep/optimizers/Options.h"

namespace gradstep::detail {

/// A file has matrices of this size, one after another, and memory has each of them transposed.
struct Transposition {
  size_t rows = 1;
  size_t columns = 1;

  bool moves() const { return rows > 1 && columns > 1; }
};

/// How a matrix stands for a tensor in a file. It borrows from the options.
class FileLayout {
 public:
  /// From TensorOptions or ParameterOptions.
  template <class Options>
  FileLayout(const AnyMatrix& matrix, const Options& options)
      : given_(&options.shape),
        height_(matrix.getHeight()),
        width_(matrix.getWidth()),
        scalar_(options.scalar),
        order_(options.order) {}

  /// Refuses options that do not fit the matrix. The rest needs options that do.
  void check(std::string_view function, std::string_view name) const;

  Shape inFile() const;
  Shape inMemory() const;
  Transposition transposition() const;
  /// Whether a stored tensor, of any rank, can be this one.
  bool fits(Shape stored) const;

 private:
  const Shape* given_;
  size_t height_;
  size_t width_;
  bool scalar_;
  Order order_;
};

}  // namespace gradstep::detail
