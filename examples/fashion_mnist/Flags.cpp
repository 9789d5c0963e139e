#include "Flags.h"

#include <CLI/CLI.hpp>

#include "gradstep/optimizers/Algorithm.h"

namespace fashion {

std::variant<Flags, int> parseFlags(int argc, char** argv) {
  const std::vector<std::string_view> known = gradstep::algorithmNames();
  const std::vector<std::string> names(known.begin(), known.end());
  constexpr int kMost = 1'000'000;

  Flags flags;
  CLI::App app("Trains a 784-256-10 network on Fashion-MNIST.");
  app.option_defaults()->always_capture_default();
  app.add_option("--data", flags.data, "Directory of the four IDX files, plain or gzipped");
  auto* optimizer = app.add_option("--optimizer", flags.optimizer,
                                   "With muon or normuon, adamw takes all but the hidden matrix")
                        ->check(CLI::IsMember(names));
  auto* rate = app.add_option("--rate", flags.rate, "Learning rate; each optimizer has a default");
  app.add_option("--epochs", flags.epochs)->check(CLI::Range(1, kMost));
  app.add_option("--batch", flags.batch, "Images per step")->check(CLI::Range(1, kMost));
  app.add_option("--seed", flags.seed);
  app.add_option("--device", flags.device)->check(CLI::IsMember({"cpu", "gpu"}));
  app.add_option("--precision", flags.precision, "How weights and gradients are stored")
      ->check(CLI::IsMember({"float", "bfloat16", "float16", "bfloat16-stochastic"}));
  using enum gradstep::StateStorage;
  const std::map<std::string, gradstep::StateStorage> storages{
      {"float", kFloat}, {"bfloat16", kBfloat16}, {"8-bit", k8Bit}};
  app.add_option_function<std::string>(
         "--state", [&](const std::string& name) { flags.state = storages.at(name); },
         "How the optimizer's state is stored")
      ->check(CLI::IsMember(storages));
  auto* clip = app.add_option("--clip", flags.clip, "Largest norm of all gradients together");
  app.add_option("--adaptive-clip", flags.adaptiveClip,
                 "Largest norm of each gradient, as a multiple of its usual one");
  app.add_flag("--in-backward", flags.inBackward,
               "Step each tensor during the backward pass, with one buffer for all gradients")
      ->excludes(clip);
  auto* average = app.add_option("--average", flags.average,
                                 "Test a moving average of the weights, with this decay");
  app.add_option("--schedule", flags.schedule, "Over all epochs; by default constant")
      ->check(CLI::IsMember({"constant", "cosine", "linear", "polynomial", "step", "exponential"}));
  app.add_option("--warmup", flags.warmup, "Steps of warm-up")->check(CLI::Range(0, kMost));
  auto* checkpoint =
      app.add_option("--checkpoint", flags.checkpoint, "File to save after each epoch");
  auto* resume = app.add_option("--resume", flags.resume,
                                "File to go on from, by default --checkpoint's; flags that are "
                                "given replace its settings")
                     ->expected(0, 1);
  app.add_option("--compare", flags.compare,
                 "Run every optimizer; write loss curves to this CSV file")
      ->excludes(optimizer, rate, average, checkpoint, resume);

  try {
    app.parse(argc, argv);
    if (resume->count() > 0 && flags.resume.empty()) {
      if (flags.checkpoint.empty()) throw CLI::RequiredError("A file for --resume or --checkpoint");
      flags.resume = flags.checkpoint;
    }
  } catch (const CLI::ParseError& error) {
    return app.exit(error);
  }
  return flags;
}

}  // namespace fashion
