// The manual's fragments on matrices. snippets.py copies what lies between the markers.

#include "support/NewtonSchulz.h"

namespace gradstep::test {
namespace {

using P = On<float, false>;

TEST(Manual, MakingAMatrix) {
  std::vector<float> storage(24, 1);
  float* const data = storage.data();
  const float* const constData = data;
  // [making]
  CpuMatrix a(3, 4);                           // owns its memory, which starts at zero
  CpuMatrix b(data, 3, 4);                     // borrows a float*, which must outlive it
  CpuMatrix c(constData, 3, 4, /*stride=*/8);  // borrows read-only: a call that writes it throws
  BaseMatrix d(3, 4, Device::cpu());           // on a device that you choose at run time
  BaseMatrix left = a.subMatrix(0, 3, 0, 2);   // a view of rows [0, 3) and columns [0, 2)
  // [making]
  left.assign(2);
  EXPECT_TRUE(equals(a, {2, 2, 0, 0, 2, 2, 0, 0, 2, 2, 0, 0}));
  b.zero();
  EXPECT_EQ(c.getSum(), 4);
  EXPECT_TRUE(refuses([&] { c.zero(); }, {"read-only"}));
  EXPECT_TRUE(equals(d, Values(12)));
}

TEST(Manual, OwnLoops) {
  BaseMatrix a = P::matrix(2, 2, {1, 2, 3, 4});
  const BaseMatrix b = P::filled(2, 2, 2), means = P::matrix(2, 1, {5, 6}), gains = P::row({1, 10});
  // [loops]
  a.applyBinary([](float& x, float y) { x += y * y; }, b);
  a.applyTernary([](float& x, float mean, float gain) { x = (x - mean) * gain; },
                 means.asColVector(), gains.asRowVector());
  // [loops]
  EXPECT_TRUE(equals(a, {0, 10, 1, 20}));
}

TEST(Manual, Folds) {
  const BaseMatrix b = P::matrix(2, 2, {1, -5, 0, 4}), c = P::matrix(2, 2, {1, 2, 3, 4});
  BaseMatrix dots = P::zeros(2, 1), peaks = P::zeros(1, 2);
  // [folds]
  const auto times = [](float x, float y) { return x * y; };
  const auto magnitude = [](float x) { return std::fabs(x); };
  dots.applyRow(aggregate::Sum{}, times, b, c);    // a column, with one result for each row
  peaks.applyCol(aggregate::Max{}, magnitude, b);  // a row, with one result for each column
  int64_t zeros = b.fold(aggregate::Sum{}, [](float x) { return x == 0; });
  double product = c.fold(aggregate::By{1.0, std::multiplies{}}, magnitude);
  // [folds]
  EXPECT_TRUE(equals(dots, {-9, 16}));
  EXPECT_TRUE(equals(peaks, {1, 5}));
  EXPECT_EQ(zeros, 1);
  EXPECT_EQ(product, 24);
}

TEST(Manual, PNorms) {
  const BaseMatrix x = P::filled(8, 864, 2), dy = P::filled(8, 32, 9), dx = x.clone();
  // [p-norms]
  const PNormOptions options{.porder = 3, .axis = 1, .dims = {8, 27, 32}};
  CpuMatrix y(8, 32);                // any matrix with as many elements as pNormShape(x, options)
  pNorm(y, x, options);              // y = (Σ |x|^p)^(1/p) along the axis
  pNormGrad(dx, x, y, dy, options);  // dx = dy · sign(x) · (|x| / y)^(p − 1)
  // [p-norms]
  EXPECT_TRUE(near(y, Values(y.getElementCnt(), 6), 1e-5));
  EXPECT_TRUE(near(dx, Values(dx.getElementCnt(), 1), 1e-5));
}

TEST(Manual, MuonOnOneMatrix) {
  const Values start = randomValues(16, 1);
  const BaseMatrix x = P::matrix(4, 4, start), grad = x.clone(), out = P::zeros(4, 4);
  const BaseMatrix value = P::zeros(4, 4), m = P::zeros(4, 4);
  // [one-matrix]
  BaseMatrix workspace;  // optional: it grows to the largest matrix, and then no call allocates
  muonApply(value, grad, m, Muon{.learningRate = 0.02}, &workspace);
  orthogonalize(out, x, {.iterations = 5}, &workspace);  // out may be x
  // [one-matrix]
  Values expected = plainNewtonSchulz(start, 4);
  EXPECT_TRUE(near(out, expected, 1e-4));
  for (double& each : expected) each *= -0.02;
  EXPECT_TRUE(near(value, expected, 1e-5));
}

}  // namespace
}  // namespace gradstep::test
