// Products that are large enough to be shared among threads. CTest also runs these with an OpenBLAS
// that has no threads of its own, where the library cuts each product into blocks.

#include "support/NewtonSchulz.h"

namespace gradstep::test {
namespace {

using P = On<double, false>;

void onSeveralThreadCounts(const std::function<void()>& body) {
  const int before = getNumThreads();
  for (const int threads : {1, 2, 3, 4, 6, 7}) {
    SCOPED_TRACE(threads);
    setNumThreads(threads);
    body();
  }
  setNumThreads(before);
}

void checkProduct(size_t height, size_t width, size_t depth, const MulOptions& options) {
  const Values a = randomValues(height * depth, 1), b = randomValues(depth * width, 2);
  const Values c = randomValues(height * width, 3);
  Values expected;
  for (size_t i = 0; i < c.size(); ++i) {
    const size_t row = i / width, col = i % width;
    double sum = 0;
    for (size_t k = 0; k < depth; ++k) {
      sum += a[options.transposeA ? k * height + row : row * depth + k] *
             b[options.transposeB ? col * depth + k : k * width + col];
    }
    expected.push_back(options.scaleAB * sum + options.scaleThis * c[i]);
  }
  const auto left = options.transposeA ? P::matrix(depth, height, a, {0, 1})
                                       : P::matrix(height, depth, a, {0, 1});
  const auto right =
      options.transposeB ? P::matrix(width, depth, b, {3, 2}) : P::matrix(depth, width, b, {3, 2});
  onSeveralThreadCounts([&] {
    auto product = P::matrix(height, width, c, {1, 2});
    product.mul(left, right, options);
    EXPECT_TRUE(near(product, expected, 1e-9));
    EXPECT_TRUE(fenceStands(product, {1, 2}));
  });
}

TEST(LargeProducts, MatchThePlainSumWithEachTransposeOnAnyThreads) {
  for (const int transposes : {0, 1, 2, 3}) {
    SCOPED_TRACE(transposes);
    checkProduct(131, 113, 127, {transposes % 2 == 1, transposes >= 2, 2, 0.5});
  }
}

TEST(LargeProducts, MayHaveFewerElementsThanThereAreThreads) {
  checkProduct(2, 2, 400'000, {.transposeB = true});
}

TEST(LargeProducts, ThatAreSymmetricMatchThePlainIterationOnAnyThreads) {
  for (const auto& shape : {std::pair<size_t, size_t>{125, 131}, {210, 97}}) {
    const size_t height = shape.first, width = shape.second;
    const Values start = randomValues(height * width, 1);
    const OrthogonalizeOptions options{.iterations = 3};
    const Values expected = plainNewtonSchulz(start, width, options);
    onSeveralThreadCounts([&] {
      const auto x = P::matrix(height, width, start);
      orthogonalize(x, x, options);
      EXPECT_LT(distance(valuesOf(x), expected), 1e-11);
    });
  }
}

}  // namespace
}  // namespace gradstep::test
