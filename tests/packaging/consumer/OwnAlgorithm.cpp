// Runs the example's AdEMAMix over the cases that optax computed: own_algorithm TRAJECTORIES.

#include <gradstep/gradstep.h>

#include <fstream>
#include <iostream>
#include <iterator>
#include <sstream>

#include "../../../examples/AdEMAMix.h"

using Matrix = gradstep::BaseMatrixT<double>;

int main(int /*argc*/, char** argv) try {
#ifdef __CUDACC__
  const auto device = gradstep::gpuAvailable() ? gradstep::Device::gpu() : gradstep::Device::cpu();
#else
  const auto device = gradstep::Device::cpu();
#endif
  std::ifstream file(argv[1]);
  std::optional<gradstep::Optimizer> optimizer;
  Matrix value;
  int matched = 0;
  bool wanted = false;
  for (std::string kind, rest; file >> kind && std::getline(file, rest);) {
    if (kind == "case") wanted = rest == " ademamix";
    if (kind == "case" || !wanted) continue;
    std::istringstream words(rest);
    std::vector<double> x(std::istream_iterator<double>(words), {});
    Matrix row = gradstep::CpuMatrixT<double>(x.data(), 1, x.size()).clone().to(device);
    if (kind == "scalars") {
      optimizer.emplace(AdEMAMix{x[0], x[1], x[2], x[3], x[4], x[5], x[6]});
    } else if (kind == "out") {
      row.add(value, -1);
      matched += row.getAbsMax() < 1e-12 ? 1 : 0;
    } else if (optimizer->parameterNames().empty()) {
      optimizer->addWithoutGrad("w", value = row);
    } else {
      optimizer->setGrad("w", row);
      optimizer->step();
    }
  }
  std::cout << matched << " cases match optax on " << device.name() << '\n';
  return matched == 2 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
