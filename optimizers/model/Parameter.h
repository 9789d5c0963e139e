#pragma once

#include "gradstep/optimizers/model/FileLayout.h"
#include "gradstep/optimizers/model/Groups.h"
#include "gradstep/optimizers/model/States.h"
#include "gradstep/optimizers/step/RowList.h"

namespace gradstep::detail {

/// The part of a tensor that this process updates, when other processes update the rest.
struct Share {
  Range range;
  /// One row, for the gradient that the rule is given there.
  AnyMatrix grad;
};

/// One tensor of a model, with its state. A change that can fail is made on a copy, which shares
/// the matrices, and Parameters then takes the copy in.
class Parameter {
 public:
  enum class Kind { kDense, kSparse };

  /// As yet it has no state. A dense tensor may have no gradient, and a sparse one has none.
  Parameter(std::string_view function, std::string_view name, Kind kind, const AnyMatrix& value,
            const AnyMatrix* grad, const Group& group, const ParameterOptions& options,
            const OptimizerOptions& defaults);

  const std::string& name() const { return name_; }
  const AnyMatrix& value() const { return value_; }
  ElementType type() const { return value_.elementType(); }
  const AnyMatrix& grad() const { return grad_; }
  /// Whether the next step reads grad().
  bool hasGrad() const { return hasGrad_; }
  bool isSparse() const { return table_ != nullptr; }
  /// Whether its idle rows have steps to make up.
  bool canLag() const {
    return isSparse() && algorithm().declaration().sparse == SparseRows::kLagging;
  }
  const Group& group() const { return *group_; }
  const Algorithm& algorithm() const { return group_->algorithm; }
  /// Without the group's name.
  const ParameterOptions& options() const { return options_; }
  FileLayout layout() const { return {value_, options_}; }
  const States& states() const { return states_; }
  /// The elements that this process updates.
  Range range() const { return states_.outline().range; }
  bool isShared() const { return states_.outline().shared; }
  /// Of its TensorRecord.
  size_t slot() const { return slot_; }

  /// The caller's matrix in which its step count lives, if there is one.
  const std::optional<AnyMatrix>& lentSteps() const { return lentSteps_; }
  /// `recorded` is its TensorRecord's. It waits for a GPU.
  int64_t stepCount(int64_t recorded) const;
  void showStepCount(int64_t steps) const;
  bool countsNextStep() const;

  /// Whether eval() has replaced its values.
  bool isReplaced() const { return states_.has(kTraining); }
  /// The weights that training goes on from, with all their digits: in the value, or in eval()'s
  /// copy of it.
  Operand inTraining() const;
  /// The state that holds an average of the weights, the algorithm's own or keepAverage's; or null.
  const KeptState* averagedState() const;
  /// Forgets that average, of weights that have been replaced.
  void restartAverage() const;

  /// The dense gradient that the rule is given.
  View gradForStep() const;
  TensorEntry entry() const;

  void checkAveraging(std::string_view function) const;
  /// Refuses a value or a gradient with gaps, if the tensor is cut.
  void checkFitsCut(std::string_view function, const View& view) const;
  /// Refuses to step it with these settings and options. It allocates nothing unless it refuses.
  void checkOptions(std::string_view function, const Algorithm& settings,
                    const ParameterOptions& asked) const;
  /// Its options, with those changes.
  ParameterOptions changedOptions(std::string_view function, const OptionChanges& changes) const;

  /// Calls body(view) on its value and on each matrix of its own state.
  template <class Body>
  void forEachHeld(const Body& body) const {
    body(viewOf(value_));
    if (lentSteps_) body(viewOf(*lentSteps_));
    for (const KeptState& state : states_.all()) {
      if (state.declared->per != Per::kModel) body(viewOf(state.matrix));
      if (is8Bit(state.codec)) body(viewOf(state.scales));
    }
  }

  // Changes that may fail half way.

  void place(size_t slot) { slot_ = slot; }
  /// Before it has any state.
  void limitTo(std::string_view function, const Share& share);
  /// The same: says that the value is one part of a tensor.
  void cutFrom(std::string_view function, const Cut& cut);
  /// As States::keep.
  void keepStates(std::string_view function, const Algorithm& settings, States::Choice also,
                  const StateMatrices& lent = {});
  /// One of the library's own.
  void addState(std::string_view function, const State& state);
  void setState(std::string_view function, std::string_view stateName, const AnyMatrix& matrix);
  void shareModelWith(std::string_view function, const Parameter& other) {
    states_.shareModelWith(function, other.states_);
  }
  void setValue(std::string_view function, const AnyMatrix& value);
  /// In Resize.cpp.
  void resize(std::string_view function, const AnyMatrix& value, const AnyMatrix* grad,
              const AnyMatrix& rows);

  // Changes that fail before they begin, if at all.

  /// Takes those that may change: rateScale, weightDecay and trustRatio.
  void takeOptions(const ParameterOptions& other);
  void dropTraining() { states_.dropTraining(); }
  void setGrad(const AnyMatrix& grad);
  void dropGrad();
  void setRows(std::string_view function, const AnyMatrix& rows, const AnyMatrix& gradRows);
  void addRows(std::string_view function, const AnyMatrix& rows, const AnyMatrix& gradRows);
  /// Sorts the rows given, and unless it `keeps` them uses them up. `index` is that of its entry.
  SparseGrad takeRows(size_t index, bool keeps);
  /// A list of its rows, for catching them up.
  RowList& rowsToCatchUp() const { return table_->forCatchUp; }

 private:
  /// What a sparse table keeps from one call to the next.
  struct Table {
    RowList forStep;
    RowList forCatchUp;
    /// The gradient rows, in the arithmetic type, unless they are still the caller's.
    Buffer<std::byte> copies;

    Table(Device device, size_t height)
        : forStep(device, height), forCatchUp(device, height), copies(device) {}
  };

  /// Takes the matrices, and begins again with no state.
  void bind(std::string_view function, Kind kind, const AnyMatrix& value, const AnyMatrix* grad);
  /// Refuses a kind of tensor that the algorithm cannot step.
  void checkKind(std::string_view function) const;
  void checkHeldApart(std::string_view function) const;
  /// Refuses a number of matrices that the tensor does not hold.
  BatchedShape matrices(std::string_view function) const;
  Outline outline(std::string_view function) const;
  /// Where the first `count` of a table's gradient rows are.
  View gradRows(size_t count) const;

  std::string name_;
  const Group* group_;
  ParameterOptions options_;
  Rounding rounding_;
  /// What was asked for, by its own options or else by the optimizer's.
  StateStorage storage_;
  size_t slot_ = 0;
  AnyMatrix value_;
  /// A table's gradRows outlast their step here, since freeing them could wait for a GPU.
  AnyMatrix grad_;
  bool hasGrad_ = false;
  /// Null for a dense tensor.
  std::shared_ptr<Table> table_;
  std::optional<Share> share_;
  Cut cut_;
  std::optional<AnyMatrix> lentSteps_;
  States states_{{}, {}};
};

/// What averagedState() holds where the average is the weight itself.
inline double restartOf(const Algorithm& algorithm) {
  return algorithm.declaration().evalState.empty() ? kAverage.start : 0;
}

TensorEntry::Options entryOptionsOf(const ParameterOptions& options);

}  // namespace gradstep::detail
