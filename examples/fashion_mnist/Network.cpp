#include "Network.h"

#include <algorithm>
#include <cfloat>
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
      hostTargets_(largestBatch, kClasses),
      images_(hostImages_.to(device)),
      targets_(hostTargets_.to(device)),
      hiddenGrad_(largestBatch, kHidden, device),
      slopes_(largestBatch, kHidden, device),
      exponentials_(largestBatch, kClasses, device),
      perImage_(largestBatch, 1, device) {}

void Network::logSoftmax(Matrix logits) const {
  Matrix column = perImage_.subRowMatrix(0, logits.getHeight());
  Matrix exponentials = exponentials_.subRowMatrix(0, logits.getHeight());
  // Adding a row's largest magnitude leaves nothing negative; its largest is then the maximum.
  for (const double direction : {1, -1}) {
    pNorm(column, logits, {.porder = HUGE_VAL});
    logits.addColVector(column, direction);
  }
  exponentials.exp(logits);
  column.rowSums(exponentials);
  column.log();
  logits.addColVector(column, -1);
}

Network::Matrix Network::forward(const Dataset& data, std::span<const size_t> batch) {
  hostTargets_.zero();
  for (size_t i = 0; i < batch.size(); ++i) {
    const uint8_t* const image = &data.pixels[batch[i] * kPixels];
    std::transform(image, image + kPixels, hostImages_.getData() + i * kPixels,
                   [](uint8_t pixel) { return static_cast<float>(pixel) / 255; });
    hostTargets_.getData()[i * kClasses + data.labels[batch[i]]] = 1;
  }
  images_.copyFrom(hostImages_);
  targets_.copyFrom(hostTargets_);
  for (const auto& widen : beforeForward_) widen();

  Matrix activations = hidden_.forward(images_.subRowMatrix(0, batch.size()));
  activations.clip(0, HUGE_VAL);
  Matrix logits = output_.forward(activations);
  logSoftmax(logits);
  return logits;
}

double Network::backward(const Dataset& data, std::span<const size_t> batch, double scale) {
  const auto rows = [&](const Matrix& matrix) { return matrix.subRowMatrix(0, batch.size()); };
  Matrix outGrad = forward(data, batch);
  const double loss = -outGrad.dot(rows(targets_)) / static_cast<double>(batch.size());
  outGrad.exp();
  outGrad.add(outGrad, scale, rows(targets_), -scale);

  const Matrix activations = rows(hidden_.out);
  Matrix slopes = rows(slopes_);  // ReLU's: 1 where it passed its input on, else 0
  slopes.copyFrom(activations);
  slopes.clip(FLT_MIN, HUGE_VAL);
  slopes.dotDiv(activations, slopes);
  Matrix hiddenGrad = rows(hiddenGrad_);
  hiddenGrad.mul(outGrad, output_.weight.value);
  hiddenGrad.dotMul(slopes);

  // The weights may change from here on, so the pass must have finished reading them.
  output_.backward(activations, outGrad);
  hidden_.backward(rows(images_), hiddenGrad);
  return loss;
}

double Network::accuracy(const Dataset& data) {
  size_t right = 0;
  std::vector<size_t> batch;
  for (size_t first = 0; first < data.size(); first += batch.size()) {
    batch.resize(std::min(images_.getHeight(), data.size() - first));
    std::iota(batch.begin(), batch.end(), first);
    const Matrix scores = forward(data, batch).toCpu();
    // An epoch's last step has no loss after it that would show this.
    if (std::isnan(scores.getSum()))
      throw std::runtime_error("the test loss is not finite; try a lower --rate");
    for (size_t i = 0; i < batch.size(); ++i) {
      const float* const row = scores.getData() + i * kClasses;
      right += std::max_element(row, row + kClasses) - row == data.labels[first + i] ? 1 : 0;
    }
  }
  return static_cast<double>(right) / static_cast<double>(data.size());
}

}  // namespace fashion
