#pragma once

#include <optional>
#include <string_view>

namespace gradstep::detail {

struct Model;

/// The moving average of the weights, and the time from eval() to train().
class Averaging {
 public:
  explicit Averaging(Model& model) : model_(model) {}

  /// Nothing unless an average is kept.
  std::optional<double> decay() const { return decay_; }
  bool isEvaluating() const { return evaluating_; }
  /// Refuses a call that would take the averaged weights for those in training.
  void checkTraining(std::string_view function) const;

  void keep(std::string_view function, double decay);
  void eval(std::string_view function);
  void train(std::string_view function);
  /// Between those two: carries what the user has written to the values over to the run.
  void keepEdits(std::string_view function);
  /// For a load, which sees to the parameters itself. The model is then in training.
  void restore(std::optional<double> decay);

 private:
  void setEvaluating(bool now);

  Model& model_;
  std::optional<double> decay_;
  bool evaluating_ = false;
};

}  // namespace gradstep::detail
