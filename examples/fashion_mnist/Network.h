#pragma once

#include <gradstep/gradstep.h>

#include <array>
#include <functional>
#include <span>

#include "Dataset.h"

namespace fashion {

/// A 784-256-10 network with ReLU and a softmax loss. The same code runs on either device.
class Network {
 public:
  /// If it steps `inBackward`, all gradients take turns in one buffer.
  Network(gradstep::Device device, size_t largestBatch, uint64_t seed, bool inBackward);

  /// Hands the optimizer the weights and gradients, stored as T. The passes still run in float.
  /// The hidden layer's matrix joins `hiddenGroup`.
  template <class T>
  void addTo(gradstep::Optimizer& optimizer, const std::string& hiddenGroup) {
    hidden_.weight.options.group = hiddenGroup;
    const auto floats = makeGradients<float>();
    std::array<gradstep::BaseMatrixT<T>, 4> grads;
    if constexpr (std::is_same_v<T, float>) {
      grads = floats;
    } else {
      grads = makeGradients<T>();
    }
    for (size_t i = 0; i < grads.size(); ++i) {
      Weights* const weights = all()[i];
      gradstep::BaseMatrixT<T> value;
      gradstep::BaseMatrixT<T> grad = grads[i];
      weights->grad = floats[i];
      if constexpr (std::is_same_v<T, float>) {
        value = weights->value;
      } else {
        value = weights->value.cast<T>();
        beforeForward_.emplace_back([weights, value] { weights->value.copyFrom(value); });
      }
      inBackward_ ? optimizer.addWithoutGrad(weights->name, value, weights->options)
                  : optimizer.add(weights->name, value, grad, weights->options);
      weights->deliver = [this, weights, grad, &optimizer]() mutable {
        if constexpr (!std::is_same_v<T, float>) grad.copyFrom(weights->grad);
        if (inBackward_) optimizer.update(weights->name, grad);
      };
    }
  }

  /// Sets the gradients to `scale` times those of the summed loss, and returns the mean loss.
  double backward(const Dataset& data, std::span<const size_t> batch, double scale);
  double accuracy(const Dataset& data);

 private:
  using Matrix = gradstep::BaseMatrix;

  struct Weights {
    std::string name;
    Matrix value;
    gradstep::ParameterOptions options;
    Matrix grad{};
    /// Hands the optimizer the gradient that has just been computed.
    std::function<void()> deliver{};
  };

  /// Laid out and named like PyTorch's Linear.
  struct Layer {
    Layer(const std::string& name, size_t inputs, size_t outputs, size_t largestBatch,
          gradstep::Device device, uint64_t seed);
    Matrix forward(const Matrix& in) const;
    void backward(const Matrix& in, const Matrix& outGrad);

    Weights weight;
    Weights bias;
    Matrix out;
  };

  std::array<Weights*, 4> all() {
    return {&hidden_.weight, &hidden_.bias, &output_.weight, &output_.bias};
  }

  template <class T>
  std::array<gradstep::BaseMatrixT<T>, 4> makeGradients() {
    const Matrix& largest = hidden_.weight.value;
    gradstep::BaseMatrixT<T> buffer(1, largest.getElementCnt(), largest.device());
    std::array<gradstep::BaseMatrixT<T>, 4> grads;
    for (size_t i = 0; i < grads.size(); ++i) {
      const Matrix& value = all()[i]->value;
      if (i > 0 && !inBackward_) buffer = {1, value.getElementCnt(), value.device()};
      grads[i] = buffer.subMatrix(0, 1, 0, value.getElementCnt())
                     .reshaped(value.getHeight(), value.getWidth());
    }
    return grads;
  }

  /// Sets the targets, and returns the log-probabilities, one row per image.
  Matrix forward(const Dataset& data, std::span<const size_t> batch);

  bool inBackward_;
  Layer hidden_;
  Layer output_;
  gradstep::CpuMatrix hostImages_;
  gradstep::CpuMatrixT<int32_t> labels_;
  Matrix images_;
  Matrix identity_;  ///< row k stands for class k
  Matrix targets_;
  Matrix hiddenGrad_;
  gradstep::BaseMatrixT<int32_t> guesses_;
  std::vector<std::function<void()>> beforeForward_;
};

}  // namespace fashion
