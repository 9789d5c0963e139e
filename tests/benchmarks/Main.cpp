#include <benchmark/benchmark.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "Contest.h"
#include "Peer.h"

extern "C" char* openblas_get_config();

int main(int argc, char** argv) try {
  using namespace gradstep;
  benchmark::Initialize(&argc, argv);
  std::string device = "cpu";
  std::string isa = nameOf(detail::bestIsa());
  int rounds = 15;
  int calls = 0;
  int threads = getNumThreads();
  CLI::App app;
  app.add_option("--device", device)->check(CLI::IsMember({"cpu", "gpu"}));
  app.add_option("--isa", isa)->check(CLI::IsMember({"baseline", "avx2", "avx512"}));
  app.add_option("--rounds", rounds)->check(CLI::PositiveNumber);
  app.add_option("--calls", calls, "Per timing")->check(CLI::PositiveNumber);
  app.add_option("--threads", threads);
  CLI11_PARSE(app, argc, argv);

  using detail::Isa;
  forceIsa(isa == "avx512" ? Isa::kAvx512 : isa == "avx2" ? Isa::kAvx2 : Isa::kBaseline);
  setNumThreads(threads);
  const bench::Setting setting{device == "gpu" ? Device::gpu() : Device::cpu(), rounds, calls};
  const char* const coreType = std::getenv("OPENBLAS_CORETYPE");
  const std::string peer = bench::startPeer(threads);
  std::cout << setting.device.name() << ", " << isa << ", " << threads << " threads, medians of "
            << rounds << " rounds\n"
            << openblas_get_config() << ", OPENBLAS_CORETYPE "
            << (coreType != nullptr ? coreType : "unset") << '\n'
            << peer << "\n\n";
  // These go into the file that --benchmark_out names.
  benchmark::AddCustomContext("compiler", GRADSTEP_COMPILER);
  benchmark::AddCustomContext("isa", isa);
  benchmark::AddCustomContext("threads", std::to_string(threads));
  benchmark::AddCustomContext("openblas", openblas_get_config());
  benchmark::AddCustomContext("peer", peer);

  addUpdateContests(setting);
  addNormContests(setting);
  addMethodContests(setting);
  addLayoutContests(setting);
  addModelContests(setting);
  addAlgorithmContests(setting);
  addRecipeContests(setting);
  addScalingContests(setting);
  addThreadContests(setting);
  return bench::runContests() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
