// Step by step against libtorch's own optimizers, on each device.

#include <gradstep/TorchOptimizer.h>
#include <gtest/gtest.h>
#include <torch/torch.h>

#include <sstream>

#include "Refuses.h"

namespace {

namespace optim = torch::optim;
using gradstep::TorchOptimizer;

/// It has a channels-last filter, a frozen bias, a layer that is used at every other step, and an
/// embedding whose gradient may be sparse.
struct Net : torch::nn::Module {
  torch::nn::Conv2d conv = register_module("conv", torch::nn::Conv2d(3, 4, 3));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(36, 2));
  torch::nn::Linear seldom = register_module("seldom", torch::nn::Linear(2, 2));
  torch::nn::Embedding table;

  Net(torch::Device device, bool sparse)
      : table(register_module(
            "table", torch::nn::Embedding(torch::nn::EmbeddingOptions(9, 2).sparse(sparse)))) {
    torch::manual_seed(1);
    const torch::NoGradGuard guard;
    for (torch::Tensor& each : parameters()) each.normal_(0, 0.3);
    to(device, torch::kDouble);
    conv->weight.set_data(conv->weight.contiguous(torch::MemoryFormat::ChannelsLast));
    conv->bias.requires_grad_(false);
  }

  torch::Tensor backward(int step) {
    torch::manual_seed(step);
    const torch::Tensor images = torch::randn({6, 3, 5, 5}).to(head->weight.options());
    torch::Tensor out = head(conv(images).tanh().flatten(1));
    if (step % 3 != 2) out = out + table(torch::randint(9, {6}).to(images.device()));
    if (step % 2 == 1) out = seldom(out);
    torch::Tensor loss = (out - 1).square().mean();
    loss.backward();
    return loss;
  }

  void fit(optim::Optimizer& optimizer, int first, int last) {
    for (int step = first; step <= last; ++step) {
      optimizer.zero_grad();
      backward(step);
      optimizer.step();
    }
  }
};

testing::AssertionResult alike(const Net& ours, const Net& theirs, double tolerance) {
  for (const auto& each : theirs.named_parameters()) {
    const torch::Tensor mine = ours.named_parameters()[each.key()].to(each.value());
    const auto error = (mine - each.value()).abs().max().item<double>();
    if (!(error <= tolerance))
      return testing::AssertionFailure() << each.key() << " is off by " << error;
  }
  return testing::AssertionSuccess();
}

class Libtorch : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (device.is_cuda() && !(torch::cuda::is_available() && gradstep::gpuAvailable()))
      GTEST_SKIP();
  }

  template <class Theirs, class Options>
  void expectTheSameRun(const Options& options, bool sparse) {
    const auto groupsOf = [&options](Net& net) {
      auto own = std::make_unique<Options>(options);
      own->lr(0.003);
      return TorchOptimizer::Groups{{net.conv->parameters(), std::move(own)},
                                    {net.seldom->parameters()},
                                    {net.table->parameters()}};
    };
    Net ours(device, sparse), theirs(device, sparse);
    TorchOptimizer mine(groupsOf(ours), options);
    // libtorch's Adagrad cannot take a group later, so there the head is only frozen until then.
    TorchOptimizer::Groups all = groupsOf(theirs);
    all.emplace_back(theirs.head->parameters());
    Theirs reference(all, options);
    optim::StepLR mySchedule(mine, 4, 0.5), theirSchedule(reference, 4, 0.5);
    for (int step = 0; step < 12; ++step) {
      if (step == 3) mine.add_param_group({ours.head->parameters()});
      for (torch::Tensor& each : theirs.head->parameters()) each.requires_grad_(step >= 3);
      if (step == 6) {
        ours.conv->bias.requires_grad_(true);
        theirs.conv->bias.requires_grad_(true);
      }
      ours.zero_grad();
      theirs.zero_grad();
      ours.fit(mine, step, step);
      theirs.fit(reference, step, step);
      mySchedule.step();
      theirSchedule.step();
      ASSERT_TRUE(alike(ours, theirs, 1e-11)) << "step " << step;
    }
    EXPECT_FALSE(alike(ours, Net(device, sparse), 1e-3));
  }

  /// Each goes on from the other's archive.
  template <class Theirs, class Options>
  void expectArchivesToMove(const Options& options) {
    Net ours(device, false), theirs(device, false), unbroken(device, false);
    Theirs reference(unbroken.parameters(), options);
    unbroken.fit(reference, 0, 7);
    TorchOptimizer mine(ours.parameters(), options);
    Theirs other(theirs.parameters(), options);
    ours.fit(mine, 0, 3);
    theirs.fit(other, 0, 3);
    std::stringstream fromOurs, fromTheirs;
    torch::save(mine, fromOurs);
    torch::save(other, fromTheirs);
    TorchOptimizer mineAgain(ours.parameters(), Options(1));
    Theirs otherAgain(theirs.parameters(), Options(1));
    torch::load(mineAgain, fromTheirs);
    torch::load(otherAgain, fromOurs);
    ours.fit(mineAgain, 4, 7);
    theirs.fit(otherAgain, 4, 7);
    EXPECT_TRUE(alike(ours, unbroken, 1e-11)) << typeid(Theirs).name();
    EXPECT_TRUE(alike(theirs, unbroken, 1e-11)) << typeid(Theirs).name();
  }

  torch::Tensor withGradient(at::IntArrayRef sizes, torch::ScalarType type = torch::kFloat) const {
    torch::Tensor value =
        torch::zeros(sizes, torch::dtype(type).device(device)).requires_grad_(true);
    value.mutable_grad() = torch::ones_like(value);
    return value;
  }

  torch::Device device{GetParam()};
};
INSTANTIATE_TEST_SUITE_P(On, Libtorch, testing::Values("cpu", "cuda"));

TEST_P(Libtorch, GivesTheResultsOfTorchOptim) {
  expectTheSameRun<optim::SGD>(optim::SGDOptions(0.1), true);
  expectTheSameRun<optim::SGD>(optim::SGDOptions(0.1).momentum(0.9).dampening(0.2), true);
  expectTheSameRun<optim::SGD>(
      optim::SGDOptions(0.1).momentum(0.9).nesterov(true).weight_decay(0.1), false);
  expectTheSameRun<optim::Adam>(optim::AdamOptions(0.01).weight_decay(0.1).amsgrad(true), false);
  expectTheSameRun<optim::AdamW>(optim::AdamWOptions(0.01).betas({0.8, 0.9}).eps(1e-4), false);
  expectTheSameRun<optim::Adagrad>(
      optim::AdagradOptions(0.1).lr_decay(0.1).initial_accumulator_value(0.5), true);
  expectTheSameRun<optim::RMSprop>(
      optim::RMSpropOptions(0.01).alpha(0.9).momentum(0.5).centered(true).weight_decay(0.1), false);
}

enum class Way { kConstructor, kAdded, kAddedThroughBase };

/// With these defaults for `first`, and a group of its own for `second`.
template <class Defaults, class Own>
TorchOptimizer withGroup(Way way, const torch::Tensor& first, const Defaults& defaults,
                         const torch::Tensor& second, const Own& own) {
  TorchOptimizer::Groups groups{{{first}}};
  optim::OptimizerParamGroup group({second}, std::make_unique<Own>(own));
  if (way == Way::kConstructor) groups.push_back(group);
  TorchOptimizer optimizer(groups, defaults);
  if (way == Way::kAdded) optimizer.add_param_group(group);
  if (way == Way::kAddedThroughBase)
    static_cast<optim::Optimizer&>(optimizer).add_param_group(group);
  return optimizer;
}

constexpr std::array kWays{Way::kConstructor, Way::kAdded, Way::kAddedThroughBase};

TEST_P(Libtorch, TheMuonRecipeRunsMuonAtItsOwnRate) {
  for (const Way way : kWays) {
    torch::manual_seed(1);
    const auto options = torch::dtype(torch::kDouble).device(device);
    const torch::Tensor bias = torch::randn({3}, options).requires_grad_(true),
                        theirBias = bias.detach().clone().requires_grad_(true);
    const torch::Tensor hidden = torch::randn({3, 4}, options).requires_grad_(true);
    TorchOptimizer mine = withGroup(way, bias, gradstep::AdamW{.learningRate = 3e-4}, hidden,
                                    gradstep::TorchOptions(gradstep::Muon{.learningRate = 0.02}));
    optim::AdamW reference({theirBias}, 3e-4);
    optim::StepLR mySchedule(mine, 2, 0.5), theirSchedule(reference, 2, 0.5);
    EXPECT_EQ(mine.param_groups()[1].options().get_lr(), 0.02);
    torch::Tensor expected = hidden.detach().clone(), momentum = torch::zeros_like(hidden);
    for (int step = 0; step < 6; ++step) {
      theirBias.mutable_grad() = bias.mutable_grad() = torch::randn_like(bias);
      const torch::Tensor g = hidden.mutable_grad() = torch::randn_like(hidden);
      momentum = 0.95 * momentum + 0.05 * g;
      torch::Tensor x = 0.05 * g + 0.95 * momentum;
      x /= x.norm();
      for (int round = 0; round < 5; ++round) {
        const torch::Tensor a = x.mm(x.t());
        x = 3.4445 * x + (-4.775 * a + 2.0315 * a.mm(a)).mm(x);
      }
      const double rate = 0.02 / 3e-4 * reference.param_groups()[0].options().get_lr();
      expected = (1 - rate * 0.1) * expected - rate * x;
      mine.step();
      reference.step();
      mySchedule.step();
      theirSchedule.step();
    }
    EXPECT_TRUE(hidden.allclose(expected, 0, 1e-11));
    EXPECT_TRUE(bias.allclose(theirBias, 0, 1e-11));
    EXPECT_EQ(
        static_cast<gradstep::TorchOptions&>(mine.param_groups()[1].options()).algorithm().name(),
        "muon");
  }
}

TEST_P(Libtorch, AGroupKeepsItsOwnOptionsWhateverTheirTypeAndThatOfTheDefaults) {
  const auto check = [this]<class Theirs>(const auto& own, std::type_identity<Theirs>,
                                          const auto& theirOptions) {
    const auto under = [&](const auto& defaults) {
      for (const Way way : kWays) {
        const auto one = [this] {
          return torch::ones({2}, torch::dtype(torch::kDouble).device(device)).requires_grad_(true);
        };
        const torch::Tensor weight = one(), bias = one(), expected = one();
        TorchOptimizer mine = withGroup(way, weight, defaults, bias, own);
        Theirs reference({expected}, theirOptions);
        weight.mutable_grad() = torch::zeros_like(weight);
        for (int step = 0; step < 3; ++step) {
          expected.mutable_grad() = bias.mutable_grad() =
              torch::arange(2, bias.options()) * (step + 1);
          mine.step();
          reference.step();
        }
        EXPECT_TRUE(bias.allclose(expected, 0, 1e-11))
            << typeid(own).name() << " " << static_cast<int>(way);
        EXPECT_NEAR(weight[0].item<double>(), 0.95 * 0.95 * 0.95, 1e-11);
      }
    };
    under(gradstep::AdamW{.learningRate = 0.1, .weightDecay = 0.5});
    under(optim::AdamWOptions(0.1).weight_decay(0.5));
  };
  const auto same = [&]<class Theirs>(std::type_identity<Theirs> kind, const auto& options) {
    check(options, kind, options);
  };
  check(gradstep::TorchOptions(gradstep::AdamW{.learningRate = 0.2, .weightDecay = 0}),
        std::type_identity<optim::AdamW>{}, optim::AdamWOptions(0.2).weight_decay(0));
  same(std::type_identity<optim::AdamW>{}, optim::AdamWOptions(0.2).weight_decay(0));
  same(std::type_identity<optim::Adam>{}, optim::AdamOptions());
  same(std::type_identity<optim::SGD>{}, optim::SGDOptions(1e-3).momentum(0.5));
  same(std::type_identity<optim::Adagrad>{}, optim::AdagradOptions().lr_decay(0.5));
  same(std::type_identity<optim::RMSprop>{}, optim::RMSpropOptions(0.3).centered(true));
}

TEST_P(Libtorch, OptionsOfAGroupAddedThroughTheBaseClassCanBeHeldAndChanged) {
  const auto one = [this] {
    torch::Tensor made = torch::ones({}, device).requires_grad_(true);
    made.mutable_grad() = torch::ones_like(made);
    return made;
  };
  const torch::Tensor late = one();
  TorchOptimizer mine({one()}, optim::AdamOptions(0.5));
  optim::Optimizer& base = mine;
  base.add_param_group({{late}});
  auto& held = static_cast<optim::AdamOptions&>(base.param_groups()[1].options());
  base.step();
  held.lr(0.25);
  base.step();
  EXPECT_NEAR(late.item<double>(), 0.25, 1e-6);

  // Neither of these can be told from a group of another type, so neither may pass in silence.
  mine.add_param_group({{one()}, base.defaults().clone()});
  base.add_param_group({{one()}, base.defaults().clone()});
  EXPECT_TRUE(refuses([&] { base.step(); }, "on the TorchOptimizer itself"));
  base.param_groups().pop_back();
  base.step();
  dynamic_cast<optim::SGDOptions&>(base.param_groups()[1].options()).lr(1);
  EXPECT_TRUE(refuses([&] { base.step(); }, "on the TorchOptimizer itself"));
}

// Each was saved after three steps, by a release that gave the second group the default options.
TEST_P(Libtorch, ArchivesOfTheSecondReleaseLoadAndGoOn) {
  const auto check = [this](const std::string& name, const auto& defaults, const auto& own) {
    const auto options = torch::dtype(torch::kDouble).device(device);
    const std::vector theirs{torch::ones({2, 3}, options).requires_grad_(true),
                             torch::ones({3}, options).requires_grad_(true)};
    const auto step = [](optim::Optimizer& optimizer, const std::vector<torch::Tensor>& all,
                         int number) {
      for (const torch::Tensor& each : all)
        each.mutable_grad() =
            torch::arange(each.numel(), each.options()).view(each.sizes()) - number;
      optimizer.step();
    };
    optim::AdamW reference(theirs, optim::AdamWOptions(0.1).weight_decay(0.5));
    for (int number = 1; number <= 3; ++number) step(reference, theirs, number);
    const std::vector ours{theirs[0].detach().clone().requires_grad_(true),
                           theirs[1].detach().clone().requires_grad_(true)};
    TorchOptimizer mine = withGroup(Way::kAdded, ours[0], defaults, ours[1], own);
    torch::load(mine, GRADSTEP_TEST_DATA "/libtorch/" + name);
    std::stringstream again;
    torch::save(mine, again);
    torch::load(mine = withGroup(Way::kAdded, ours[0], defaults, ours[1], own), again);
    step(mine, ours, 4);
    step(reference, theirs, 4);
    EXPECT_TRUE(ours[0].allclose(theirs[0], 0, 1e-11) && ours[1].allclose(theirs[1], 0, 1e-11))
        << name;
  };
  check("torch-defaults.pt", optim::AdamWOptions(), gradstep::TorchOptions(gradstep::AdamW{}));
  check("gradstep-defaults.pt", gradstep::AdamW{}, optim::AdamWOptions());
  check("gradstep-defaults.pt", gradstep::AdamW{},
        gradstep::TorchOptions(gradstep::Muon{}).matrices(1));
}

// It was saved after 3 of these steps. Each is 2^-10, so only the archive has their digits.
TEST_P(Libtorch, TheSecondReleasesFloatCopiesBecomeRemainders) {
  const auto options = torch::dtype(torch::kBFloat16).device(device);
  const torch::Tensor slopes = torch::arange(6, options).view({2, 3});
  const auto after = [&](int steps) { return 3 - slopes.to(torch::kFloat) * steps * 0x1p-10; };
  const torch::Tensor value = torch::zeros_like(slopes);
  TorchOptimizer optimizer({value}, optim::SGDOptions(1));
  torch::load(optimizer, GRADSTEP_TEST_DATA "/libtorch/bfloat16.pt");
  value.copy_(after(3));
  value.mutable_grad() = slopes;
  for (int steps = 4; steps <= 32; ++steps) {
    optimizer.step();
    ASSERT_TRUE(value.to(torch::kFloat).allclose(after(steps), 0, 0x1p-7)) << steps;
  }
  EXPECT_TRUE(value.to(torch::kFloat).equal(after(32)));
}

// It was saved after step 3. The other file has the weights then, and after that release's step 6.
TEST_P(Libtorch, TheSecondReleasesStatePerLineAndPerTensorLoads) {
  std::vector<torch::Tensor> weights;
  torch::load(weights, GRADSTEP_TEST_DATA "/libtorch/mixed-weights.pt", device);
  const size_t count = weights.size() / 2;
  TorchOptimizer optimizer({weights[0]}, optim::SGDOptions(1));
  for (const char* name :
       {"adafactor", "nadam", "rowwise_adagrad", "schedule_free_adamw", "muon"}) {
    const size_t first = 2 * optimizer.param_groups().size() - 1;
    optimizer.add_param_group(
        {{weights[first], weights[first + 1]},
         gradstep::TorchOptions(gradstep::algorithmNamed(name)).matrices(1).clone()});
  }
  torch::load(optimizer, GRADSTEP_TEST_DATA "/libtorch/mixed.pt");
  for (int step = 4; step <= 6; ++step) {
    for (size_t i = 0; i < count; ++i) {
      weights[i].mutable_grad() =
          (torch::arange(weights[i].numel(), weights[i].options()).view(weights[i].sizes()) - step)
              .sin();
    }
    optimizer.step();
  }
  for (size_t i = 0; i < count; ++i)
    EXPECT_TRUE(weights[i].allclose(weights[count + i], 0, 1e-5)) << i;
}

TEST_P(Libtorch, ArchivesMoveBothWaysWithTorchOptim) {
  expectArchivesToMove<optim::SGD>(optim::SGDOptions(0.1));
  expectArchivesToMove<optim::SGD>(optim::SGDOptions(0.1).momentum(0.9).dampening(0.2));
  expectArchivesToMove<optim::Adam>(optim::AdamOptions(0.01).amsgrad(true));
  expectArchivesToMove<optim::AdamW>(optim::AdamWOptions(0.01).betas({0.8, 0.9}));
  expectArchivesToMove<optim::Adagrad>(optim::AdagradOptions(0.1).lr_decay(0.1));
  expectArchivesToMove<optim::RMSprop>(optim::RMSpropOptions(0.01).momentum(0.5).centered(true));

  const torch::Tensor value = withGradient({2});
  optim::RMSprop foreign({value});
  foreign.step();
  std::stringstream archive;
  torch::save(foreign, archive);
  TorchOptimizer mine({value}, optim::AdamOptions());
  EXPECT_TRUE(refuses([&] { torch::load(mine, archive); }, "lacks the settings of adam"));
  mine.state() = std::move(foreign.state());
  EXPECT_TRUE(refuses([&] { mine.step(); }, "it lacks"));
}

TEST_P(Libtorch, WhatIsInStateIsWhatIsStepped) {
  Net ours(device, false), theirs(device, false);
  TorchOptimizer mine(ours.parameters(), optim::AdamOptions(0.01));
  optim::Adam reference(theirs.parameters(), optim::AdamOptions(0.01));
  const auto run = [](Net& net, optim::Optimizer& optimizer) {
    const auto key = [](const torch::Tensor& each) { return each.unsafeGetTensorImpl(); };
    net.fit(optimizer, 0, 1);
    auto& state =
        dynamic_cast<optim::AdamParamState&>(*optimizer.state().at(key(net.conv->weight)));
    state.exp_avg().mul_(3);
    state.step(100);
    net.fit(optimizer, 2, 3);
    state.exp_avg_sq(torch::ones(net.conv->weight.sizes(), net.conv->weight.options()));
    optimizer.state().erase(key(net.head->bias));
    auto& other = optimizer.state().at(key(net.head->weight));
    other = std::make_unique<optim::AdamParamState>(dynamic_cast<optim::AdamParamState&>(*other));
    net.fit(optimizer, 4, 5);
    return state.step();
  };
  EXPECT_EQ(run(ours, mine), run(theirs, reference));
  EXPECT_TRUE(alike(ours, theirs, 1e-11));
}

TEST_P(Libtorch, ReleasesStateThatIsClearedAndAParameterThatLeaves) {
  TorchOptimizer optimizer({withGradient({2}), withGradient({3})}, optim::AdamOptions());
  optimizer.step();
  std::vector<torch::Tensor>& parameters = optimizer.param_groups()[0].params();
  const auto momentOf = [&](const torch::Tensor& each) {
    const auto& state =
        dynamic_cast<optim::AdamParamState&>(*optimizer.state().at(each.unsafeGetTensorImpl()));
    return state.exp_avg().storage().getWeakStorageImpl();
  };
  const auto leaver = parameters[1].storage().getWeakStorageImpl();
  const auto ofLeaver = momentOf(parameters[1]), ofOther = momentOf(parameters[0]);
  parameters.pop_back();
  EXPECT_TRUE(leaver.expired());
  optimizer.step();
  EXPECT_TRUE(ofLeaver.expired());
  EXPECT_EQ(optimizer.stateBytes(), sizeof(float) * 2 * 2);
  optimizer.state().clear();
  EXPECT_TRUE(ofOther.expired());
}

TEST_P(Libtorch, CompactStateSavesAtItsOwnSizeResumesToTheBitAndExpands) {
  const auto filter = [this] {
    return withGradient({32, 32, 16, 16}, torch::kBFloat16)
        .detach()
        .contiguous(torch::MemoryFormat::ChannelsLast);
  };
  const auto made = [](const torch::Tensor& value) {
    return TorchOptimizer({value}, optim::AdamWOptions(),
                          {.stateStorage = gradstep::StateStorage::k8Bit});
  };
  const auto fit = [](optim::Optimizer& optimizer, int step) {
    torch::manual_seed(step);
    const torch::Tensor& value = optimizer.param_groups()[0].params()[0];
    value.mutable_grad() = torch::randn(value.sizes()).to(torch::kBFloat16).to(value.options());
    optimizer.step();
  };
  const torch::Tensor value = filter(), resumed = filter(), wide = filter().to(torch::kFloat);
  TorchOptimizer first = made(value), second = made(resumed);
  optim::AdamW reference({wide}), fromOurs({wide});
  for (int step = 0; step < 3; ++step) {
    fit(first, step);
    fit(reference, step);
  }
  std::stringstream compact, expanded;
  torch::save(first, compact);
  EXPECT_NEAR(static_cast<double>(compact.str().size()) / static_cast<double>(value.numel()), 4.05,
              0.02);
  torch::serialize::OutputArchive archive;
  first.saveForTorchOptim(archive);
  archive.save_to(expanded);
  torch::load(fromOurs, expanded);
  const auto squaresIn = [&](optim::AdamW& each) {
    return dynamic_cast<optim::AdamWParamState&>(*each.state().at(wide.unsafeGetTensorImpl()))
        .exp_avg_sq();
  };
  EXPECT_TRUE(squaresIn(fromOurs).allclose(squaresIn(reference), 0.5, 0));

  resumed.copy_(value);
  torch::load(second, compact);
  fit(first, 3);
  fit(second, 3);
  EXPECT_TRUE(resumed.equal(value));
}

TEST_P(Libtorch, EvalShowsTheAverageAndTrainComesBackAlsoThroughAnArchive) {
  for (const torch::ScalarType type : {torch::kDouble, torch::kBFloat16}) {
    const torch::Tensor value = withGradient({2}, type);
    const gradstep::ScheduleFreeAdamW settings{.learningRate = 0.1};
    TorchOptimizer first({value}, settings), second({value}, settings);
    for (int step = 0; step < 10; ++step) first.step();
    const torch::Tensor trained = value.detach().clone();
    first.eval();
    // The mean of -0.1, -0.2 and so on.
    EXPECT_NEAR(value[0].item<double>(), -0.55, type == torch::kDouble ? 1e-7 : 0x1p-9);
    EXPECT_TRUE(refuses([&] { first.step(); }, "call train()"));
    std::stringstream archive;
    torch::save(first, archive);
    torch::load(second, archive);
    EXPECT_TRUE(refuses([&] { second.step(); }, "call train()"));
    value.data()[1] = 9;
    second.train();
    EXPECT_TRUE(value[0].equal(trained[0]));
    second.eval();
    EXPECT_EQ(value[1].item<double>(), 9);
  }
}

TEST_P(Libtorch, AGroupThatChangesItsAlgorithmStartsAfresh) {
  const torch::Tensor value = withGradient({1});
  TorchOptimizer optimizer({value}, optim::SGDOptions(0).momentum(0.5));
  for (int step = 0; step < 9; ++step) optimizer.step();
  optimizer.param_groups()[0].set_options(std::make_unique<optim::AdamOptions>(0.25));
  optimizer.step();
  EXPECT_NEAR(value.item<double>(), -0.25, 1e-6);
  EXPECT_EQ(optimizer.stateBytes(), 2 * sizeof(float));
}

TEST_P(Libtorch, StepsInTheBackwardPassAsTorchOptimDoesAfterIt) {
  Net ours(device, true), theirs(device, true);
  const auto options = optim::AdagradOptions(0.1).lr_decay(0.1);
  TorchOptimizer first(ours.parameters(), options);
  first.stepInBackward();
  TorchOptimizer mine = std::move(first);
  optim::Adagrad reference(theirs.parameters(), options);
  optim::StepLR mySchedule(mine, 2, 0.5), theirSchedule(reference, 2, 0.5);
  for (int step = 0; step < 9; ++step) {
    for (Net* net : {&ours, &theirs}) net->conv->bias.requires_grad_(step >= 3);
    if (step == 7) mine.stepInBackward(false);
    mine.zero_grad();
    ours.backward(step);
    EXPECT_EQ(ours.head->weight.grad().defined(), step >= 7);
    mine.step();
    theirs.fit(reference, step, step);
    mySchedule.step();
    theirSchedule.step();
    ASSERT_TRUE(alike(ours, theirs, 1e-11)) << "step " << step;
  }
}

TEST_P(Libtorch, InTheBackwardPassItClipsRefusesMisuseAndOutlivesAFailure) {
  const torch::Tensor a = withGradient({1}), b = withGradient({1});
  TorchOptimizer optimizer({a, b}, optim::SGDOptions(1));
  optimizer.zero_grad();
  optimizer.setAdaptiveClip({});
  optimizer.stepInBackward();
  const auto backward = [&](bool fails) {
    const torch::Tensor early = 3 * a;
    if (fails)
      early.register_hook([](const torch::Tensor&) { throw std::runtime_error("failed"); });
    (early + 0.5 * b).sum().backward();
  };
  EXPECT_ANY_THROW(backward(true));
  backward(false);
  std::stringstream archive;
  EXPECT_TRUE(refuses([&] { torch::save(optimizer, archive); }, "call step() first"));
  EXPECT_NEAR(optimizer.stepWith({}).gradNorm(), std::hypot(3, 0.5), 1e-6);
  EXPECT_EQ(std::pair(a.item<float>(), b.item<float>()), std::pair(-1.0F, -1.0F));

  backward(false);
  EXPECT_TRUE(refuses([&] { backward(false); }, "second gradient"));
  optimizer.zero_grad();
  optimizer.param_groups()[0].options().set_lr(2);
  EXPECT_TRUE(refuses([&] { optimizer.step(); }, "options changed"));
  EXPECT_EQ(std::pair(a.item<float>(), b.item<float>()), std::pair(-2.0F, -1.5F));
}

TEST_P(Libtorch, AmsgradLeavesATablesIdleRowsAlone) {
  const torch::Tensor table = withGradient({2, 1});
  TorchOptimizer optimizer({table}, optim::AdamOptions(0.1).amsgrad(true));
  for (int step = 0; step < 5; ++step) {
    table.mutable_grad() = torch::eye(2, device)[std::min(step, 1)].view({2, 1}).to_sparse(1);
    optimizer.step();
  }
  EXPECT_NEAR(table[0].item<double>(), -0.1, 1e-6);
}

TEST_P(Libtorch, StepsTablesThatShareOneSparseGradient) {
  const auto table = [this] { return torch::zeros({3, 2}, device).requires_grad_(true); };
  const torch::Tensor a = table(), b = table();
  a.mutable_grad() = b.mutable_grad() = torch::ones({3, 2}, device).to_sparse(1);
  TorchOptimizer({a, b}, optim::SGDOptions(1)).step();
  EXPECT_TRUE(a.eq(-1).all().item<bool>() && b.eq(-1).all().item<bool>());
}

TEST_P(Libtorch, Steps16BitParametersAsTorchOptimStepsFloatCopies) {
  for (const torch::ScalarType type : {torch::kBFloat16, torch::kHalf}) {
    Net ours(device, false), copies(device, false);
    ours.to(type);
    copies.to(type);
    copies.to(torch::kFloat);
    TorchOptimizer mine(ours.parameters(), optim::AdamWOptions(1e-4));
    optim::AdamW reference(copies.parameters(), optim::AdamWOptions(1e-4));
    for (int step = 0; step < 40; ++step) {
      if (step == 20) {
        ours.head->weight.data().fill_(0.25);
        copies.head->weight.data().fill_(0.25);
      }
      ours.fit(mine, step, step);
      for (size_t i = 0; i < ours.parameters().size(); ++i) {
        const torch::Tensor grad = ours.parameters()[i].grad();
        copies.parameters()[i].mutable_grad() = grad.defined() ? grad.to(torch::kFloat) : grad;
      }
      reference.step();
      for (size_t i = 0; i < ours.parameters().size(); ++i) {
        // Half of the last place. Without remainders, steps this small would be lost.
        // An edit leaves the remainder, which is another half.
        const bool edited = step >= 20 && ours.parameters()[i].is_same(ours.head->weight);
        const double rounding = (type == torch::kHalf ? 0x1p-11 : 0x1p-8) * (edited ? 2 : 1);
        ASSERT_TRUE(
            ours.parameters()[i].to(torch::kFloat).allclose(copies.parameters()[i], rounding, 1e-6))
            << step;
      }
    }
  }
}

TEST_P(Libtorch, ResumesThroughTorchSaveWithMixedGroupsInAnotherLayout) {
  const auto made = [](Net& net, double rate) {
    TorchOptimizer optimizer(net.table->parameters(), optim::AdamOptions(rate));
    const auto add = [&](const torch::nn::Module& module, const gradstep::Algorithm& algorithm) {
      optimizer.add_param_group(
          {module.parameters(), gradstep::TorchOptions(algorithm).matrices(1).clone()});
    };
    add(*net.conv, gradstep::Adafactor{rate});
    add(*net.head, gradstep::Muon{rate});
    add(*net.seldom, gradstep::Nadam{rate});
    return optimizer;
  };
  Net whole(device, true), resumed(device, true);
  TorchOptimizer first = made(whole, 0.01), second = made(resumed, 1);
  whole.fit(first, 0, 4);
  std::stringstream model, state;
  torch::serialize::OutputArchive weights;
  whole.save(weights);
  weights.save_to(model);
  torch::save(first, state);
  whole.fit(first, 5, 9);

  resumed.fit(second, 0, 1);
  torch::serialize::InputArchive loaded;
  loaded.load_from(model);
  resumed.load(loaded);
  resumed.conv->weight.set_data(resumed.conv->weight.contiguous());
  torch::load(second, state);
  resumed.fit(second, 5, 9);
  EXPECT_TRUE(alike(resumed, whole, 1e-12));

  TorchOptimizer other(resumed.parameters(), gradstep::Lion{});
  EXPECT_TRUE(
      refuses([&] { torch::load(other, state.seekg(0)); }, "but the optimizer has \"lion["));
  std::stringstream foreign;
  torch::save(optim::Adam(resumed.parameters()), foreign);
  EXPECT_TRUE(refuses([&] { torch::load(other, foreign); }, "lacks the settings of lion"));
  EXPECT_TRUE(refuses([&] { torch::load(other, model.seekg(0)); }, "not an optimizer's"));
}

TEST_P(Libtorch, FollowsParametersThatMoveOrChangeTheirLayoutOrType) {
  Net ours(device, false), theirs(device, false);
  TorchOptimizer mine(ours.parameters(), optim::AdamOptions(0.01));
  optim::Adam reference(theirs.parameters(), optim::AdamOptions(0.01));
  theirs.fit(reference, 0, 7);
  ours.fit(mine, 0, 1);
  for (torch::Tensor& each : ours.parameters()) each.set_data(each.clone());
  ours.fit(mine, 2, 3);
  ours.conv->weight.set_data(ours.conv->weight.contiguous());
  const torch::Tensor spaced = ours.head->weight.detach().repeat_interleave(2, 1);
  ours.head->weight.set_data(spaced.slice(1, 0, std::nullopt, 2));
  ours.fit(mine, 4, 5);
  EXPECT_FALSE(ours.head->weight.is_contiguous());
  ours.to(torch::kFloat);
  ours.fit(mine, 6, 7);
  EXPECT_TRUE(alike(ours, theirs, 1e-5));
}

TEST_P(Libtorch, ResumesStochasticRoundingOnATransposedColumnWithTheSameBits) {
  const auto run = [this](bool reloads) {
    const torch::Tensor value =
        torch::ones({1, 999}, device).to(torch::kBFloat16).t().requires_grad_(true);
    value.mutable_grad() = torch::ones_like(value);
    const auto made = [&value] {
      return TorchOptimizer({value}, optim::SGDOptions(1e-3), {gradstep::Rounding::kStochastic});
    };
    TorchOptimizer optimizer = made();
    for (int step = 0; step < 10; ++step) {
      optimizer.step();
      if (!reloads) continue;
      std::stringstream state;
      torch::save(optimizer, state);
      torch::load(optimizer = made(), state);
    }
    return value.to(torch::kFloat);
  };
  EXPECT_TRUE(run(true).equal(run(false)));
  EXPECT_NEAR(run(false).mean().item<double>(), 0.99, 1e-3);
}

TEST_P(Libtorch, ClipsInTheStepAndTellsAutogradOfItsWrites) {
  Net ours(device, false), theirs(device, false);
  TorchOptimizer mine(ours.parameters(), gradstep::Sgd{0.5});
  optim::SGD reference(theirs.parameters(), 0.5);
  ours.backward(1);
  const double loss = theirs.backward(1).item<double>();
  const double norm = torch::nn::utils::clip_grad_norm_(theirs.parameters(), 0.1);
  reference.step();
  const torch::Tensor stale = ours.head->weight.square().sum();
  const int64_t frozen = ours.conv->bias._version();
  EXPECT_NEAR(mine.stepWith({.maxGradNorm = 0.1}).gradNorm(), norm, 1e-6);
  EXPECT_TRUE(alike(ours, theirs, 1e-7));
  EXPECT_THROW(stale.backward(), c10::Error);
  EXPECT_EQ(ours.conv->bias._version(), frozen);

  mine.zero_grad();
  const torch::NoGradGuard guard;
  EXPECT_LT(mine.step([&] { return ours.backward(1); }).item<double>(), loss);
  EXPECT_TRUE(refuses([&] { TorchOptimizer(ours.parameters(), optim::LBFGSOptions()); }, "LBFGS"));
  EXPECT_TRUE(
      refuses([&] { TorchOptimizer(ours.parameters(), optim::AdamOptions(-1)); }, "learningRate"));
}

TEST_P(Libtorch, StepsOnTheCurrentStream) {
  if (!device.is_cuda()) GTEST_SKIP();
  const torch::Tensor value = torch::zeros({4096, 4096}, device).requires_grad_(true);
  value.mutable_grad() = torch::zeros_like(value);
  TorchOptimizer optimizer({value}, optim::SGDOptions(1));
  optimizer.step();
  torch::cuda::synchronize();
  const c10::StreamGuard guard(
      c10::impl::VirtualGuardImpl(at::kCUDA).getStreamFromGlobalPool(value.device()));
  for (int i = 0; i < 200; ++i) value.grad().add_(1);  // a step elsewhere would overtake these
  optimizer.step();
  EXPECT_TRUE(value.eq(-200).all().item<bool>());
}

}  // namespace
