#include "support/TestModel.h"

namespace gradstep::test {
namespace {

Values coarseValues(size_t count, uint64_t seed) {
  Values values = randomValues(count, seed);
  for (double& x : values) x = std::round(x * 16) / 16;
  return values;
}

Values joined(const std::vector<TestModel::Tensor>& tensors, AnyMatrix TestModel::Tensor::*which) {
  Values all;
  for (const TestModel::Tensor& tensor : tensors) {
    const Values part = valuesOf(tensor.*which);
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

}  // namespace

TestModel::TestModel(Optimizer& optimizer, Place place, size_t longest) {
  const auto add = [&](const std::string& name, size_t height, size_t width, Layout layout,
                       const ParameterOptions& options) {
    const Values start = coarseValues(height * width, 1000 + tensors.size());
    tensors.push_back({name, options, layout, place.matrix(height, width, start, layout),
                       place.matrix(height, width, Values(start.size()), layout)});
    optimizer.add(name, tensors.back().value, tensors.back().grad, options);
  };
  add("long", 1, longest, {}, {});
  add("one", 1, 1, {}, {});
  add("empty", 0, 4, {}, {});
  add("strided", 19, 37, {.offset = 1, .gap = 3}, {.rateScale = 0.5});
  add("bias", 1, 130, {.offset = 3}, {.weightDecay = 0.0, .trustRatio = false, .shape = {130}});
}

Values TestModel::gradientOf(size_t tensor, uint64_t seed) const {
  return coarseValues(tensors[tensor].grad.getElementCnt(), seed * 16 + tensor);
}

void TestModel::setGradients(uint64_t seed) const {
  for (size_t i = 0; i < tensors.size(); ++i) setValues(tensors[i].grad, gradientOf(i, seed));
}

void TestModel::run(Optimizer& optimizer, uint64_t first, uint64_t last,
                    const StepOptions& options) const {
  for (uint64_t seed = first; seed <= last; ++seed) {
    setGradients(seed);
    optimizer.step(options);
  }
}

Values TestModel::values() const { return joined(tensors, &Tensor::value); }
Values TestModel::gradients() const { return joined(tensors, &Tensor::grad); }

std::string snapshotOf(const Optimizer& optimizer) {
  const TemporaryDirectory directory;
  optimizer.save(directory / "snapshot");
  return contentsOf(directory / "snapshot");
}

}  // namespace gradstep::test
