#pragma once

#include <iosfwd>

#include "gradstep/matrix/detail/AnyMatrix.h"
#include "gradstep/matrix/detail/Apply.h"
#include "gradstep/matrix/detail/Functors.h"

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
/// itself; products and sums along an axis may not.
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
  /// Either bound may be infinite. A NaN element stays NaN.
  void clip(double low, double high) requires Real<T>;
  /// Moves each element toward 0 by learningRate * decayRate, stopping at 0.
  void applyL1(double learningRate, double decayRate) requires Real<T>;
  /// Divides by 1 + learningRate * decayRate.
  void applyL2(double learningRate, double decayRate) requires Real<T>;

  // The same in place.

  void dotMul(const BaseMatrixT& b) requires Real<T> { dotMul(*this, b); }
  void dotDiv(const BaseMatrixT& b) requires Real<T> { dotDiv(*this, b); }
  void square() requires Real<T> { square(*this); }
  void sqrt() requires Real<T> { sqrt(*this); }
  void exp() requires Real<T> { exp(*this); }
  void log() requires Real<T> { log(*this); }
  void abs() requires Real<T> { abs(*this); }

  // Broadcasts, of a 1 x width row or a height x 1 column.

  void addRowVector(const BaseMatrixT& row, double scale = 1) requires Real<T>;
  void addColVector(const BaseMatrixT& column, double scale = 1) requires Real<T>;
  void mulRowVector(const BaseMatrixT& row) requires Real<T>;
  void mulColVector(const BaseMatrixT& column) requires Real<T>;

  // Reductions. On a GPU, those that return a number wait for it.

  double getSum() const requires Floating<T>;
  double getAbsSum() const requires Floating<T>;
  double getAbsMax() const requires Floating<T>;
  double getNorm2() const requires Floating<T>;
  double dot(const BaseMatrixT& other) const requires Floating<T>;
  /// Sets this height x 1 column to the sum of each row of b.
  void rowSums(const BaseMatrixT& b) requires Floating<T>;
  /// Sets this 1 x width row to the sum of each column of b.
  void colSums(const BaseMatrixT& b) requires Floating<T>;

  /// The matrix product.
  void mul(const BaseMatrixT& a, const BaseMatrixT& b,
           const MulOptions& options = {}) requires Real<T>;

  /// Writes one line per row, in the stream's number format.
  void print(std::ostream& out) const;

  // Apply templates. `op` takes one element of each operand, by reference where it writes. It
  // runs on many threads in any order, and must not throw.

  template <class Op, class Compiler = GRADSTEP_THIS_COMPILER>
  void applyUnary(const Op& op) {
    run<Compiler>("applyUnary", op);
  }
  template <class Op, class B, class Compiler = GRADSTEP_THIS_COMPILER>
  void applyBinary(const Op& op, const BaseMatrixT<B>& b) {
    run<Compiler>("applyBinary", op, b);
  }
  template <class Op, class B, class C, class Compiler = GRADSTEP_THIS_COMPILER>
  void applyTernary(const Op& op, const BaseMatrixT<B>& b, const BaseMatrixT<C>& c) {
    run<Compiler>("applyTernary", op, b, c);
  }
  template <class Op, class B, class C, class D, class Compiler = GRADSTEP_THIS_COMPILER>
  void applyQuaternary(const Op& op, const BaseMatrixT<B>& b, const BaseMatrixT<C>& c,
                       const BaseMatrixT<D>& d) {
    run<Compiler>("applyQuaternary", op, b, c, d);
  }
  /// Any number of operands.
  template <class Op, class Compiler = GRADSTEP_THIS_COMPILER, class... Us>
  void apply(const Op& op, const BaseMatrixT<Us>&... others) {
    run<Compiler>("apply", op, others...);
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

  template <class Compiler, class Op, class... Us>
  void run(std::string_view function, const Op& op, const BaseMatrixT<Us>&... others) {
    static_assert(std::is_invocable_v<const Op&, T&, Us&...>,
                  "op must be callable, as a const object, on one element of each operand");
    static_assert(!detail::changesNothing<Op, T, Us...>(std::index_sequence_for<T, Us...>{}),
                  "op takes copies of all its operands, so it changes nothing: write float& x for "
                  "one that it writes, or const float& x if it only reads");
    detail::applyUserOp<Compiler>(function, op, detail::ProbedOperands<Op, T, Us...>{},
                                  {viewOf(*this), viewOf(others)...});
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
