#pragma once

/// @file
/// The matrix class.

#include <iosfwd>

#include "gradstep/matrix/Aggregate.h"
#include "gradstep/matrix/detail/AnyMatrix.h"
#include "gradstep/matrix/detail/Apply.h"
#include "gradstep/matrix/detail/RowMethods.h"
#include "gradstep/matrix/detail/UserFold.h"

namespace gradstep {

/// The element type of BaseMatrix, CpuMatrix and GpuMatrix.
using real = float;

/// A handle to a matrix of any element type. Every BaseMatrixT derives from it.
using detail::AnyMatrix;

/// Options for BaseMatrixT::mul(), which sets this = scaleAB * op(a) * op(b) + scaleThis * this.
struct MulOptions {
  bool transposeA = false;  ///< Whether op(a) is the transpose of a.
  bool transposeB = false;  ///< Whether op(b) is the transpose of b.
  double scaleAB = 1;       ///< The factor on the product.
  double scaleThis = 0;     ///< The factor on the old contents. 0 overwrites them.
};

/// A handle to a row-major matrix on the CPU or a GPU. Copies of the handle and views share the
/// storage and keep it alive. As with a pointer, a const handle does not make the elements
/// read-only.
///
/// Methods write `*this` and read their arguments. An argument of an element-wise method, a softmax
/// or copyFrom() may be `*this` itself, but may not overlap it in part. Other methods allow no
/// overlap with `*this`. A bad shape, device, overlap, index or scalar throws Error before anything
/// is written.
///
/// The getters for the shape and the device, such as `getHeight()`, come from gradstep::AnyMatrix.
template <class T>
class BaseMatrixT : public detail::AnyMatrix {
  static_assert(
      Floating<T> || Whole<T>,
      "elements are float, double, bfloat16, float16, int64_t, int32_t, int16_t or uint8_t");

 public:
  /// The element type.
  using value_type = T;

  /// Makes an empty 0 x 0 matrix on the CPU.
  BaseMatrixT() : AnyMatrix(detail::kTypeOf<T>) {}

  /// Allocates a matrix of zeros on `device`.
  BaseMatrixT(size_t height, size_t width, Device device)
      : AnyMatrix(detail::allocateMatrix("BaseMatrix", height, width, detail::kTypeOf<T>, device)) {
  }

  /// Borrows `data`, which must outlive every handle to it. `stride` is the distance between the
  /// starts of two rows, in elements.
  BaseMatrixT(T* data, size_t height, size_t width, size_t stride, Device device)
      : AnyMatrix(detail::borrowMatrix({data, height, width, stride, device, detail::kTypeOf<T>})) {
  }

  /// Borrows `data` read-only: any call that would write the matrix throws.
  template <std::same_as<T> U>
  BaseMatrixT(const U* data, size_t height, size_t width, size_t stride, Device device)
      : AnyMatrix(detail::borrowMatrix(
            {const_cast<T*>(data), height, width, stride, device, detail::kTypeOf<T>, true})) {}

  /// Returns the address of the first element, in the device's memory. Do not write through it if
  /// `isReadOnly()` is true.
  T* getData() const { return static_cast<T*>(viewOf(*this).data); }

  /// Returns one element. On a GPU each call waits for the stream, so use toCpu() to read many.
  T getElement(size_t row, size_t col) const;
  /// Sets one element to x.
  void setElement(size_t row, size_t col, T x);

  /// @name Views
  /// A view shares this matrix's storage.
  /// @{

  /// Returns a view of rows [startRow, endRow) and columns [startCol, endCol).
  BaseMatrixT subMatrix(size_t startRow, size_t endRow, size_t startCol, size_t endCol) const {
    return BaseMatrixT(sliceMatrix("subMatrix", *this, {startRow, endRow}, {startCol, endCol}));
  }
  /// Returns a view of rows [startRow, endRow).
  BaseMatrixT subRowMatrix(size_t startRow, size_t endRow) const {
    return BaseMatrixT(sliceMatrix("subRowMatrix", *this, {startRow, endRow}, {0, getWidth()}));
  }
  /// Returns a view of the same elements in another shape. This matrix must be contiguous.
  BaseMatrixT reshaped(size_t height, size_t width) const {
    return BaseMatrixT(reshapeMatrix(*this, height, width));
  }

  /// @}

  /// @name Copies
  /// @{

  /// Copies the elements of `other`, which has the same shape and may be on any device.
  void copyFrom(const BaseMatrixT& other) { copyAny(other); }
  /// Copies the elements of a matrix of another floating-point type, rounding to nearest.
  template <Floating U>
  void copyFrom(const BaseMatrixT<U>& other) requires Floating<T> {
    copyAny(other);
  }
  /// Returns a copy in new storage on the same device.
  BaseMatrixT clone() const { return copyAs<T>(device()); }
  /// Returns a copy converted to the floating-point type U, on the same device.
  template <Floating U>
  BaseMatrixT<U> cast() const {
    return copyAs<U>(device());
  }
  /// Returns a copy on `target`, or this handle if the matrix is already there.
  BaseMatrixT to(Device target) const { return target == device() ? *this : copyAs<T>(target); }
  /// Returns a copy on the CPU, or this handle if the matrix is already there.
  BaseMatrixT toCpu() const { return to(Device::cpu()); }
  /// Returns a copy on GPU 0, or this handle if the matrix is already on any GPU.
  BaseMatrixT toGpu() const { return useGpu() ? *this : to(Device::gpu()); }

  /// Sets this matrix to the transpose of b.
  void transpose(const BaseMatrixT& b);

  /// @}

  /// @name Gathering and scattering rows
  /// `indices` may have any shape, and is on the host or on the table's device. An index that is
  /// out of range throws. The host does that check, so on a GPU these calls wait for the stream.
  /// @{

  /// Sets row i of this matrix to row indices[i] of the table.
  template <RowIndex I>
  void selectRows(const BaseMatrixT& table, const BaseMatrixT<I>& indices) {
    detail::selectRows(*this, table, indices);
  }
  /// Adds row i of `rows` to row indices[i] of this matrix, in the order of i.
  template <RowIndex I>
  void addToRows(const BaseMatrixT& rows, const BaseMatrixT<I>& indices) requires Real<T> {
    detail::addToRows(*this, rows, indices);
  }

  /// @}

  /// @name Fills
  /// A random element depends only on the seed and the element's position.
  /// @{

  /// Sets every element to x.
  void assign(T x);
  /// Sets every element to 0.
  void zero();
  /// Fills the matrix with random numbers that are uniform in [low, high).
  void randomizeUniform(double low, double high, uint64_t seed) requires Real<T>;
  /// Fills the matrix with normally distributed random numbers.
  void randomizeNormal(double mean, double stddev, uint64_t seed) requires Real<T>;

  /// @}

  /// @name Element-wise arithmetic
  /// @{

  /// Adds x to every element.
  void addScalar(double x) requires Real<T>;
  /// Multiplies every element by x.
  void mulScalar(double x) requires Real<T>;
  /// Sets this += scale * b.
  void add(const BaseMatrixT& b, double scale = 1) requires Real<T>;
  /// Sets this = scaleB * b + scaleC * c.
  void add(const BaseMatrixT& b, double scaleB, const BaseMatrixT& c,
           double scaleC) requires Real<T>;
  /// Sets this = b * c, element by element.
  void dotMul(const BaseMatrixT& b, const BaseMatrixT& c) requires Real<T>;
  /// Sets this = b / c, element by element.
  void dotDiv(const BaseMatrixT& b, const BaseMatrixT& c) requires Real<T>;
  /// Sets this = b * b, element by element.
  void square(const BaseMatrixT& b) requires Real<T>;
  /// Sets this to the square root of b.
  void sqrt(const BaseMatrixT& b) requires Real<T>;
  /// Sets this to e to the power b.
  void exp(const BaseMatrixT& b) requires Real<T>;
  /// Sets this to the natural logarithm of b.
  void log(const BaseMatrixT& b) requires Real<T>;
  /// Sets this to the absolute value of b.
  void abs(const BaseMatrixT& b) requires Real<T>;
  /// Sets this to b to the power p. The result is sqrt(b) for p = 0.5, and 1 / sqrt(b) for p =
  /// -0.5.
  void pow(const BaseMatrixT& b, double p) requires Real<T>;
  /// Sets this to the sign of b: -1, 0 or 1. A NaN stays NaN.
  void sign(const BaseMatrixT& b) requires Real<T>;
  /// Sets this to the larger of b and c, or to NaN where either is NaN.
  void max(const BaseMatrixT& b, const BaseMatrixT& c) requires Real<T>;
  /// Sets this to the smaller of b and c, or to NaN where either is NaN.
  void min(const BaseMatrixT& b, const BaseMatrixT& c) requires Real<T>;
  /// Clamps every element to [low, high]. Either bound may be infinite. A NaN element stays NaN.
  void clip(double low, double high) requires Real<T>;

  /// @}

  /// @name Element-wise arithmetic in place
  /// @{

  /// Sets this *= b, element by element.
  void dotMul(const BaseMatrixT& b) requires Real<T> { dotMul(*this, b); }
  /// Sets this /= b, element by element.
  void dotDiv(const BaseMatrixT& b) requires Real<T> { dotDiv(*this, b); }
  /// Squares every element.
  void square() requires Real<T> { square(*this); }
  /// Replaces every element by its square root.
  void sqrt() requires Real<T> { sqrt(*this); }
  /// Replaces every element x by e to the power x.
  void exp() requires Real<T> { exp(*this); }
  /// Replaces every element by its natural logarithm.
  void log() requires Real<T> { log(*this); }
  /// Replaces every element by its absolute value.
  void abs() requires Real<T> { abs(*this); }

  /// @}

  /// @name Activations
  /// No activation overflows, and each propagates NaN.
  /// @{

  /// Sets this = max(b, 0).
  void relu(const BaseMatrixT& b) requires Real<T>;
  /// Sets this = 1 / (1 + exp(-b)).
  void sigmoid(const BaseMatrixT& b) requires Real<T>;
  /// Sets this to the hyperbolic tangent of b.
  void tanh(const BaseMatrixT& b) requires Real<T>;
  /// Sets each row to the softmax of that row of b. A logit of minus infinity gets probability 0. A
  /// row with plus infinity, or with only minus infinity, becomes NaN.
  void softmax(const BaseMatrixT& b) requires Real<T> { detail::softmax(*this, b); }
  /// Sets each row to the logarithm of the softmax of that row of b.
  void logSoftmax(const BaseMatrixT& b) requires Real<T> { detail::logSoftmax(*this, b); }

  /// @}

  /// @name Backward passes of activations
  /// `*this` is the gradient, which is updated in place, and y is the activation's output.
  /// @{

  /// Multiplies this gradient by ReLU's derivative. Where the output y is 0 the gradient becomes 0,
  /// even if it was NaN or infinite.
  void reluDerivative(const BaseMatrixT& y) requires Real<T>;
  /// Multiplies this gradient by y * (1 - y), where y is the sigmoid's output.
  void sigmoidDerivative(const BaseMatrixT& y) requires Real<T>;
  /// Multiplies this gradient by 1 - y * y, where y is tanh's output.
  void tanhDerivative(const BaseMatrixT& y) requires Real<T>;

  /// @}

  /// @name Weight updates
  /// `*this` holds the weights. Updates.h has the steps of the other optimizers.
  /// @{

  /// Takes one step of SGD with momentum: mom = momentum * mom - learningRate * (grad + decayRate *
  /// this), and then this += mom. The decay factor learningRate * decayRate is capped at 1.
  void sgdUpdate(const BaseMatrixT& grad, BaseMatrixT mom, double learningRate, double momentum,
                 double decayRate) requires Real<T>;
  /// L1 regularisation: moves each element toward 0 by learningRate * decayRate, stopping at 0.
  void applyL1(double learningRate, double decayRate) requires Real<T>;
  /// L2 regularisation: divides each element by 1 + learningRate * decayRate.
  void applyL2(double learningRate, double decayRate) requires Real<T>;
  /// Moves each element toward 0 by lr * learningRate * decayRate, stopping at 0. `lr` holds a rate
  /// for each element, such as adagradApply() writes.
  void applyL1(const BaseMatrixT& lr, double learningRate, double decayRate) requires Real<T>;
  /// Divides each element by 1 + lr * learningRate * decayRate. `lr` holds a rate for each element,
  /// such as adagradApply() writes.
  void applyL2(const BaseMatrixT& lr, double learningRate, double decayRate) requires Real<T>;

  /// @}

  /// @name Broadcasts
  /// `row` is 1 x width, and `column` is height x 1.
  /// @{

  /// Adds scale * row to every row.
  void addRowVector(const BaseMatrixT& row, double scale = 1) requires Real<T>;
  /// Adds scale * column to every column.
  void addColVector(const BaseMatrixT& column, double scale = 1) requires Real<T>;
  /// Multiplies every row by `row`, element by element.
  void mulRowVector(const BaseMatrixT& row) requires Real<T>;
  /// Multiplies every column by `column`, element by element.
  void mulColVector(const BaseMatrixT& column) requires Real<T>;
  /// Divides every row by `row`, element by element.
  void divRowVector(const BaseMatrixT& row) requires Real<T>;
  /// Divides every column by `column`, element by element.
  void divColVector(const BaseMatrixT& column) requires Real<T>;

  /// @}

  /// @name Reductions
  /// On a GPU, a reduction that returns a number waits for the stream. A maximum or minimum is NaN
  /// if any element is. The maximum of no elements is minus infinity, and their minimum is
  /// infinity.
  /// @{

  /// Returns the sum of all elements.
  double getSum() const requires Floating<T>;
  /// Returns the sum of the elements' absolute values.
  double getAbsSum() const requires Floating<T>;
  /// Returns the largest absolute value.
  double getAbsMax() const requires Floating<T>;
  /// Returns the largest element.
  double getMax() const requires Floating<T>;
  /// Returns the smallest element.
  double getMin() const requires Floating<T>;
  /// Returns the 2-norm of all elements, which is the Frobenius norm.
  double getNorm2() const requires Floating<T>;
  /// Returns the sum of this * other over all elements.
  double dot(const BaseMatrixT& other) const requires Floating<T>;
  /// Sets this height x 1 column to the sum of each row of b.
  void rowSums(const BaseMatrixT& b) requires Floating<T>;
  /// Sets this height x 1 column to the maximum of each row of b.
  void rowMax(const BaseMatrixT& b) requires Floating<T>;
  /// Sets this height x 1 column to the minimum of each row of b.
  void rowMin(const BaseMatrixT& b) requires Floating<T>;
  /// Sets this 1 x width row to the sum of each column of b.
  void colSums(const BaseMatrixT& b) requires Floating<T>;
  /// Sets this 1 x width row to the maximum of each column of b.
  void colMax(const BaseMatrixT& b) requires Floating<T>;
  /// Sets this 1 x width row to the minimum of each column of b.
  void colMin(const BaseMatrixT& b) requires Floating<T>;
  /// Sets this matrix of indices, one for each row of b, to the column of that row's largest
  /// element. A NaN counts as the largest, and a tie goes to the first column.
  template <Floating U>
  void rowArgMax(const BaseMatrixT<U>& b) requires RowIndex<T> {
    detail::rowArgMax(*this, b);
  }

  /// @}

  /// Sets this matrix to the matrix product of a and b. `options` can transpose either, scale the
  /// product, and add it to the old contents.
  void mul(const BaseMatrixT& a, const BaseMatrixT& b,
           const MulOptions& options = {}) requires Real<T>;

  /// Writes the matrix as text, one line per row, in the stream's number format.
  void print(std::ostream& out) const;

  /// @name Element-wise loops with your own functor
  /// `op` takes one element of `*this`, and then one of each other operand. It takes those that it
  /// writes by reference. It runs on many threads in any order, and must not throw. An operand is a
  /// matrix of this matrix's shape, or the result of asRowVector() or asColVector(). For a GPU
  /// matrix, `op` needs `kRunsOnGpu` and GRADSTEP_HD, and the call must be in a .cu file: see
  /// docs/gpu.md. Leave the template parameter `Compiler` at its default.
  /// @{

  /// Returns this 1 x width row as a read-only operand that is broadcast to every row.
  detail::BroadcastVector<T> asRowVector() const { return {*this, detail::Broadcast::kRow}; }
  /// Returns this height x 1 column as a read-only operand that is broadcast to every column.
  detail::BroadcastVector<T> asColVector() const { return {*this, detail::Broadcast::kColumn}; }

  /// Calls `op(x)` on every element x of this matrix.
  template <class Op, class Compiler = GRADSTEP_THIS_COMPILER>
  void applyUnary(const Op& op) {
    detail::applyUserOp<Compiler>("applyUnary", op, *this);
  }
  /// Calls `op` on corresponding elements of this matrix and b.
  template <class Op, detail::MatrixOrBroadcast B, class Compiler = GRADSTEP_THIS_COMPILER>
  void applyBinary(const Op& op, const B& b) {
    detail::applyUserOp<Compiler>("applyBinary", op, *this, b);
  }
  /// Calls `op` on corresponding elements of this matrix, b and c.
  template <class Op, detail::MatrixOrBroadcast B, detail::MatrixOrBroadcast C,
            class Compiler = GRADSTEP_THIS_COMPILER>
  void applyTernary(const Op& op, const B& b, const C& c) {
    detail::applyUserOp<Compiler>("applyTernary", op, *this, b, c);
  }
  /// Calls `op` on corresponding elements of this matrix, b, c and d.
  template <class Op, detail::MatrixOrBroadcast B, detail::MatrixOrBroadcast C,
            detail::MatrixOrBroadcast D, class Compiler = GRADSTEP_THIS_COMPILER>
  void applyQuaternary(const Op& op, const B& b, const C& c, const D& d) {
    detail::applyUserOp<Compiler>("applyQuaternary", op, *this, b, c, d);
  }
  /// Calls `op` on corresponding elements of this matrix and any number of other operands.
  template <class Op, class Compiler = GRADSTEP_THIS_COMPILER, detail::MatrixOrBroadcast... Others>
  void apply(const Op& op, const Others&... others) {
    detail::applyUserOp<Compiler>("apply", op, *this, others...);
  }

  /// @}

  /// @name Reductions with your own functor
  /// `term` computes a number from one element of each operand, and may be called more than once
  /// for an element. `combiner`, from gradstep::aggregate, reduces those numbers: as int64_t if
  /// they are integers, and otherwise as double. Any operand but the first may be broadcast.
  /// @{

  /// Sets this height x 1 column to the reduction of `term(b, others...)` over each row.
  template <detail::Aggregate Combiner, class Term, class B,
            class Compiler = GRADSTEP_THIS_COMPILER, detail::MatrixOrBroadcast... Others>
  void applyRow(const Combiner& combiner, const Term& term, const BaseMatrixT<B>& b,
                const Others&... others) {
    detail::applyUserFold<Compiler, T>("applyRow", detail::Slices::kRows, viewOf(*this), combiner,
                                       term, b, others...);
  }
  /// Sets this 1 x width row to the reduction of `term(b, others...)` over each column.
  template <detail::Aggregate Combiner, class Term, class B,
            class Compiler = GRADSTEP_THIS_COMPILER, detail::MatrixOrBroadcast... Others>
  void applyCol(const Combiner& combiner, const Term& term, const BaseMatrixT<B>& b,
                const Others&... others) {
    detail::applyUserFold<Compiler, T>("applyCol", detail::Slices::kColumns, viewOf(*this),
                                       combiner, term, b, others...);
  }
  /// Returns the reduction of `term(*this, others...)` over all elements. On a GPU it waits for the
  /// stream.
  template <detail::Aggregate Combiner, class Term, class Compiler = GRADSTEP_THIS_COMPILER,
            detail::MatrixOrBroadcast... Others>
  auto fold(const Combiner& combiner, const Term& term, const Others&... others) const {
    using Total = typename detail::ReducerFor<Combiner, Term, BaseMatrixT, Others...>::Total;
    Total total{};
    detail::applyUserFold<Compiler, Total>("fold", detail::Slices::kWhole,
                                           detail::rowView(&total, 1, detail::kTypeOf<Total>),
                                           combiner, term, *this, others...);
    return total;
  }

  /// @}

  /// A handle cannot be converted to another element type. Use cast() to make a converted copy.
  template <detail::MatrixOfOtherThan<T> Other>
  explicit BaseMatrixT(const Other& other) = delete;

  /// Makes a typed handle to the same storage. Throws unless `erased` holds elements of type T.
  explicit BaseMatrixT(AnyMatrix erased) : AnyMatrix(std::move(erased)) {
    checkType(*this, detail::kTypeOf<T>);
  }

 private:
  void copyAny(const AnyMatrix& other);

  template <class U>
  BaseMatrixT<U> copyAs(Device target) const {
    BaseMatrixT<U> copy(getHeight(), getWidth(), target);
    copy.copyFrom(*this);
    return copy;
  }
};

/// Writes the matrix as BaseMatrixT::print() does.
template <class T>
std::ostream& operator<<(std::ostream& out, const BaseMatrixT<T>& matrix) {
  matrix.print(out);
  return out;
}

/// A BaseMatrixT with constructors for the CPU.
template <class T>
class CpuMatrixT : public BaseMatrixT<T> {
 public:
  /// Makes an empty 0 x 0 matrix.
  CpuMatrixT() = default;
  /// Allocates a matrix of zeros.
  CpuMatrixT(size_t height, size_t width) : BaseMatrixT<T>(height, width, Device::cpu()) {}
  /// Borrows contiguous rows at `data`, which must outlive every handle to it. A pointer to const
  /// makes the matrix read-only.
  template <std::convertible_to<const T*> Pointer>
  CpuMatrixT(Pointer data, size_t height, size_t width) : CpuMatrixT(data, height, width, width) {}
  /// Borrows rows at `data` that start `stride` elements apart.
  template <std::convertible_to<const T*> Pointer>
  CpuMatrixT(Pointer data, size_t height, size_t width, size_t stride)
      : BaseMatrixT<T>(data, height, width, stride, Device::cpu()) {}
  /// Shares the storage of `matrix`. Throws if it is on a GPU.
  CpuMatrixT(const BaseMatrixT<T>& matrix) : BaseMatrixT<T>(checkKind(matrix, false)) {}
};

/// A BaseMatrixT with constructors for GPU 0. For another GPU, convert from a BaseMatrixT that was
/// made there.
template <class T>
class GpuMatrixT : public BaseMatrixT<T> {
 public:
  /// Makes an empty 0 x 0 handle, without using a GPU.
  GpuMatrixT() = default;
  /// Allocates a matrix of zeros on GPU 0. Throws if there is no usable GPU.
  GpuMatrixT(size_t height, size_t width) : BaseMatrixT<T>(height, width, Device::gpu()) {}
  /// Borrows contiguous rows at the device pointer `data`, which must outlive every handle to it. A
  /// pointer to const makes the matrix read-only.
  template <std::convertible_to<const T*> Pointer>
  GpuMatrixT(Pointer data, size_t height, size_t width) : GpuMatrixT(data, height, width, width) {}
  /// Borrows rows at the device pointer `data` that start `stride` elements apart.
  template <std::convertible_to<const T*> Pointer>
  GpuMatrixT(Pointer data, size_t height, size_t width, size_t stride)
      : BaseMatrixT<T>(data, height, width, stride, Device::gpu()) {}
  /// Shares the storage of `matrix`. Throws if it is on the CPU.
  GpuMatrixT(const BaseMatrixT<T>& matrix) : BaseMatrixT<T>(checkKind(matrix, true)) {}
};

/// A float matrix on any device.
using BaseMatrix = BaseMatrixT<real>;
/// A float matrix on the CPU.
using CpuMatrix = CpuMatrixT<real>;
/// A float matrix on a GPU.
using GpuMatrix = GpuMatrixT<real>;

}  // namespace gradstep
