// The manual's fragments on Optimizer. snippets.py copies what lies between the markers.

#include "support/NewtonSchulz.h"

namespace gradstep::test {
namespace {

using P = On<float, false>;

TEST(Manual, Groups) {
  const BaseMatrix filter = P::row({0}), filterGrad = P::row({2});
  const BaseMatrix head = P::row({0}), headGrad = P::row({2});
  // [groups]
  Optimizer optimizer(AdamW{.learningRate = 3e-4});  // makes the group "default"
  optimizer.addGroup("convs", Sgd{.learningRate = 0.5, .momentum = 0.9});
  optimizer.add("conv.weight", filter, filterGrad, {.group = "convs"});
  optimizer.add("head.weight", head, headGrad);

  optimizer.setLearningRate("convs", 0.3);
  optimizer.setSchedule("convs", Schedule::linear(10));
  // [groups]
  optimizer.step();
  optimizer.step();
  EXPECT_TRUE(near(filter, {-0.3 * 2 - 0.27 * 3.8}, 1e-6));
  EXPECT_TRUE(near(head, {-6e-4}, 1e-4, 0));
}

TEST(Manual, LossScaling) {
  const BaseMatrix w = P::row({0});
  BaseMatrix grad = P::row({0});
  const auto backward = [&](double scale) { grad.assign(float(2 * scale)); };
  Optimizer optimizer(Sgd{.learningRate = 1});
  optimizer.add("w", w, grad);
  // [loss-scaling]
  optimizer.setLossScaler({});      // the scale starts at 65536
  backward(optimizer.lossScale());  // your backward pass multiplies the loss by it
  optimizer.step();                 // divides by it, and skips the step if a gradient overflowed
  // [loss-scaling]
  EXPECT_TRUE(equals(grad, {2 * 65536}));
  EXPECT_TRUE(equals(w, {-2}));
}

TEST(Manual, Gradients) {
  const BaseMatrix fc = P::row({0}), head = P::row({0}), extra = P::row({0}), newGrad = P::row({5});
  Optimizer optimizer(Sgd{.learningRate = 1});
  optimizer.add("fc.weight", fc, P::row({1}));
  optimizer.add("head.weight", head, P::row({1}));
  // [gradients]
  optimizer.setGrad("fc.weight", newGrad);   // the gradient is now in this matrix
  optimizer.dropGrad("head.weight");         // steps leave it alone until the next setGrad
  optimizer.addWithoutGrad("extra", extra);  // adds a tensor that has no gradient yet
  // [gradients]
  optimizer.step();
  EXPECT_TRUE(equals(Values{fc.getSum(), head.getSum(), extra.getSum()}, {-5, 0, 0}));
}

TEST(Manual, State) {
  const BaseMatrix mine = P::row({10}), w = P::row({0}), g = P::row({1});
  const BaseMatrix myM = P::row({0}), myV = P::row({0});
  Optimizer optimizer(Adam{});
  optimizer.add("fc1", P::row({0}), P::row({2}));
  // [state]
  BaseMatrix v = optimizer.state("fc1", "v");  // a handle, which you may read and write
  optimizer.setState("fc1", "m", mine);        // m is now your matrix, with what that holds
  optimizer.add("fc2", w, g, {.state = {{"m", myM}, {"v", myV}}});  // yours from the start
  // [state]
  optimizer.step();
  EXPECT_TRUE(near({v.getSum(), mine.getSum(), myM.getSum(), myV.getSum()},
                   {0.004, 9.2, 0.1, 0.001}, 1e-5, 0));
}

TEST(Manual, Resizing) {
  Optimizer optimizer(Sgd{.momentum = 0.9});
  optimizer.add("points", P::zeros(3, 1), P::matrix(3, 1, {1, 2, 3}));
  optimizer.step();
  const BaseMatrix newValue = P::zeros(4, 1), newGrad = P::zeros(4, 1);
  // [resizing]
  const int64_t oldRows[] = {0, 2, 2, -1};  // drop row 1, copy row 2, and add a fresh one
  optimizer.resize("points", newValue, newGrad, CpuMatrixT<int64_t>(oldRows, 1, 4));
  // [resizing]
  EXPECT_TRUE(equals(optimizer.state("points", "m"), {1, 3, 3, 0}));
}

TEST(Manual, AGroupForTables) {
  const BaseMatrix table = P::zeros(2, 2);
  // [tables]
  Optimizer optimizer(Adam{});
  optimizer.addGroup("tables", RowwiseAdagrad{.learningRate = 0.1});
  optimizer.addSparse("embedding", table, {.group = "tables"});
  // [tables]
  optimizer.addSparseGrad("embedding", rowsOf({1}), P::row({1, 7}));
  optimizer.step();
  EXPECT_TRUE(near(table, {0, 0, -0.02, -0.14}, 1e-6));
}

TEST(Manual, ClippingInTheBackwardPass) {
  const BaseMatrix a = P::row({0}), b = P::row({0});
  Optimizer optimizer(Sgd{.learningRate = 1});
  optimizer.addWithoutGrad("a", a);
  optimizer.addWithoutGrad("b", b);
  const auto backward = [&] {
    optimizer.update("b", P::row({4}));
    optimizer.update("a", P::row({3}));
  };
  // [two-passes]
  optimizer.beginStep({.normOnly = true});  // update() now only measures
  backward();
  const double norm = optimizer.endStep().gradNorm();

  optimizer.beginStep({.maxGradNorm = 1.0, .gradNorm = norm});
  backward();
  optimizer.endStep();
  // [two-passes]
  EXPECT_TRUE(near({a.getSum(), b.getSum()}, {-0.6, -0.8}, 1e-5));

  // [adaptive-clip]
  optimizer.setAdaptiveClip({.ratio = 1.05});
  // [adaptive-clip]
  optimizer.beginStep();
  backward();
  optimizer.endStep();
  EXPECT_TRUE(near({a.getSum(), b.getSum()}, {-1.6, -1.8}, 1e-5));
}

TEST(Manual, FusedMatrices) {
  const Values start = randomValues(48, 1);
  const BaseMatrix weight = P::zeros(12, 4), grad = P::matrix(12, 4, start);
  Optimizer optimizer(Muon{.learningRate = 1});
  // [matrices]
  optimizer.add("qkv.weight", weight, grad, {.matrices = 3});
  // [matrices]
  optimizer.step();
  Values last = plainNewtonSchulz({start.begin() + 32, start.end()}, 4);
  for (double& each : last) each = -each;
  EXPECT_TRUE(near(weight.subRowMatrix(8, 12), last, 1e-4));
}

TEST(Manual, CautiousSteps) {
  // [cautious]
  Optimizer optimizer(AdamW{.learningRate = 3e-4, .cautious = true, .cautiousDecay = true});
  // [cautious]
  const BaseMatrix w = P::row({0});
  optimizer.add("w", w, P::row({1}));
  optimizer.step();
  optimizer.setGrad("w", P::row({-0.1}));  // against the momentum
  optimizer.step();
  EXPECT_TRUE(near(w, {-3e-4}, 1e-4, 0));
}

TEST(Manual, StochasticRounding) {
  std::vector<bfloat16> weights(size_t{768} * 768, bfloat16(1.0F)), gradients = weights;
  // [stochastic]
  Optimizer optimizer(AdamW{}, {.rounding = Rounding::kStochastic, .seed = 1});
  optimizer.add("w", CpuMatrixT<bfloat16>(weights.data(), 768, 768),
                CpuMatrixT<bfloat16>(gradients.data(), 768, 768));
  // [stochastic]
  optimizer.step();
  const double mean = CpuMatrixT<bfloat16>(weights.data(), 768, 768).getSum() / (768 * 768);
  EXPECT_NEAR(mean, 1 - 1e-3 - 1e-5, 2e-5);
}

TEST(Manual, MasterWeights) {
  const auto w = On<bfloat16, false>::row({1});
  Optimizer optimizer(Sgd{.learningRate = 0x1p-12});
  optimizer.add("w", w, P::row({1}));
  optimizer.step();
  // [master]
  BaseMatrix weights = optimizer.readState("w", "master");  // a float copy, with all the digits
  weights.mulScalar(0.5);
  optimizer.writeState("w", "master", weights);  // sets the values and their remainders
  // [master]
  EXPECT_TRUE(equals(w, {0.5}));
  EXPECT_TRUE(equals(optimizer.readState("w", "master"), {0.5 - 0x1p-13}));
}

TEST(Manual, BuffersNotesAndLooseLoads) {
  const TemporaryDirectory directory;
  const std::filesystem::path path = directory / "run";
  BaseMatrix mean = P::filled(1, 64, 3);
  Optimizer optimizer(Sgd{.learningRate = 1});
  optimizer.add("w", P::row({0}), P::row({1}));
  // [buffers]
  optimizer.addBuffer("bn.mean", mean, {.shape = {64}});  // saved and loaded, but never stepped
  optimizer.setNote("position", "1234");                  // any UTF-8 text
  optimizer.save(path);

  optimizer.load(path);
  const int64_t position = std::stoll(optimizer.note("position"));
  // [buffers]
  EXPECT_EQ(position, 1234);
  EXPECT_EQ(readNotes(path).at("position"), "1234");
  EXPECT_TRUE(refuses([&] { readNotes(directory / "none"); }, {"readNotes", "none"}));

  mean.zero();
  optimizer.add("head", P::row({0}), P::row({1}));
  optimizer.setLearningRate(0.5);
  // [loose-load]
  const LoadReport loaded = optimizer.load(path, {.keepSettings = true, .strict = false});
  // [loose-load]
  EXPECT_EQ(loaded.missing, std::vector<std::string>{"head"});
  EXPECT_EQ(optimizer.learningRate(), 0.5);
  EXPECT_TRUE(equals(mean, Values(64, 3)));
}

TEST(Manual, WeightsWithoutAnOptimizer) {
  const TemporaryDirectory directory;
  const std::filesystem::path& folder = directory.path();
  Weights original;
  original.add("wte.weight", P::row({7}));
  original.add("h.0.mlp.c_fc.weight", P::matrix(2, 3, {1, 2, 3, 4, 5, 6}));
  original.save(folder / "model.safetensors");
  const BaseMatrix table = P::row({0}), matrix = P::zeros(3, 2);
  // [weights]
  Weights weights;
  weights.add("wte.weight", table);
  weights.add("h.0.mlp.c_fc.weight", matrix, {.order = Order::kTransposed});
  weights.load(folder);
  weights.save(folder / "tied.safetensors", {.aliases = {{"lm_head.weight", "wte.weight"}}});
  // [weights]
  EXPECT_TRUE(equals(table, {7}));
  EXPECT_TRUE(equals(matrix, {1, 4, 2, 5, 3, 6}));
  EXPECT_EQ(listWeights(folder / "tied.safetensors").at(1).name, "lm_head.weight");
}

}  // namespace
}  // namespace gradstep::test
