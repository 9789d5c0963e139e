#include "support/Support.h"

namespace gradstep::test {
namespace {

constexpr std::array kOrders{2.0, 1.0, 3.0, 4.0, 0.5, 0.1, 10.0, 0.0, -1.0, -2.5, kInf, -kInf};

double plainNorm(const Values& slice, double p) {
  long double sum = 0;
  double largest = 0;
  double smallest = kInf;
  for (const double x : slice) {
    sum += p == 0 ? x != 0 : std::isfinite(p) ? std::pow(std::abs(x), p) : 0;
    largest = std::max(largest, std::abs(x));
    smallest = std::min(smallest, std::abs(x));
  }
  if (!std::isfinite(p)) return p > 0 ? largest : smallest;
  return static_cast<double>(p == 0 ? sum : std::pow(sum, 1.0L / p));
}

/// Along the middle axis of three.
Values plainNorms(const Values& x, const Shape& dims, double p) {
  Values norms;
  for (size_t slice = 0; slice < dims[0] * dims[2]; ++slice) {
    Values elements;
    for (size_t i = 0; i < dims[1]; ++i)
      elements.push_back(x[(slice / dims[2] * dims[1] + i) * dims[2] + slice % dims[2]]);
    norms.push_back(plainNorm(elements, p));
  }
  return norms;
}

struct Result {
  Values y;
  Values dx;
};

/// `dout` defaults to ones.
Result normAndGradient(const AnyMatrix& x, const PNormOptions& options, Values dout = {}) {
  const Place place{viewOf(x).type, x.useGpu()};
  Result result;
  visitMatrix(x, [&]<class M>(const M& typed) {
    size_t count = 1;
    for (const size_t dim : pNormShape(typed, options)) count *= dim;
    dout.resize(count, 1);
    const M y(place.matrix(count, 1, Values(count, 7), {1, 1}));
    const M dx(place.matrix(x.getHeight(), x.getWidth(), Values(x.getElementCnt(), 7), {2, 1}));
    pNorm(y, typed, options);
    pNormGrad(dx, typed, y, M(place.matrix(1, count, dout)), options);
    EXPECT_TRUE(fenceStands(y, {1, 1}));
    EXPECT_TRUE(fenceStands(dx, {2, 1}));
    result = {valuesOf(y), valuesOf(dx)};
  });
  return result;
}

DEVICE_SUITE(PNorm, AllPlaces);

TYPED_TEST(PNorm, MatchesPyTorch) {
  const std::vector<ReferenceCase> cases = referenceCases("pNorm");
  ASSERT_EQ(cases.size(), 16U);
  for (const auto& [dims, scalars, in, out, settings] : cases) {
    const PNormOptions options{
        .porder = scalars[0], .axis = static_cast<int>(scalars[1]), .dims = dims};
    const Result result = normAndGradient(TypeParam::row(in[0]), options, in[1]);
    EXPECT_TRUE(near(result.y, out[0], TypeParam::tolerance())) << scalars[0];
    EXPECT_TRUE(near(result.dx, out[1], TypeParam::tolerance())) << scalars[0];
  }
}

TYPED_TEST(PNorm, MatchesThePlainFormulaOnAnyAxisAndLayout) {
  const std::vector<Shape> shapes{{1, 1, 1},    {5, 37, 1},   {1, 40001, 1},
                                  {300, 3, 1},  {1, 9, 2100}, {3, 70, 5},
                                  {1, 9000, 3}, {2, 600, 70}, {40, 2, 33}};
  for (const Shape& dims : shapes) {
    const Values x = randomValues(dims[0] * dims[1] * dims[2], dims[1]);
    for (const double p : kOrders) {
      if (p == 0.1 && dims[1] > 1000) continue;  // the norm would not fit in a float
      const Values expected = plainNorms(x, dims, p);
      forEachIsa(TypeParam::kPlace, [&] {
        for (const Layout layout : {Layout{}, Layout{1, 2}}) {
          const auto y = TypeParam::zeros(1, expected.size());
          pNorm(y, TypeParam::matrix(dims[1], dims[0] * dims[2], x, layout),
                {.porder = p, .axis = 1, .dims = dims});
          EXPECT_TRUE(near(y, expected, TypeParam::tolerance(), 0)) << p << detail::textOf(dims);
        }
      });
    }
  }
}

TYPED_TEST(PNorm, TheGradientMatchesFiniteDifferences) {
  const Shape dims{2, 5, 3};
  Values x = randomValues(30, 1, 0.5, 2);
  for (size_t i = 0; i < x.size(); i += 2) x[i] = -x[i];
  const Values dout = randomValues(6, 2);
  for (const double p : kOrders) {
    Values expected;
    for (size_t i = 0; i < x.size(); ++i) {
      const size_t slice = i / 15 * 3 + i % 3;
      const auto shifted = [&](double by) {
        Values moved = x;
        moved[i] += by;
        return plainNorms(moved, dims, p)[slice];
      };
      expected.push_back(dout[slice] * (shifted(1e-5) - shifted(-1e-5)) / 2e-5);
    }
    forEachIsa(TypeParam::kPlace, [&] {
      const Result result = normAndGradient(TypeParam::matrix(6, 5, x, {0, 1}),
                                            {.porder = p, .axis = -2, .dims = dims}, dout);
      EXPECT_TRUE(near(result.dx, expected, 1e-5)) << p;
    });
  }
}

TYPED_TEST(PNorm, HandlesZerosTiesAndNans) {
  const auto expect = [](double p, const Values& x, double y, const Values& dx, double dout = 1) {
    const Result result = normAndGradient(TypeParam::row(x), {.porder = p}, {dout});
    EXPECT_TRUE(near(result.y, {y}, TypeParam::tolerance())) << p;
    EXPECT_TRUE(near(result.dx, dx, TypeParam::tolerance())) << p;
  };
  expect(2, {3, 4}, 5, {0.6, 0.8});
  expect(kInf, {5, -5, 1}, 5, {0.5, -0.5, 0});
  expect(-kInf, {5, -1, 1}, 1, {0, -0.5, 0.5});
  expect(0.5, {0, -4}, 4, {0, -1});
  expect(-2, {0, 3}, 0, {0, 0});
  expect(0, {0, 3, -1}, 2, {0, 0, 0});
  expect(2, {1e-13, 0}, 1e-13, {0, 0});
  expect(2, {kInf, 1}, kInf, {kNaN, kNaN});
  expect(3, {kInf, 0}, kInf, {kNaN, kNaN});
  expect(-1, {kInf, 2}, 2, {0, 1});
  expect(2, {3, 0}, 3, {kNaN, kNaN}, kNaN);
  for (const double p : kOrders) {
    expect(p, {0, 0}, 0, {0, 0});
    expect(p, {0, kNaN, kInf}, kNaN, {kNaN, kNaN, kNaN});
  }
}

TYPED_TEST(PNorm, IsWithinAFewRoundingsAtEveryRatioOfTwoElements) {
  constexpr size_t kPairs = 20000;
  Values x = randomValues(2 * kPairs, 1, 0.5, 1);
  for (size_t i = 0; i < kPairs; ++i) x[2 * i] = std::ldexp(x[2 * i], -static_cast<int>(i % 12));
  for (const double p : {0.5, 0.7, 1.1, 1.5, 2.5, 2.7, 3.5, 7.3, 300.0, -2.5}) {
    const auto y = TypeParam::zeros(1, kPairs);
    pNorm(y, TypeParam::matrix(kPairs, 2, x), {.porder = p});
    EXPECT_TRUE(near(y, plainNorms(x, {kPairs, 2, 1}, p), TypeParam::tolerance() / 10, 0)) << p;
  }
}

TYPED_TEST(PNorm, NeitherOverflowsNorUnderflows) {
  const bool wide = std::is_same_v<typename TypeParam::T, double>;
  for (const double size : wide ? Values{1e300, 1e-300} : Values{1e20, 1e36, 1e-25, 1e-2}) {
    for (const double p : {2.0, 3.0, 4.0, 10.0, -4.0, 0.25}) {
      const Result result =
          normAndGradient(TypeParam::row({3 * size, -4 * size}), {.porder = p, .epsilon = 0});
      const double y = plainNorm({3, 4}, p);
      EXPECT_TRUE(near(result.y, {y * size}, TypeParam::tolerance(), 0)) << p << ' ' << size;
      EXPECT_TRUE(near(result.dx, {std::pow(3 / y, p - 1), -std::pow(4 / y, p - 1)},
                       TypeParam::tolerance()))
          << p << ' ' << size;
    }
  }
}

TYPED_TEST(PNorm, GivesTheSameBitsOnAnyThreads) {
  const size_t height = TypeParam::kPlace.gpu ? 20 : 1200;
  const auto x = TypeParam::matrix(height, 301, randomValues(height * 301, 1));
  for (const int axis : {0, 1}) {
    EXPECT_TRUE(
        sameOnAnyThreads([&] { return normAndGradient(x, {.porder = 2.5, .axis = axis}).dx; }));
  }
}

TYPED_TEST(PNorm, KnowsItsShapeAndAcceptsEmptyAxes) {
  const auto x = TypeParam::zeros(6, 4);
  EXPECT_EQ(pNormShape(x), Shape{6});
  EXPECT_EQ(pNormShape(x, {.axis = 1, .keepdim = true, .dims = {2, 3, 4}}), (Shape{2, 1, 4}));
  EXPECT_EQ(pNormShape(x, {.dims = {24}}), Shape{});
  for (const double p : {0.0, 1.0, 2.0, 3.0, kInf}) {
    EXPECT_TRUE(equals(normAndGradient(TypeParam::zeros(2, 0), {.porder = p}).y, {0, 0}));
    EXPECT_TRUE(equals(normAndGradient(TypeParam::zeros(0, 2), {.porder = p}).y, {}));
  }
}

TYPED_TEST(PNorm, RefusesBadArgumentsAndWritesNothing) {
  const auto x = TypeParam::filled(2, 3, 1);
  const auto y = TypeParam::row({7, 7});
  EXPECT_TRUE(refuses([&] { pNorm(y, x, {.axis = 2}); }, {"pNorm", "axis 2", "[2, 3]"}));
  EXPECT_TRUE(refuses([&] { pNorm(y, x, {.axis = -3}); }, {"axis -3"}));
  EXPECT_TRUE(refuses([&] { pNorm(y, x, {.axis = 0}); }, {"out is 1 x 2", "3 elements"}));
  EXPECT_TRUE(refuses([&] { pNorm(y, x, {.porder = kNaN}); }, {"porder"}));
  EXPECT_TRUE(refuses([&] { pNorm(y, x, {.epsilon = -1}); }, {"epsilon"}));
  EXPECT_TRUE(refuses([&] { pNorm(y, x, {.dims = {2, 4}}); }, {"dims [2, 4]"}));
  EXPECT_TRUE(refuses([&] { pNorm(y, TypeParam::zeros(2, 0), {.porder = -1}); }, {"length is 0"}));
  EXPECT_TRUE(refuses([&] { pNorm(x.subMatrix(0, 1, 0, 2), x); }, {"overlaps"}));
  EXPECT_TRUE(refuses([&] { pNormGrad(y, x, y, y); }, {"pNormGrad", "dx is 1 x 2"}));
  EXPECT_TRUE(refuses([&] { pNormGrad(x.clone(), x, y, x); }, {"dout is 2 x 3"}));
  EXPECT_TRUE(equals(y, {7, 7}));
}

DEVICE_SUITE(NarrowNorms, NarrowPlaces);

TYPED_TEST(NarrowNorms, AreTakenInFloatAndRoundedOnce) {
  const auto x = TypeParam::matrix(3, 1001, randomValues(3003, 1), {1, 2});
  const Values stored = valuesOf(x);
  EXPECT_TRUE(near({x.getNorm2(), x.getAbsSum(), x.getAbsMax(), x.dot(x)},
                   {plainNorm(stored, 2), plainNorm(stored, 1), plainNorm(stored, kInf),
                    std::pow(plainNorm(stored, 2), 2)},
                   3e-6));
  for (const double p : {1.0, 2.0, 3.0, kInf}) {
    EXPECT_TRUE(
        near(normAndGradient(x, {.porder = p}).y, plainNorms(stored, {3, 1001, 1}, p), 0x1p-8, 0));
  }
  EXPECT_TRUE(near(normAndGradient(TypeParam::row({3, 4}), {}).dx, {0.6, 0.8}, 0x1p-8));
}

}  // namespace
}  // namespace gradstep::test
