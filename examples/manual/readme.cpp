// Fits y = 2x - 1 with Adam, in vectors that stay the trainer's own.
#include <gradstep/gradstep.h>

#include <cstdio>
#include <vector>

int main() {
  std::vector<float> weights(2);
  std::vector<float> gradient(2);

  gradstep::Optimizer optimizer(gradstep::Adam{.learningRate = 0.05});
  optimizer.add("line", gradstep::CpuMatrix(weights.data(), 1, 2),
                gradstep::CpuMatrix(gradient.data(), 1, 2));

  for (int step = 0; step < 500; ++step) {
    for (const float x : {0.0F, 1.0F, 2.0F, 3.0F}) {
      const float error = weights[0] * x + weights[1] - (2 * x - 1);
      gradient[0] += error * x;
      gradient[1] += error;
    }
    optimizer.step({.maxGradNorm = 10.0, .zeroGrad = true});
  }
  std::printf("y = %.2f x %+.2f\n", weights[0], weights[1]);  // prints y = 2.00 x -1.00
}
