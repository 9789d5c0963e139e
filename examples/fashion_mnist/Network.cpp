#include "Network.h"

#include <algorithm>
#include <numeric>

namespace fashion {

using gradstep::Device;

constexpr size_t kHidden = 256;

Network::Layer::Layer(const std::string& name, size_t inputs, size_t outputs, size_t largestBatch,
                      Device device, uint64_t seed)
    : weight{name + ".weight", {outputs, inputs, device}, {}},
      bias{name + ".bias", {1, outputs, device}, {.shape = {outputs}}},
      out(largestBatch, outputs, device) {
  const double bound = 1 / std::sqrt(static_cast<double>(inputs));
  weight.value.randomizeUniform(-bound, bound, 2 * seed);
  bias.value.randomizeUniform(-bound, bound, 2 * seed + 1);
}

Network::Matrix Network::Layer::forward(const Matrix& in) const {
  Matrix result = out.subRowMatrix(0, in.getHeight());
  result.mul(in, weight.value, {.transposeB = true});
  result.addRowVector(bias.value);
  return result;
}

void Network::Layer::backward(const Matrix& in, const Matrix& outGrad) {
  weight.grad.mul(outGrad, in, {.transposeA = true});
  weight.deliver();
  bias.grad.colSums(outGrad);
  bias.deliver();
}

Network::Network(Device device, size_t largestBatch, uint64_t seed, bool inBackward)
    : inBackward_(inBackward),
      hidden_("fc1", kPixels, kHidden, largestBatch, device, 2 * seed),
      output_("fc2", kHidden, kClasses, largestBatch, device, 2 * seed + 1),
      hostImages_(largestBatch, kPixels),
      labels_(largestBatch, 1),
      images_(hostImages_.to(device)),
      identity_(kClasses, kClasses, device),
      targets_(largestBatch, kClasses, device),
      hiddenGrad_(largestBatch, kHidden, device),
      guesses_(largestBatch, 1, device) {
  for (size_t k = 0; k < kClasses; ++k) identity_.setElement(k, k, 1);
}

Network::Matrix Network::forward(const Dataset& data, std::span<const size_t> batch) {
  const auto rows = [&](const auto& matrix) { return matrix.subRowMatrix(0, batch.size()); };
  for (size_t i = 0; i < batch.size(); ++i) {
    const uint8_t* const image = &data.pixels[batch[i] * kPixels];
    std::transform(image, image + kPixels, hostImages_.getData() + i * kPixels,
                   [](uint8_t pixel) { return static_cast<float>(pixel) / 255; });
    labels_.setElement(i, 0, data.labels[batch[i]]);
  }
  images_.copyFrom(hostImages_);
  rows(targets_).selectRows(identity_, rows(labels_));
  for (const auto& widen : beforeForward_) widen();

  Matrix h = hidden_.forward(rows(images_));
  h.relu(h);
  Matrix y = output_.forward(h);
  y.logSoftmax(y);
  return y;
}

double Network::backward(const Dataset& data, std::span<const size_t> batch, double scale) {
  const auto rows = [&](const Matrix& matrix) { return matrix.subRowMatrix(0, batch.size()); };
  const Matrix y = forward(data, batch);
  const Matrix h = rows(hidden_.out);
  const Matrix targets = rows(targets_);
  const double loss = -y.dot(targets) / static_cast<double>(batch.size());

  Matrix dy = y;  // y is not needed again
  dy.exp(y);
  dy.add(dy, scale, targets, -scale);
  Matrix dh = rows(hiddenGrad_);
  dh.mul(dy, output_.weight.value);
  dh.reluDerivative(h);

  // The weights may change from here on, so the pass must have finished reading them.
  output_.backward(h, dy);
  hidden_.backward(rows(images_), dh);
  return loss;
}

double Network::accuracy(const Dataset& data) {
  double right = 0;
  std::vector<size_t> batch;
  for (size_t first = 0; first < data.size(); first += batch.size()) {
    batch.resize(std::min(images_.getHeight(), data.size() - first));
    std::iota(batch.begin(), batch.end(), first);
    Matrix y = forward(data, batch);
    // An epoch's last step has no loss after it that would show this.
    if (std::isnan(y.getMax()))
      throw std::runtime_error("the test loss is not finite; try a lower --rate");
    // A right guess has its 1 where the target has.
    auto guesses = guesses_.subRowMatrix(0, batch.size());
    guesses.rowArgMax(y);
    y.selectRows(identity_, guesses);
    right += y.dot(targets_.subRowMatrix(0, batch.size()));
  }
  return right / static_cast<double>(data.size());
}

}  // namespace fashion
