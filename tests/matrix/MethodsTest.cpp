// The methods that a trainer is written with, against PyTorch's numbers and at their extremes.

#include "support/Support.h"

namespace gradstep::test {
namespace {

DEVICE_SUITE(Methods, AllPlaces);

/// A case of methods.txt, as matrices in one layout.
template <class P>
struct Inputs {
  using M = typename P::M;
  const ReferenceCase& reference;
  Layout layout;
  size_t height = reference.dims[0];
  size_t width = reference.dims[1];
  const Values& s = reference.scalars;

  M in(size_t k, size_t rows, size_t columns) const {
    return P::matrix(rows, columns, reference.in[k], layout);
  }
  M in(size_t k) const { return in(k, height, width); }
  M blank(size_t rows, size_t columns) const {
    return P::matrix(rows, columns, Values(rows * columns, 99), layout);
  }
  M blank() const { return blank(height, width); }
  auto indices() const {
    return rowsOf({reference.in[1].begin(), reference.in[1].end()}, P::device()).reshaped(2, 3);
  }
};

template <class M>
void setToArgMax(M& column, const M& b) {
  BaseMatrixT<int64_t> indices(b.getHeight(), 1, b.device());
  indices.rowArgMax(b);
  for (size_t i = 0; i < b.getHeight(); ++i)
    column.setElement(i, 0, static_cast<float>(indices.getElement(i, 0)));
}

TYPED_TEST(Methods, GivePyTorchsNumbers) {
  using M = typename TypeParam::M;
  using Call = M (*)(const Inputs<TypeParam>&);
  // `start` makes the matrix `a`, on which the rest is called.
#define METHOD(name, start, ...)           \
  {                                        \
    name, [](const Inputs<TypeParam>& x) { \
      M a = x.start;                       \
      __VA_ARGS__;                         \
      return a;                            \
    }                                      \
  }
  using T = typename TypeParam::T;
  const std::vector<std::pair<std::string, Call>> methods{
      METHOD("sign", blank(), a.sign(x.in(0))),
      METHOD("pow", blank(), a.pow(x.in(0), x.s[0])),
      METHOD("max", blank(), a.max(x.in(0), x.in(1))),
      METHOD("min", in(0), a.min(a, x.in(1))),
      METHOD("relu", blank(), a.relu(x.in(0))),
      METHOD("sigmoid", blank(), a.sigmoid(x.in(0))),
      METHOD("tanh", in(0), a.tanh(a)),
      METHOD("softmax", blank(), a.softmax(x.in(0))),
      METHOD("softmax", in(0), a.softmax(a)),
      METHOD("logSoftmax", blank(), a.logSoftmax(x.in(0))),
      METHOD("logSoftmax", in(0), a.logSoftmax(a)),
      METHOD("reluDerivative", in(0), a.reluDerivative(x.in(1))),
      METHOD("sigmoidDerivative", in(0), a.sigmoidDerivative(x.in(1))),
      METHOD("tanhDerivative", in(0), a.tanhDerivative(x.in(1))),
      METHOD("divRowVector", in(0), a.divRowVector(x.in(1, 1, x.width))),
      METHOD("divColVector", in(0), a.divColVector(x.in(1, x.height, 1))),
      METHOD("applyL1", in(0), a.applyL1(x.in(1), x.s[0], x.s[1])),
      METHOD("applyL2", in(0), a.applyL2(x.in(1), x.s[0], x.s[1])),
      METHOD("getMax", blank(1, 1), a.assign(T(x.in(0).getMax()))),
      METHOD("getMin", blank(1, 1), a.assign(T(x.in(0).getMin()))),
      METHOD("rowMax", blank(x.height, 1), a.rowMax(x.in(0))),
      METHOD("rowMin", blank(x.height, 1), a.rowMin(x.in(0))),
      METHOD("colMax", blank(1, x.width), a.colMax(x.in(0))),
      METHOD("colMin", blank(1, x.width), a.colMin(x.in(0))),
      METHOD("rowArgMax", blank(x.height, 1), setToArgMax(a, x.in(0))),
      METHOD("transpose", blank(x.width, x.height), a.transpose(x.in(0))),
      METHOD("selectRows", blank(6, x.width), a.selectRows(x.in(0), x.indices())),
      METHOD("addToRows", in(0), a.addToRows(x.in(2, 6, x.width), x.indices())),
  };
#undef METHOD

  for (const auto& method : methods) {
    const std::string& name = method.first;
    const std::vector<ReferenceCase> cases = referenceCases(name);
    EXPECT_FALSE(cases.empty()) << name;
    // The others subtract, or start from a rounded input.
    const bool keepsItsDigits = name == "sigmoid" || name == "tanh" || name == "pow";
    forEachIsa(TypeParam::kPlace, [&] {
      for (const ReferenceCase& reference : cases) {
        for (const Layout layout : {Layout{}, Layout{1, 2}, Layout{4, 3}}) {
          const M result = method.second({reference, layout});
          EXPECT_TRUE(
              near(result, reference.out[0], TypeParam::tolerance(), keepsItsDigits ? 0 : 1))
              << name << testing::PrintToString(reference.scalars);
          EXPECT_TRUE(fenceStands(result, layout)) << name;
        }
      }
    });
  }
}

TYPED_TEST(Methods, SigmoidAndTanhKeepTheirDigitsOverTheWholeRange) {
  using Limits = std::numeric_limits<typename TypeParam::T>;
  Values x{Limits::max(), Limits::lowest(), Limits::min()}, sigmoids, tanhs;
  for (const double exponent : randomValues(4000, 1, -12, 10))
    x.push_back(static_cast<float>(std::exp2(exponent)) * (x.size() % 2 == 0 ? 1.0 : -1.0));
  for (const long double each : x) {
    sigmoids.push_back(static_cast<double>(1 / (1 + std::exp(-each))));
    tanhs.push_back(static_cast<double>(std::tanh(each)));
  }
  forEachIsa(TypeParam::kPlace, [&] {
    auto out = TypeParam::zeros(1, x.size());
    out.sigmoid(TypeParam::row(x));
    EXPECT_TRUE(near(out, sigmoids, 3 * Limits::epsilon(), Limits::min()));
    out.tanh(TypeParam::row(x));
    EXPECT_TRUE(near(out, tanhs, 3 * Limits::epsilon(), Limits::min()));
  });
}

TYPED_TEST(Methods, ReluPassesNoGradientWhereItWasOff) {
  auto grad = TypeParam::row({kInf, kNaN, kNaN, 3});
  grad.reluDerivative(TypeParam::row({0, 0, 1, kNaN}));
  EXPECT_TRUE(equals(grad, {0, 0, kNaN, 3}));
}

TYPED_TEST(Methods, TakeEmptyMatrices) {
  for (auto m : {TypeParam::zeros(0, 3), TypeParam::zeros(3, 0)}) {
    auto row = TypeParam::zeros(1, m.getWidth()), column = TypeParam::zeros(m.getHeight(), 1);
    m.softmax(m);
    m.divRowVector(row);
    m.divColVector(column);
    TypeParam::zeros(m.getWidth(), m.getHeight()).transpose(m);
    m.addToRows(m.clone(), rowsOf(std::vector<int64_t>(m.getHeight())));
    m.selectRows(m.clone(), rowsOf(std::vector<int64_t>(m.getHeight())));
    row.colMin(m);
    column.rowMax(m);
    EXPECT_TRUE(equals(row, Values(m.getWidth(), kInf)));
    EXPECT_TRUE(equals(column, Values(m.getHeight(), -kInf)));
    EXPECT_TRUE(equals(Values{m.getMax(), m.getMin(), m.getAbsMax()}, {-kInf, kInf, 0}));
  }
}

TYPED_TEST(Methods, RefuseBadArgumentsAndWriteNothing) {
  auto m = TypeParam::filled(2, 3, 1);
  const auto other = TypeParam::zeros(2, 2);
  EXPECT_TRUE(refuses([&] { m.getElement(2, 0); }, {"getElement", "(2, 0)", "2 x 3"}));
  EXPECT_TRUE(refuses([&] { m.setElement(0, 3, 5); }, {"setElement", "(0, 3)"}));
  EXPECT_TRUE(refuses([&] { m.pow(m, kNaN); }, {"pow", "p must be finite"}));
  EXPECT_TRUE(refuses([&] { m.softmax(other); }, {"softmax", "b is 2 x 2"}));
  EXPECT_TRUE(refuses([&] { m.subMatrix(0, 2, 0, 2).logSoftmax(m.subMatrix(0, 2, 1, 3)); },
                      {"logSoftmax", "overlaps"}));
  EXPECT_TRUE(refuses([&] { m.transpose(other); }, {"transpose", "must be 2 x 2"}));
  auto square = m.subMatrix(0, 2, 0, 2);
  EXPECT_TRUE(refuses([&] { square.transpose(square); }, {"transpose", "overlaps"}));
  EXPECT_TRUE(refuses([&] { m.rowMax(other); }, {"rowMax", "must be 2 x 1"}));
  EXPECT_TRUE(refuses([&] { m.divColVector(other); }, {"divColVector", "must be 2 x 1"}));
  EXPECT_TRUE(refuses([&] { m.applyL2(other, 1, 1); }, {"applyL2", "lr is 2 x 2"}));
  EXPECT_TRUE(refuses([&] { m.applyL1(m, -1, 1); }, {"applyL1", "learningRate"}));
  EXPECT_TRUE(equals(m, Values(6, 1)));
}

TEST(Elements, OfAReadOnlyMatrixCanOnlyBeRead) {
  const std::array<int16_t, 4> data{1, 2, 3, 4};
  CpuMatrixT<int16_t> fixed(data.data(), 2, 1, 2);
  EXPECT_EQ(fixed.getElement(1, 0), 3);
  EXPECT_TRUE(refuses([&] { fixed.setElement(1, 0, 9); }, {"setElement", "read-only"}));
}

DEVICE_SUITE(NarrowMethods, NarrowPlaces);

TYPED_TEST(NarrowMethods, FindExtremesAndMoveElements) {
  const auto m = TypeParam::matrix(2, 3, {-1, 4, 4, -7, -2, -3}, {1, 2});
  auto column = TypeParam::zeros(2, 1), turned = TypeParam::zeros(3, 2);
  column.rowMax(m);
  EXPECT_TRUE(equals(column, {4, -2}));
  EXPECT_EQ(m.getMin(), -7);
  BaseMatrixT<int32_t> best(2, 1, TypeParam::device());
  best.rowArgMax(m);
  turned.transpose(m);
  turned.setElement(1, 0, 0.5F);
  auto picked = TypeParam::zeros(2, 2);
  picked.selectRows(turned, best);
  EXPECT_TRUE(equals(picked, {0.5, -2, 0.5, -2}));
}

}  // namespace
}  // namespace gradstep::test
