// Loads a Hugging Face model's weights, takes one AdamW step, and exports them.
//
//   fine_tune MODEL GRADIENTS OUTPUT
//
// MODEL is a file, an index or a folder. GRADIENTS stands in for a backward pass: it is a
// safetensors file with a tensor for each parameter to train.

#include <gradstep/gradstep.h>

#include <iostream>
#include <numeric>

int main(int argc, char** argv) try {
  using namespace gradstep;
  if (argc != 4) throw Error("usage: fine_tune MODEL GRADIENTS OUTPUT");

  Optimizer optimizer(AdamW{.learningRate = 1e-4});
  Weights gradients;
  for (const TensorInfo& tensor : listWeights(argv[2])) {
    const size_t count =
        std::reduce(tensor.shape.begin(), tensor.shape.end(), size_t{1}, std::multiplies());
    // GPT-2 stores its layers as [in, out], and most trainers want [out, in].
    const bool turned = tensor.shape.size() == 2 && tensor.name.find(".c_") != std::string::npos;
    const Order order = turned ? Order::kTransposed : Order::kRowMajor;
    const size_t height = turned ? tensor.shape[1] : 1;
    const bool scalar = tensor.shape.empty();
    const CpuMatrix value(height, count / height);
    const CpuMatrix grad(height, count / height);
    optimizer.add(tensor.name, value, grad,
                  {.shape = tensor.shape, .scalar = scalar, .order = order});
    gradients.add(tensor.name, grad, {tensor.shape, scalar, order});
  }

  // A file may name its tensors with or without the prefix of the model's class.
  LoadWeightsOptions options;
  constexpr std::string_view kPrefix = "transformer.";
  for (const std::string& name : optimizer.parameterNames()) {
    if (name.starts_with(kPrefix)) options.aliases[name.substr(kPrefix.size())] = name;
  }
  for (const std::string& name : optimizer.loadWeights(argv[1], options).unused)
    std::cout << "unused: " << name << '\n';

  gradients.load(argv[2]);
  optimizer.step({.maxGradNorm = 1});
  optimizer.saveWeights(argv[3]);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
