#include "gradstep/matrix/BaseMatrix.h"

#include <ostream>

#include "gradstep/matrix/cpu/VectorMath.h"
#include "gradstep/matrix/detail/Builtin.h"
#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/matrix/detail/Ops.h"
#include "gradstep/matrix/detail/Reduce.h"
#include "gradstep/utils/detail/Domain.h"

namespace gradstep {

using namespace detail;

namespace {

template <class T>
T scalar(std::string_view function, std::string_view name, double value,
         const Domain& domain = kFinite) {
  checkScalar<T>(function, name, value, domain);
  return static_cast<T>(value);
}

void checkBounds(std::string_view function, double low, double high) {
  if (!(low <= high)) fail(function, {"low ", low, " must not be above high ", high});
}

template <class T>
T shrinkage(std::string_view function, double learningRate, double decayRate) {
  checkScalar(function, "learningRate", learningRate, kNonNegative);
  checkScalar(function, "decayRate", decayRate, kNonNegative);
  return scalar<T>(function, "learningRate * decayRate", learningRate * decayRate);
}

Named rowOperand(const AnyMatrix& row) { return {"row", row, Broadcast::kRow}; }
Named columnOperand(const AnyMatrix& column) { return {"column", column, Broadcast::kColumn}; }

/// A view of one element.
View elementOf(std::string_view function, const AnyMatrix& matrix, size_t row, size_t col) {
  const View& view = viewOf(matrix);
  if (row >= view.height || col >= view.width) {
    fail(function,
         {"there is no element (", row, ", ", col, ") in ", kThis, ", which is ", shapeOf(view)});
  }
  void* const address =
      static_cast<std::byte*>(view.data) + (row * view.stride + col) * sizeOf(view.type);
  return rowView(address, 1, view.type, view.device);
}

}  // namespace

template <class T>
void BaseMatrixT<T>::copyAny(const AnyMatrix& other) {
  copyMatrix(*this, other);
}

template <class T>
T BaseMatrixT<T>::getElement(size_t row, size_t col) const {
  const View element = elementOf("getElement", *this, row, col);
  if (!useGpu()) return *static_cast<const T*>(element.data);
  T x{};
  copyElements(rowView(&x, 1, element.type), element);
  return x;
}

template <class T>
void BaseMatrixT<T>::setElement(size_t row, size_t col, T x) {
  const View element = elementOf("setElement", *this, row, col);
  checkWritable("setElement", writes(kThis, *this));
  if (useGpu()) return applyMethod("setElement", ops::Fill<T>{x}, {{{kThis, {element, nullptr}}}});
  *static_cast<T*>(element.data) = x;
}

template <class T>
void BaseMatrixT<T>::transpose(const BaseMatrixT& b) {
  transposeMatrix(*this, b);
}

template <class T>
void BaseMatrixT<T>::assign(T x) {
  applyMethod("assign", ops::Fill<T>{x}, {{{kThis, *this}}});
}

template <class T>
void BaseMatrixT<T>::zero() {
  applyMethod("zero", ops::Fill<T>{}, {{{kThis, *this}}});
}

template <class T>
void BaseMatrixT<T>::randomizeUniform(double low, double high, uint64_t seed) requires Real<T> {
  constexpr std::string_view kName = "randomizeUniform";
  const T bottom = scalar<T>(kName, "low", low);
  const T top = scalar<T>(kName, "high", high);
  checkBounds(kName, low, high);
  const ops::Uniform<T> op{randomBits(seed, 0), getWidth(), bottom, top,
                           std::nextafter(top, bottom)};
  applyMethod(kName, op, {{{kThis, *this}}});
}

template <class T>
void BaseMatrixT<T>::randomizeNormal(double mean, double stddev, uint64_t seed) requires Real<T> {
  constexpr std::string_view kName = "randomizeNormal";
  checkScalar<T>(kName, "mean", mean, kFinite);
  checkScalar<T>(kName, "stddev", stddev, kNonNegative);
  applyMethod(kName, ops::Normal<T>{randomBits(seed, 1), getWidth(), mean, stddev},
              {{{kThis, *this}}});
}

template <class T>
void BaseMatrixT<T>::addScalar(double x) requires Real<T> {
  applyMethod("addScalar", ops::AddScalar<T>{scalar<T>("addScalar", "x", x)}, {{{kThis, *this}}});
}

template <class T>
void BaseMatrixT<T>::mulScalar(double x) requires Real<T> {
  applyMethod("mulScalar", ops::MulScalar<T>{scalar<T>("mulScalar", "x", x)}, {{{kThis, *this}}});
}

template <class T>
void BaseMatrixT<T>::add(const BaseMatrixT& b, double scale) requires Real<T> {
  const ops::WeightedSum<T> op{1, scalar<T>("add", "scale", scale)};
  applyMethod("add", op, {{{kThis, *this}, {kThis, *this}, {"b", b}}});
}

template <class T>
void BaseMatrixT<T>::add(const BaseMatrixT& b, double scaleB, const BaseMatrixT& c,
                         double scaleC) requires Real<T> {
  const ops::WeightedSum<T> op{scalar<T>("add", "scaleB", scaleB),
                               scalar<T>("add", "scaleC", scaleC)};
  applyMethod("add", op, {{{kThis, *this}, {"b", b}, {"c", c}}});
}

template <class T>
void BaseMatrixT<T>::dotMul(const BaseMatrixT& b, const BaseMatrixT& c) requires Real<T> {
  applyMethod("dotMul", ops::Multiply<T>{}, {{{kThis, *this}, {"b", b}, {"c", c}}});
}

template <class T>
void BaseMatrixT<T>::dotDiv(const BaseMatrixT& b, const BaseMatrixT& c) requires Real<T> {
  applyMethod("dotDiv", ops::Divide<T>{}, {{{kThis, *this}, {"b", b}, {"c", c}}});
}

template <class T>
void BaseMatrixT<T>::square(const BaseMatrixT& b) requires Real<T> {
  applyMethod("square", ops::Multiply<T>{}, {{{kThis, *this}, {"b", b}, {"b", b}}});
}

template <class T>
void BaseMatrixT<T>::sqrt(const BaseMatrixT& b) requires Real<T> {
  applyMethod("sqrt", ops::Sqrt<T>{}, {{{kThis, *this}, {"b", b}}});
}

template <class T>
void BaseMatrixT<T>::exp(const BaseMatrixT& b) requires Real<T> {
  applyMethod("exp", ops::Exp<T>{}, {{{kThis, *this}, {"b", b}}});
}

template <class T>
void BaseMatrixT<T>::log(const BaseMatrixT& b) requires Real<T> {
  applyMethod("log", ops::Log<T>{}, {{{kThis, *this}, {"b", b}}});
}

template <class T>
void BaseMatrixT<T>::abs(const BaseMatrixT& b) requires Real<T> {
  applyMethod("abs", ops::Abs<T>{}, {{{kThis, *this}, {"b", b}}});
}

template <class T>
void BaseMatrixT<T>::pow(const BaseMatrixT& b, double p) requires Real<T> {
  const T power = scalar<T>("pow", "p", p);
  if (ops::LowPower<T>::serves(power))
    return applyMethod("pow", ops::LowPower<T>(power), {{{kThis, *this}, {"b", b}}});
  applyMethod("pow", ops::Power<T>(power), {{{kThis, *this}, {"b", b}}});
}

template <class T>
void BaseMatrixT<T>::sign(const BaseMatrixT& b) requires Real<T> {
  applyMethod("sign", ops::Sign<T>{}, {{{kThis, *this}, {"b", b}}});
}

template <class T>
void BaseMatrixT<T>::max(const BaseMatrixT& b, const BaseMatrixT& c) requires Real<T> {
  applyMethod("max", ops::Larger<T>{}, {{{kThis, *this}, {"b", b}, {"c", c}}});
}

template <class T>
void BaseMatrixT<T>::min(const BaseMatrixT& b, const BaseMatrixT& c) requires Real<T> {
  applyMethod("min", ops::Smaller<T>{}, {{{kThis, *this}, {"b", b}, {"c", c}}});
}

template <class T>
void BaseMatrixT<T>::clip(double low, double high) requires Real<T> {
  checkBounds("clip", low, high);
  const ops::Clip<T> op{static_cast<T>(low), static_cast<T>(high)};
  applyMethod("clip", op, {{{kThis, *this}, {kThis, *this}}});
}

template <class T>
void BaseMatrixT<T>::relu(const BaseMatrixT& b) requires Real<T> {
  applyMethod("relu", ops::Clip<T>{0, kInfinity<T>}, {{{kThis, *this}, {"b", b}}});
}

template <class T>
void BaseMatrixT<T>::sigmoid(const BaseMatrixT& b) requires Real<T> {
  applyMethod("sigmoid", ops::Sigmoid<T>{}, {{{kThis, *this}, {"b", b}}});
}

template <class T>
void BaseMatrixT<T>::tanh(const BaseMatrixT& b) requires Real<T> {
  applyMethod("tanh", ops::Tanh<T>{}, {{{kThis, *this}, {"b", b}}});
}

template <class T>
void BaseMatrixT<T>::reluDerivative(const BaseMatrixT& y) requires Real<T> {
  applyMethod("reluDerivative", ops::ReluDerivative<T>{}, {{{kThis, *this}, {"y", y}}});
}

template <class T>
void BaseMatrixT<T>::sigmoidDerivative(const BaseMatrixT& y) requires Real<T> {
  applyMethod("sigmoidDerivative", ops::SigmoidDerivative<T>{}, {{{kThis, *this}, {"y", y}}});
}

template <class T>
void BaseMatrixT<T>::tanhDerivative(const BaseMatrixT& y) requires Real<T> {
  applyMethod("tanhDerivative", ops::TanhDerivative<T>{}, {{{kThis, *this}, {"y", y}}});
}

template <class T>
void BaseMatrixT<T>::applyL1(double learningRate, double decayRate) requires Real<T> {
  const ops::SoftThreshold<T> op{shrinkage<T>("applyL1", learningRate, decayRate)};
  applyMethod("applyL1", op, {{{kThis, *this}}});
}

template <class T>
void BaseMatrixT<T>::applyL2(double learningRate, double decayRate) requires Real<T> {
  const ops::MulScalar<T> op{1 / (1 + shrinkage<T>("applyL2", learningRate, decayRate))};
  applyMethod("applyL2", op, {{{kThis, *this}}});
}

template <class T>
void BaseMatrixT<T>::applyL1(const BaseMatrixT& lr, double learningRate,
                             double decayRate) requires Real<T> {
  const ops::SoftThresholdByRate<T> op{shrinkage<T>("applyL1", learningRate, decayRate)};
  applyMethod("applyL1", op, {{{kThis, *this}, {"lr", lr}}});
}

template <class T>
void BaseMatrixT<T>::applyL2(const BaseMatrixT& lr, double learningRate,
                             double decayRate) requires Real<T> {
  const ops::ShrinkByRate<T> op{shrinkage<T>("applyL2", learningRate, decayRate)};
  applyMethod("applyL2", op, {{{kThis, *this}, {"lr", lr}}});
}

template <class T>
void BaseMatrixT<T>::addRowVector(const BaseMatrixT& row, double scale) requires Real<T> {
  const ops::WeightedSum<T> op{1, scalar<T>("addRowVector", "scale", scale)};
  applyMethod("addRowVector", op, {{{kThis, *this}, {kThis, *this}, rowOperand(row)}});
}

template <class T>
void BaseMatrixT<T>::addColVector(const BaseMatrixT& column, double scale) requires Real<T> {
  const ops::WeightedSum<T> op{1, scalar<T>("addColVector", "scale", scale)};
  applyMethod("addColVector", op, {{{kThis, *this}, {kThis, *this}, columnOperand(column)}});
}

template <class T>
void BaseMatrixT<T>::mulRowVector(const BaseMatrixT& row) requires Real<T> {
  applyMethod("mulRowVector", ops::Multiply<T>{},
              {{{kThis, *this}, {kThis, *this}, rowOperand(row)}});
}

template <class T>
void BaseMatrixT<T>::mulColVector(const BaseMatrixT& column) requires Real<T> {
  applyMethod("mulColVector", ops::Multiply<T>{},
              {{{kThis, *this}, {kThis, *this}, columnOperand(column)}});
}

template <class T>
void BaseMatrixT<T>::divRowVector(const BaseMatrixT& row) requires Real<T> {
  applyMethod("divRowVector", ops::Divide<T>{},
              {{{kThis, *this}, {kThis, *this}, rowOperand(row)}});
}

template <class T>
void BaseMatrixT<T>::divColVector(const BaseMatrixT& column) requires Real<T> {
  applyMethod("divColVector", ops::Divide<T>{},
              {{{kThis, *this}, {kThis, *this}, columnOperand(column)}});
}

template <class T>
double BaseMatrixT<T>::getSum() const requires Floating<T> {
  return total(Total::kSum, *this);
}

template <class T>
double BaseMatrixT<T>::getAbsSum() const requires Floating<T> {
  return total(Total::kAbsSum, *this);
}

template <class T>
double BaseMatrixT<T>::getAbsMax() const requires Floating<T> {
  return reduceWhole(Fold::kLargestMagnitude, *this);
}

template <class T>
double BaseMatrixT<T>::getMax() const requires Floating<T> {
  return reduceWhole(Fold::kMax, *this);
}

template <class T>
double BaseMatrixT<T>::getMin() const requires Floating<T> {
  return reduceWhole(Fold::kMin, *this);
}

template <class T>
double BaseMatrixT<T>::getNorm2() const requires Floating<T> {
  return total(Total::kNorm2, *this);
}

template <class T>
double BaseMatrixT<T>::dot(const BaseMatrixT& other) const requires Floating<T> {
  return dotProduct(*this, other);
}

template <class T>
void BaseMatrixT<T>::rowSums(const BaseMatrixT& b) requires Floating<T> {
  reduceSlices("rowSums", Fold::kSum, Slices::kRows, *this, b);
}

template <class T>
void BaseMatrixT<T>::rowMax(const BaseMatrixT& b) requires Floating<T> {
  reduceSlices("rowMax", Fold::kMax, Slices::kRows, *this, b);
}

template <class T>
void BaseMatrixT<T>::rowMin(const BaseMatrixT& b) requires Floating<T> {
  reduceSlices("rowMin", Fold::kMin, Slices::kRows, *this, b);
}

template <class T>
void BaseMatrixT<T>::colSums(const BaseMatrixT& b) requires Floating<T> {
  reduceSlices("colSums", Fold::kSum, Slices::kColumns, *this, b);
}

template <class T>
void BaseMatrixT<T>::colMax(const BaseMatrixT& b) requires Floating<T> {
  reduceSlices("colMax", Fold::kMax, Slices::kColumns, *this, b);
}

template <class T>
void BaseMatrixT<T>::colMin(const BaseMatrixT& b) requires Floating<T> {
  reduceSlices("colMin", Fold::kMin, Slices::kColumns, *this, b);
}

template <class T>
void BaseMatrixT<T>::mul(const BaseMatrixT& a, const BaseMatrixT& b,
                         const MulOptions& options) requires Real<T> {
  checkScalar<T>("mul", "scaleAB", options.scaleAB, kFinite);
  checkScalar<T>("mul", "scaleThis", options.scaleThis, kFinite);
  checkProduct(*this, a, b, options);
  if ((options.transposeA ? a.getHeight() : a.getWidth()) == 0) {
    // BLAS refuses the stride of 0 that an empty operand may have.
    return options.scaleThis == 0 ? zero() : mulScalar(options.scaleThis);
  }
  if (getElementCnt() > 0)
    backendOf(device()).multiply({{viewOf(*this)}, {viewOf(a)}, {viewOf(b)}, options});
}

template <class T>
void BaseMatrixT<T>::print(std::ostream& out) const {
  const BaseMatrixT host = toCpu();
  for (size_t row = 0; row < getHeight(); ++row) {
    for (size_t col = 0; col < getWidth(); ++col) {
      out << (col > 0 ? " " : "") << +host.getData()[row * host.getStride() + col];
    }
    out << '\n';
  }
}

template class BaseMatrixT<float>;
template class BaseMatrixT<double>;

// Member by member, since Clang 14 would instantiate those whose constraints fail too.
#define GRADSTEP_INSTANTIATE_STORAGE(T)                        \
  template void BaseMatrixT<T>::copyAny(const AnyMatrix&);     \
  template T BaseMatrixT<T>::getElement(size_t, size_t) const; \
  template void BaseMatrixT<T>::setElement(size_t, size_t, T); \
  template void BaseMatrixT<T>::transpose(const BaseMatrixT&); \
  template void BaseMatrixT<T>::assign(T);                     \
  template void BaseMatrixT<T>::zero();                        \
  template void BaseMatrixT<T>::print(std::ostream&) const

#define GRADSTEP_INSTANTIATE_REDUCTIONS(T)                       \
  template double BaseMatrixT<T>::getSum() const;                \
  template double BaseMatrixT<T>::getAbsSum() const;             \
  template double BaseMatrixT<T>::getAbsMax() const;             \
  template double BaseMatrixT<T>::getMax() const;                \
  template double BaseMatrixT<T>::getMin() const;                \
  template double BaseMatrixT<T>::getNorm2() const;              \
  template double BaseMatrixT<T>::dot(const BaseMatrixT&) const; \
  template void BaseMatrixT<T>::rowSums(const BaseMatrixT&);     \
  template void BaseMatrixT<T>::rowMax(const BaseMatrixT&);      \
  template void BaseMatrixT<T>::rowMin(const BaseMatrixT&);      \
  template void BaseMatrixT<T>::colMax(const BaseMatrixT&);      \
  template void BaseMatrixT<T>::colMin(const BaseMatrixT&);      \
  template void BaseMatrixT<T>::colSums(const BaseMatrixT&)

GRADSTEP_INSTANTIATE_STORAGE(uint8_t);
GRADSTEP_INSTANTIATE_STORAGE(int16_t);
GRADSTEP_INSTANTIATE_STORAGE(int32_t);
GRADSTEP_INSTANTIATE_STORAGE(int64_t);
GRADSTEP_INSTANTIATE_STORAGE(bfloat16);
GRADSTEP_INSTANTIATE_STORAGE(float16);
GRADSTEP_INSTANTIATE_REDUCTIONS(bfloat16);
GRADSTEP_INSTANTIATE_REDUCTIONS(float16);

}  // namespace gradstep
