#include <gradstep/TorchOptimizer.h>
#include <torch/torch.h>

#include <cstdio>

int main() try {
  torch::nn::Linear model(1, 1);
  const torch::Tensor x = torch::linspace(-1, 1, 16).unsqueeze(1);

  // was: torch::optim::Adam optimizer(model->parameters(), torch::optim::AdamOptions(0.1));
  gradstep::TorchOptimizer optimizer(model->parameters(), torch::optim::AdamOptions(0.1));

  for (int step = 0; step < 300; ++step) {
    optimizer.zero_grad();
    torch::mse_loss(model(x), 2 * x - 1).backward();
    optimizer.step();
  }
  std::printf("%.2f\n", model->weight.item<float>());  // prints 2.00
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
