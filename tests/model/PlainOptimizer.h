#pragma once

#include <map>

#include "optimizers/AdamFormula.h"
#include "support/Specs.h"

// What Optimizer should do, in plain doubles and with no laziness: every row of a momentum table
// moves at every step.
namespace gradstep::test {

struct PlainOptimizer {
  static constexpr size_t kWidth = 2;

  /// Named after its algorithm. `beta` is its momentum, its rou or its beta1.
  struct Group {
    double rate = 0.1;
    double beta = 0.5;
    double decay = 0;
    /// Of an exponential schedule.
    std::optional<double> gamma{};
  };

  struct Row {
    std::array<double, kWidth> w{}, first{}, second{};
    std::optional<std::array<double, kWidth>> g{};
    bool touched = false;
    int idle = 0;
  };

  struct Tensor {
    std::string group;
    bool sparse;
    std::vector<Row> rows;
    int64_t steps;
    bool keepsMomentum;
    bool hasGrad = false;
    double rateScale = 1;
    std::optional<double> decay{};
  };

  std::map<std::string, Group> groups{{"default", {}},
                                      {"sgd", {.beta = 0}},
                                      {"sparse_momentum", {}},
                                      {"rmsprop", {}},
                                      {"lamb", {}}};
  std::map<std::string, Tensor> tensors;
  double gamma = 1;
  int64_t steps = 0;
  int64_t startingSteps = 0;

  Algorithm settingsOf(const std::string& name) const {
    const auto& [rate, beta, decay, schedule] = groups.at(name);
    if (name == "sgd") return Sgd{rate, beta, decay};
    if (name == "sparse_momentum") return SparseMomentum{rate, beta};
    if (name == "rmsprop") return Rmsprop{rate, beta, 0.01, 0, decay};
    if (name == "lamb") return Lamb{rate, beta, 0.9, 0.01, decay};
    return AdamW{rate, beta, 0.9, 0.01, decay};
  }

  double rateOf(const std::string& name) const {
    return groups.at(name).rate *
           std::pow(groups.at(name).gamma.value_or(gamma), static_cast<double>(steps));
  }

  static double normOf(const Tensor& tensor) {
    Values all;
    for (const Row& row : tensor.rows) {
      if (row.g && (tensor.sparse || tensor.hasGrad))
        all.insert(all.end(), row.g->begin(), row.g->end());
    }
    return norm2(all);
  }

  double norm() const {
    Values norms;
    for (const auto& [name, tensor] : tensors) norms.push_back(normOf(tensor));
    return norm2(norms);
  }

  void dropRows() {
    for (auto& [name, tensor] : tensors) {
      for (Row& row : tensor.rows) row.g = tensor.sparse ? std::nullopt : row.g;
    }
  }

  void step(double gradScale) {
    for (auto& [name, tensor] : tensors) {
      if (tensor.sparse || tensor.hasGrad) update(tensor, gradScale);
    }
    ++steps;
    startingSteps = 0;
  }

 private:
  void update(Tensor& tensor, double gradScale) const {
    const std::string& algorithm = tensor.group;
    const double beta = groups.at(algorithm).beta;
    const double rate = rateOf(algorithm) * tensor.rateScale;
    const double decay =
        tensor.decay.value_or(algorithm == "sparse_momentum" ? 0 : groups.at(algorithm).decay);
    const auto t = static_cast<double>(++tensor.steps);
    Values values, directions;
    for (Row& row : tensor.rows) {
      if (!row.g && algorithm != "sparse_momentum") {
        ++row.idle;
        continue;
      }
      for (size_t k = 0; k < kWidth; ++k) {
        const double g = row.g ? (*row.g)[k] * gradScale : 0;
        double &w = row.w[k], &first = row.first[k], &second = row.second[k];
        if (algorithm == "sparse_momentum") {
          tail(w, g, first, 1, rate, beta, decay);
        } else if (algorithm == "sgd") {
          const double m = beta * first + g + decay * w;
          first = tensor.keepsMomentum ? m : 0;
          w -= rate * m;
        } else if (algorithm == "rmsprop") {
          const double keep = std::pow(beta, tensor.sparse ? row.idle + 1 : 1);
          const double d = g + decay * w;
          second = keep * second + ((tensor.sparse ? !row.touched : t == 1) ? 1 : 1 - beta) * d * d;
          first = keep * first + (1 - beta) * d;
          w -= rate * d / std::sqrt(std::max(second - first * first, 0.0) + 0.01);
        } else {
          values.push_back(w);
          directions.push_back(adamDirection(g, first, second, beta, 0.9, t, 0.01) + decay * w);
          if (algorithm != "lamb") w -= rate * directions.back();
        }
      }
      row.touched = true;
      row.idle = 0;
    }
    if (algorithm != "lamb") return;
    const double ratio =
        norm2(values) * norm2(directions) == 0 ? 1 : norm2(values) / norm2(directions);
    for (size_t i = 0; i < values.size(); ++i)
      tensor.rows[i / kWidth].w[i % kWidth] -= rate * ratio * directions[i];
  }
};

}  // namespace gradstep::test
