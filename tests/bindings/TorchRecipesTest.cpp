// TorchOptimizer with the newer recipes: the option matrices, and a model's state. The manual's
// fragments are here too; tests/manual/snippets.py copies what lies between the markers.

#include <gradstep/TorchOptimizer.h>
#include <gtest/gtest.h>
#include <torch/cuda.h>
#include <torch/serialize.h>

#include <sstream>

#include "Refuses.h"

namespace {

using gradstep::TorchOptimizer;
using gradstep::TorchOptions;

class Recipes : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (options.device().is_cuda() && !(torch::cuda::is_available() && gradstep::gpuAvailable()))
      GTEST_SKIP();
  }

  const torch::TensorOptions options = torch::dtype(torch::kDouble).device(GetParam());
};
INSTANTIATE_TEST_SUITE_P(, Recipes, testing::Values("cpu", "cuda"),
                         [](const auto& each) { return each.param; });

void resume(TorchOptimizer& to, const TorchOptimizer& from) {
  std::stringstream archive;
  torch::save(from, archive);
  torch::load(to, archive);
}

torch::Tensor& dOf(TorchOptimizer& optimizer, const torch::Tensor& parameter) {
  return dynamic_cast<gradstep::TorchState&>(*optimizer.state().at(parameter.unsafeGetTensorImpl()))
      .tensors.at("d");
}

TEST_P(Recipes, ExpertsAreRefusedUntilTheGroupSaysWhatTheyHoldAndAnArchiveKeepsThat) {
  const gradstep::Muon muon{.learningRate = 1, .weightDecay = 0};
  const torch::Tensor experts = torch::zeros({2, 4, 1}, options).requires_grad_(true);
  const std::vector params{experts};
  EXPECT_TRUE(refuses([&] { TorchOptimizer(params, muon); }, "[2, 4, 1]"));
  EXPECT_TRUE(
      refuses([&] { TorchOptimizer(params, TorchOptions(muon).matrices(3)); }, "3 matrices"));
  EXPECT_TRUE(
      refuses([&] { TorchOptimizer(params, TorchOptions(gradstep::Lion{}).matrices(2)); }, "lion"));
  TorchOptimizer optimizer(params, TorchOptions(muon).matrices(1));
  resume(optimizer, TorchOptimizer(params, TorchOptions(muon).matrices(2)));
  experts.mutable_grad() = torch::tensor({1.0, 90.0}, options).view({2, 1, 1}).repeat({1, 4, 1});
  optimizer.step();
  // Five iterations take a singular value of 1 to this. Each element is half of it, and k is 2.
  EXPECT_TRUE(experts.allclose(torch::full_like(experts, -0.6964364094697522), 0, 1e-11));
}

TEST_P(Recipes, ProdigyKeepsOneDThroughRestsLatecomersAndAnArchive) {
  const gradstep::Prodigy settings{
      .beta1 = 0, .beta2 = 0, .beta3 = 0.5, .epsilon = 0, .d0 = 1, .dCoef = 3};
  const std::vector params{torch::zeros({1}, options), torch::zeros({1}, options)};
  const auto step = [&](TorchOptimizer& optimizer, size_t only) {
    optimizer.zero_grad();
    params[only].mutable_grad() = torch::ones({1}, options);
    optimizer.step();
  };
  TorchOptimizer first(params, settings), second(params, gradstep::Prodigy{});
  // Each step is d. The second has a numerator of 1 and an s of 1.5, so d becomes 2.
  step(first, 0), step(first, 0);
  EXPECT_EQ(params[0].item<double>(), -2);
  // The other tensor's s of 4 then gives a smaller estimate.
  step(first, 1);
  EXPECT_EQ(params[1].item<double>(), -2);
  resume(second, first);
  // The numerator is 0.25 + 4 * 2, and s is 2 + 4.
  step(second, 1);
  EXPECT_EQ(dOf(second, params[0]).item<double>(), 3 * 8.25 / 6);
  EXPECT_TRUE(dOf(second, params[0]).is_same(dOf(second, params[1])));

  dOf(second, params[0]) = torch::ones({}, options);
  EXPECT_TRUE(refuses([&] { step(second, 0); }, "whole model"));
  EXPECT_TRUE(refuses([&] { first.stepInBackward(); }, "prodigy"));

  // Its moments are scaled by d, so AdamW starts afresh.
  first.param_groups()[0].set_options(TorchOptions(gradstep::AdamW{1, 0.9, 0.999, 0, 0}).clone());
  const auto before = params[0].item<double>();
  step(first, 0);
  EXPECT_NEAR(params[0].item<double>(), before - 1, 1e-12);
}

TEST_P(Recipes, TheManualsMixedRecipe) {
  const torch::Tensor bias = torch::zeros({1}, options), weight = torch::zeros({1, 1}, options);
  bias.mutable_grad() = torch::full_like(bias, 3);
  weight.mutable_grad() = torch::full_like(weight, 4);
  const std::vector theRest{bias}, hiddenMatrices{weight};
  // [mixed]
  gradstep::TorchOptimizer optimizer(theRest, gradstep::AdamW{.learningRate = 3e-4},
                                     {.stateStorage = gradstep::StateStorage::k8Bit});
  const gradstep::Muon muon{.learningRate = 0.02};
  optimizer.add_param_group({hiddenMatrices, std::make_unique<gradstep::TorchOptions>(muon)});

  const double norm = optimizer.stepWith({.maxGradNorm = 1.0}).gradNorm();  // clips in the step
  // [mixed]
  EXPECT_NEAR(norm, 5, 1e-12);
  EXPECT_NEAR(bias.item<double>(), -3e-4, 1e-10);
  EXPECT_NEAR(weight.item<double>(), -0.02 * 0.6964364094697522, 1e-11);
}

TEST_P(Recipes, TheManualsEditOfState) {
  const torch::Tensor weight = torch::ones({1}, options.dtype(torch::kBFloat16));
  weight.mutable_grad() = torch::ones_like(weight);
  TorchOptimizer optimizer(std::vector{weight},
                           torch::optim::AdamWOptions(0x1p-12).weight_decay(0));
  optimizer.step();
  // [state]
  auto& state = *optimizer.state().at(weight.unsafeGetTensorImpl());
  dynamic_cast<torch::optim::AdamWParamState&>(state).exp_avg().zero_();
  const at::Tensor remainder = dynamic_cast<gradstep::TorchState&>(state).tensors.at("remainder");
  // [state]
  EXPECT_EQ(remainder.item<int>(), -4096);  // floats just below 1 are 2^-24 apart
  weight.mutable_grad().zero_();
  optimizer.step();
  EXPECT_EQ(remainder.item<int>(), -4096);
}

}  // namespace
