#pragma once

#include <iosfwd>

#include "gradstep/matrix/Aggregate.h"
#include "gradstep/matrix/detail/AnyMatrix.h"
#include "gradstep/matrix/detail/Apply.h"
#include "gradstep/matrix/detail/RowMethods.h"
#include "gradstep/matrix/detail/UserFold.h"

namespace gradstep {

using real = float;

/// A handle to a matrix of any element type. Every BaseMatrixT is one.
using detail::AnyMatrix;

/// How mul() forms scaleAB * op(a) * op(b) + scaleThis * this.
struct MulOptions {
  bool transposeA = false;
  bool transposeB = false;
  double scaleAB = 1;
  double scaleThis = 0;
};

/// A handle to a row-major matrix on the CPU or a GPU. Copies and views share the storage and keep
/// it alive. Methods write *this and read their arguments. Element-wise ones may be given *this
/// itself; those that make another shape, such as products and sums along an axis, may not.
/// The shape and device getters come from the base class.
template <class T>
class BaseMatrixT : public detail::AnyMatrix {
  static_assert(
      Floating<T> || Whole<T>,
      "elements are float, double, bfloat16, float16, int64_t, int32_t, int16_t or uint8_t");

 public:
  using value_type = T;

  BaseMatrixT() : AnyMatrix(detail::kTypeOf<T>) {}

  /// Owns zero-filled memory.
  BaseMatrixT(size_t height, size_t width, Device device)
      : AnyMatrix(detail::allocateMatrix("BaseMatrix", height, width, detail::kTypeOf<T>, device)) {
  }

  /// Borrows `data`, which must outlive every handle to it.
  BaseMatrixT(T* data, size_t height, size_t width, size_t stride, Device device)
      : AnyMatrix(detail::borrowMatrix({data, height, width, stride, device, detail::kTypeOf<T>})) {
  }

  /// Borrows `data` read-only: whatever would write the matrix throws.
  template <std::same_as<T> U>
  BaseMatrixT(const U* data, size_t height, size_t width, size_t stride, Device device)
      : AnyMatrix(detail::borrowMatrix(
            {const_cast<T*>(data), height, width, stride, device, detail::kTypeOf<T>, true})) {}

  /// The first element, in the device's memory. Do not write through it if isReadOnly().
  T* getData() const { return static_cast<T*>(viewOf(*this).data); }

  /// One element. From a GPU this waits for it, so to read many, use toCpu().
  T getElement(size_t row, size_t col) const;
  void setElement(size_t row, size_t col, T x);

  // Views. Ends are exclusive.

  BaseMatrixT subMatrix(size_t startRow, size_t endRow, size_t startCol, size_t endCol) const {
    return BaseMatrixT(sliceMatrix("subMatrix", *this, {startRow, endRow}, {startCol, endCol}));
  }
  BaseMatrixT subRowMatrix(size_t startRow, size_t endRow) const {
    return BaseMatrixT(sliceMatrix("subRowMatrix", *this, {startRow, endRow}, {0, getWidth()}));
  }
  BaseMatrixT reshaped(size_t height, size_t width) const {
    return BaseMatrixT(reshapeMatrix(*this, height, width));
  }

  // Copies.

  /// Copies a matrix of the same shape from any device.
  void copyFrom(const BaseMatrixT& other) { copyAny(other); }
  /// The same from another floating-point type, rounding to nearest.
  template <Floating U>
  void copyFrom(const BaseMatrixT<U>& other) requires Floating<T> {
    copyAny(other);
  }
  BaseMatrixT clone() const { return copyAs<T>(device()); }
  /// A copy in another floating-point type.
  template <Floating U>
  BaseMatrixT<U> cast() const {
    return copyAs<U>(device());
  }
  /// A copy on `target`, or this handle if it is already there.
  BaseMatrixT to(Device target) const { return target == device() ? *this : copyAs<T>(target); }
  BaseMatrixT toCpu() const { return to(Device::cpu()); }
  BaseMatrixT toGpu() const { return useGpu() ? *this : to(Device::gpu()); }

  /// Sets this matrix to the transpose of b.
  void transpose(const BaseMatrixT& b);

  // Rows by index. `indices` has any shape, and is on the host or on the table's device. One that
  // is out of range is refused, so on a GPU these two wait for the stream.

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

  // Fills. Noise depends on the seed and the element's place alone.

  void assign(T x);
  void zero();
  /// Uniform in [low, high).
  void randomizeUniform(double low, double high, uint64_t seed) requires Real<T>;
  void randomizeNormal(double mean, double stddev, uint64_t seed) requires Real<T>;

  // Element-wise arithmetic.

  void addScalar(double x) requires Real<T>;
  void mulScalar(double x) requires Real<T>;
  /// this += scale * b
  void add(const BaseMatrixT& b, double scale = 1) requires Real<T>;
  /// this = scaleB * b + scaleC * c
  void add(const BaseMatrixT& b, double scaleB, const BaseMatrixT& c,
           double scaleC) requires Real<T>;
  /// this = b * c
  void dotMul(const BaseMatrixT& b, const BaseMatrixT& c) requires Real<T>;
  /// this = b / c
  void dotDiv(const BaseMatrixT& b, const BaseMatrixT& c) requires Real<T>;
  void square(const BaseMatrixT& b) requires Real<T>;
  void sqrt(const BaseMatrixT& b) requires Real<T>;
  void exp(const BaseMatrixT& b) requires Real<T>;
  void log(const BaseMatrixT& b) requires Real<T>;
  void abs(const BaseMatrixT& b) requires Real<T>;
  /// b to the power p. For p = 0.5 it is sqrt(b), and for -0.5 its inverse.
  void pow(const BaseMatrixT& b, double p) requires Real<T>;
  /// -1, 0 or 1. A NaN stays NaN.
  void sign(const BaseMatrixT& b) requires Real<T>;
  /// The larger of b and c, or NaN if either is.
  void max(const BaseMatrixT& b, const BaseMatrixT& c) requires Real<T>;
  /// The smaller of b and c, or NaN if either is.
  void min(const BaseMatrixT& b, const BaseMatrixT& c) requires Real<T>;
  /// Either bound may be infinite. A NaN element stays NaN.
  void clip(double low, double high) requires Real<T>;

  // The same in place.

  void dotMul(const BaseMatrixT& b) requires Real<T> { dotMul(*this, b); }
  void dotDiv(const BaseMatrixT& b) requires Real<T> { dotDiv(*this, b); }
  void square() requires Real<T> { square(*this); }
  void sqrt() requires Real<T> { sqrt(*this); }
  void exp() requires Real<T> { exp(*this); }
  void log() requires Real<T> { log(*this); }
  void abs() requires Real<T> { abs(*this); }

  // Activations. None overflows, and each keeps a NaN.

  void relu(const BaseMatrixT& b) requires Real<T>;
  void sigmoid(const BaseMatrixT& b) requires Real<T>;
  void tanh(const BaseMatrixT& b) requires Real<T>;
  /// Along each row. A logit of minus infinity gets probability 0; a row of nothing else is NaN.
  void softmax(const BaseMatrixT& b) requires Real<T> { detail::softmax(*this, b); }
  void logSoftmax(const BaseMatrixT& b) requires Real<T> { detail::logSoftmax(*this, b); }

  // These multiply a gradient by an activation's slope, which they find from its output y.

  /// Where y is 0 the gradient becomes 0, whatever it was.
  void reluDerivative(const BaseMatrixT& y) requires Real<T>;
  void sigmoidDerivative(const BaseMatrixT& y) requires Real<T>;
  void tanhDerivative(const BaseMatrixT& y) requires Real<T>;

  // Updates of weights. Those of other optimizers are the *Apply functions.

  /// mom = momentum * mom - learningRate * (grad + decayRate * this), and then this += mom. One
  /// step's decay takes at most the whole weight.
  void sgdUpdate(const BaseMatrixT& grad, BaseMatrixT mom, double learningRate, double momentum,
                 double decayRate) requires Real<T>;
  /// Moves each element toward 0 by learningRate * decayRate, stopping at 0.
  void applyL1(double learningRate, double decayRate) requires Real<T>;
  /// Divides by 1 + learningRate * decayRate.
  void applyL2(double learningRate, double decayRate) requires Real<T>;
  /// The same, with learningRate times each element's own rate in `lr`, as adagradApply writes it.
  void applyL1(const BaseMatrixT& lr, double learningRate, double decayRate) requires Real<T>;
  void applyL2(const BaseMatrixT& lr, double learningRate, double decayRate) requires Real<T>;

  // Broadcasts, of a 1 x width row or a height x 1 column.

  void addRowVector(const BaseMatrixT& row, double scale = 1) requires Real<T>;
  void addColVector(const BaseMatrixT& column, double scale = 1) requires Real<T>;
  void mulRowVector(const BaseMatrixT& row) requires Real<T>;
  void mulColVector(const BaseMatrixT& column) requires Real<T>;
  void divRowVector(const BaseMatrixT& row) requires Real<T>;
  void divColVector(const BaseMatrixT& column) requires Real<T>;

  // Reductions. On a GPU, those that return a number wait for it. A NaN wins a maximum or a
  // minimum. The maximum of no elements is minus infinity, and their minimum infinity.

  double getSum() const requires Floating<T>;
  double getAbsSum() const requires Floating<T>;
  double getAbsMax() const requires Floating<T>;
  double getMax() const requires Floating<T>;
  double getMin() const requires Floating<T>;
  double getNorm2() const requires Floating<T>;
  double dot(const BaseMatrixT& other) const requires Floating<T>;
  /// These set this height x 1 column to one number for each row of b.
  void rowSums(const BaseMatrixT& b) requires Floating<T>;
  void rowMax(const BaseMatrixT& b) requires Floating<T>;
  void rowMin(const BaseMatrixT& b) requires Floating<T>;
  /// These set this 1 x width row to one number for each column of b.
  void colSums(const BaseMatrixT& b) requires Floating<T>;
  void colMax(const BaseMatrixT& b) requires Floating<T>;
  void colMin(const BaseMatrixT& b) requires Floating<T>;
  /// Sets these indices, one for each row of b, to the column of the row's largest element. Of
  /// equal ones, or of NaNs, it takes the first.
  template <Floating U>
  void rowArgMax(const BaseMatrixT<U>& b) requires RowIndex<T> {
    detail::rowArgMax(*this, b);
  }

  /// The matrix product.
  void mul(const BaseMatrixT& a, const BaseMatrixT& b,
           const MulOptions& options = {}) requires Real<T>;

  /// Writes one line per row, in the stream's number format.
  void print(std::ostream& out) const;

  // Apply templates. `op` takes one element of each operand, by reference where it writes. It
  // runs on many threads in any order, and must not throw. An operand is a matrix of this one's
  // shape, or a vector that is broadcast.

  /// This 1 x width row, as an operand that stands for every row. It can only be read.
  detail::BroadcastVector<T> asRowVector() const { return {*this, detail::Broadcast::kRow}; }
  /// This height x 1 column, as an operand that stands for every column.
  detail::BroadcastVector<T> asColVector() const { return {*this, detail::Broadcast::kColumn}; }

  template <class Op, class Compiler = GRADSTEP_THIS_COMPILER>
  void applyUnary(const Op& op) {
    detail::applyUserOp<Compiler>("applyUnary", op, *this);
  }
  template <class Op, detail::MatrixOrBroadcast B, class Compiler = GRADSTEP_THIS_COMPILER>
  void applyBinary(const Op& op, const B& b) {
    detail::applyUserOp<Compiler>("applyBinary", op, *this, b);
  }
  template <class Op, detail::MatrixOrBroadcast B, detail::MatrixOrBroadcast C,
            class Compiler = GRADSTEP_THIS_COMPILER>
  void applyTernary(const Op& op, const B& b, const C& c) {
    detail::applyUserOp<Compiler>("applyTernary", op, *this, b, c);
  }
  template <class Op, detail::MatrixOrBroadcast B, detail::MatrixOrBroadcast C,
            detail::MatrixOrBroadcast D, class Compiler = GRADSTEP_THIS_COMPILER>
  void applyQuaternary(const Op& op, const B& b, const C& c, const D& d) {
    detail::applyUserOp<Compiler>("applyQuaternary", op, *this, b, c, d);
  }
  /// Any number of operands.
  template <class Op, class Compiler = GRADSTEP_THIS_COMPILER, detail::MatrixOrBroadcast... Others>
  void apply(const Op& op, const Others&... others) {
    detail::applyUserOp<Compiler>("apply", op, *this, others...);
  }

  // Folds. `term` makes a number from one element of each operand, and `combiner`, which is one of
  // those in Aggregate.h, combines the numbers: as int64_t if they are whole, and else as double.

  /// Sets this height x 1 column to the fold of each row of b and the other operands.
  template <detail::Aggregate Combiner, class Term, class B,
            class Compiler = GRADSTEP_THIS_COMPILER, detail::MatrixOrBroadcast... Others>
  void applyRow(const Combiner& combiner, const Term& term, const BaseMatrixT<B>& b,
                const Others&... others) {
    detail::applyUserFold<Compiler, T>("applyRow", detail::Slices::kRows, viewOf(*this), combiner,
                                       term, b, others...);
  }
  /// Sets this 1 x width row to the fold of each column.
  template <detail::Aggregate Combiner, class Term, class B,
            class Compiler = GRADSTEP_THIS_COMPILER, detail::MatrixOrBroadcast... Others>
  void applyCol(const Combiner& combiner, const Term& term, const BaseMatrixT<B>& b,
                const Others&... others) {
    detail::applyUserFold<Compiler, T>("applyCol", detail::Slices::kColumns, viewOf(*this),
                                       combiner, term, b, others...);
  }
  /// Returns the fold of all of this matrix and the other operands. On a GPU it waits for it.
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

  /// A handle never changes the type of its elements. cast<T>() makes a converted copy.
  template <detail::MatrixOfOtherThan<T> Other>
  explicit BaseMatrixT(const Other& other) = delete;

  /// For the library's use. Throws unless `erased` holds elements of type T.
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

template <class T>
std::ostream& operator<<(std::ostream& out, const BaseMatrixT<T>& matrix) {
  matrix.print(out);
  return out;
}

/// A BaseMatrixT made on the CPU.
template <class T>
class CpuMatrixT : public BaseMatrixT<T> {
 public:
  CpuMatrixT() = default;
  CpuMatrixT(size_t height, size_t width) : BaseMatrixT<T>(height, width, Device::cpu()) {}
  /// `data` is a T*, or a const T* for a read-only matrix.
  template <std::convertible_to<const T*> Pointer>
  CpuMatrixT(Pointer data, size_t height, size_t width) : CpuMatrixT(data, height, width, width) {}
  template <std::convertible_to<const T*> Pointer>
  CpuMatrixT(Pointer data, size_t height, size_t width, size_t stride)
      : BaseMatrixT<T>(data, height, width, stride, Device::cpu()) {}
  /// Throws if `matrix` is on a GPU.
  CpuMatrixT(const BaseMatrixT<T>& matrix) : BaseMatrixT<T>(checkKind(matrix, false)) {}
};

/// A BaseMatrixT made on GPU 0. For another GPU, convert from a BaseMatrixT made there.
template <class T>
class GpuMatrixT : public BaseMatrixT<T> {
 public:
  GpuMatrixT() = default;
  GpuMatrixT(size_t height, size_t width) : BaseMatrixT<T>(height, width, Device::gpu()) {}
  /// `data` is a device pointer: a T*, or a const T* for a read-only matrix.
  template <std::convertible_to<const T*> Pointer>
  GpuMatrixT(Pointer data, size_t height, size_t width) : GpuMatrixT(data, height, width, width) {}
  template <std::convertible_to<const T*> Pointer>
  GpuMatrixT(Pointer data, size_t height, size_t width, size_t stride)
      : BaseMatrixT<T>(data, height, width, stride, Device::gpu()) {}
  /// Throws if `matrix` is on the CPU.
  GpuMatrixT(const BaseMatrixT<T>& matrix) : BaseMatrixT<T>(checkKind(matrix, true)) {}
};

using BaseMatrix = BaseMatrixT<real>;
using CpuMatrix = CpuMatrixT<real>;
using GpuMatrix = GpuMatrixT<real>;

}  // namespace gradstep
