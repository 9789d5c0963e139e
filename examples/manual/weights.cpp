#include <gradstep/gradstep.h>

#include <cstdio>

int main() {
  using namespace gradstep;
  CpuMatrix weight(4, 8), grad(4, 8);
  weight.assign(1.5);

  Optimizer optimizer(AdamW{});
  optimizer.add("fc.weight", weight, grad);
  optimizer.saveWeights("model.safetensors", {.type = WeightType::kBfloat16});

  weight.zero();
  optimizer.loadWeights("model.safetensors");  // or an index.json, or a model's folder
  std::printf("%g\n", weight.getMax());        // prints 1.5

  for (const TensorInfo& tensor : listWeights("model.safetensors"))
    std::printf("%s %s\n", tensor.name.c_str(), tensor.dtype.c_str());  // prints fc.weight BF16
}
