// A user's broadcast operands and folds on a GPU, and the matrix's methods in a graph.

#include "gpu/Graph.cuh"
#include "support/TemplateChecks.h"

namespace gradstep::test {
namespace {

using P = On<float, true>;
using Wide = On<double, true>;
using GpuTemplates = GpuTest;

TEST_F(GpuTemplates, BroadcastRowsAndColumns) {
  checkBroadcasts<P>();
  checkBroadcasts<Wide>();
}

TEST_F(GpuTemplates, FoldRowsColumnsAndAll) {
  checkFolds<P>();
  checkFolds<Wide>();
}

TEST_F(GpuTemplates, TakeAnyCombiner) { checkCombiners<P>(); }
TEST_F(GpuTemplates, RefuseBadOperandsAndWriteNothing) { checkTemplateRefusals<P>(); }

double sumByLambda(const BaseMatrix& m) {
  return m.fold(aggregate::Sum{}, [](float x) { return x; });
}

double productByLambda(const BaseMatrix& m) {
  return m.fold(aggregate::By{1, [](double a, double b) { return a * b; }}, Itself{});
}

TEST_F(GpuTemplates, APlainLambdaFoldsOnTheCpuAndIsRefusedOnAGpu) {
  const BaseMatrix m = P::row({2, 3});
  EXPECT_EQ(sumByLambda(m.toCpu()), 5);
  EXPECT_EQ(productByLambda(m.toCpu()), 6);
  EXPECT_TRUE(refuses([&] { sumByLambda(m); }, {"fold", "term cannot", "kRunsOnGpu"}));
  EXPECT_TRUE(refuses([&] { productByLambda(m); }, {"fold", "combiner cannot", "kRunsOnGpu"}));
}

TEST_F(GpuTemplates, AllThatNeedNotWaitCanBeCaptured) {
  const Stream stream;
  const StreamScope scope(stream.get());
  BaseMatrix logits = P::zeros(2, 2), turned = P::zeros(2, 2), column = P::zeros(2, 1);
  BaseMatrixT<int32_t> best(2, 1, Device::gpu());
  const Graph graph(stream, [&] {
    logits.setElement(1, 0, -HUGE_VALF);
    turned.transpose(logits);
    turned.softmax(turned);
    best.rowArgMax(logits);
    column.applyRow(aggregate::Max{}, Itself{}, turned);
    EXPECT_TRUE(refuses([&] { logits.getMax(); }, {"captured"}));
    EXPECT_TRUE(refuses([&] { logits.getElement(0, 0); }, {"captured"}));
    EXPECT_TRUE(refuses([&] { logits.fold(aggregate::Sum{}, Itself{}); }, {"captured"}));
    EXPECT_TRUE(refuses([&] { turned.selectRows(logits, best); }, {"captured"}));
  });
  graph.replay();
  EXPECT_TRUE(equals(turned, {1, 0, 0.5, 0.5}));
  EXPECT_TRUE(equals(column, {1, 0.5}));
  EXPECT_EQ(best.getElement(1, 0), 1);
}

}  // namespace
}  // namespace gradstep::test
