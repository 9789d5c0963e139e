#pragma once

#include <list>

#include "gradstep/optimizers/model/AliasChecker.h"
#include "gradstep/optimizers/model/NamedMatrices.h"
#include "gradstep/optimizers/model/Ranks.h"

namespace gradstep::detail {

/// An optimizer's parameters and buffers. It keeps their memory apart, and keeps the parameters in
/// step with their entries in the tables.
class Parameters {
 public:
  /// Changed copies of some parameters.
  using Changes = std::vector<Parameter>;

  Parameters(Tables& tables, const Groups& groups, Ranks& ranks)
      : tables_(tables), groups_(groups), ranks_(ranks) {}

  // In the order in which they were added.
  auto begin() const { return all_.begin(); }
  auto end() const { return all_.end(); }
  size_t size() const { return all_.size(); }
  std::span<const Parameter* const> sparse() const { return sparse_; }
  std::span<const Parameter* const> membersOf(const Group& group) const;
  /// Of all their state.
  size_t stateBytes() const;
  const Parameter& named(std::string_view function, std::string_view name) const;
  const NamedMatrices& buffers() const { return buffers_; }
  /// Parameters and buffers share one set of names.
  bool contains(std::string_view name) const {
    return byName_.contains(name) || buffers_.entries().contains(name);
  }

  /// Gives it its algorithm's state and what `also` chooses, of which `lent` is the caller's.
  void add(std::string_view function, Parameter parameter, States::Choice also,
           const StateMatrices& lent);
  void addBuffer(std::string_view function, std::string_view name, const AnyMatrix& matrix,
                 const TensorOptions& options);
  void remove(const Parameter& parameter);
  /// Returns whether it was there.
  bool removeBuffer(std::string_view name) { return buffers_.remove(name); }

  void setValue(std::string_view function, std::string_view name, const AnyMatrix& value);
  void setState(std::string_view function, std::string_view name, std::string_view stateName,
                const AnyMatrix& matrix);
  void resize(std::string_view function, std::string_view name, const AnyMatrix& value,
              const AnyMatrix* grad, const AnyMatrix& rows);
  /// They have been checked.
  void takeOptions(const Parameter& parameter, const ParameterOptions& options);
  /// Frees what eval() kept.
  void dropTraining();
  /// Makes room for the changes, after which commit() cannot fail.
  void reserve(const Changes& changes);
  void commit(Changes& changes);

  // Gradients.cpp has the rest.

  void setGrad(std::string_view function, std::string_view name, const AnyMatrix& grad);
  void dropGrad(const Parameter& parameter);
  void setSparseGrad(std::string_view function, std::string_view name, const AnyMatrix& rows,
                     const AnyMatrix& gradRows);
  void addSparseGrad(std::string_view function, std::string_view name, const AnyMatrix& rows,
                     const AnyMatrix& gradRows);
  void catchUp(std::string_view function, std::string_view name, const AnyMatrix& rows);
  /// If it can lag, brings the rows in `rows`, or else all, up to date.
  void catchUp(const Parameter& table, RowList* rows = nullptr);

  /// Checks the gradients, and gets what this thread needs, so that no step fails half way.
  void prepareStep(std::string_view function, bool zeroGrad);
  /// Counts a step, and unless it only takes the norm uses up the tables' rows.
  Step beginStep(bool normOnly);

  // The same for a step that goes tensor by tensor.

  /// Checks the values, and gets what this thread needs, so that no update allocates.
  void prepareUpdates(std::string_view function) {
    aliases_.checkValues(function);
    prepareProducts();
  }
  /// Refuses a gradient that the tensor cannot be given. A table has none but its rows.
  void prepareUpdate(std::string_view function, const Parameter& parameter, const AnyMatrix* grad,
                     bool zeroGrad);
  /// Whether beginUpdate() has been called on it in the latest step.
  bool isUpdated(const Parameter& parameter) const {
    return slots_[parameter.slot()].updatedIn == tables_.calls();
  }
  /// Without a gradient only its average moves. A table's are the rows that it has been given,
  /// which even a pass for the norm alone uses up: the next pass gives them again.
  Step beginUpdate(const Parameter& parameter, const AnyMatrix* grad);
  /// The step's plan, at its beginning or its end.
  Step planOnly(Purpose purpose);

 private:
  struct Slot {
    std::list<Parameter>::iterator parameter;
    size_t entry = 0;
    uint64_t updatedIn = 0;
  };

  Parameter& mutableOf(const Parameter& parameter) { return *slots_[parameter.slot()].parameter; }
  size_t entryOf(const Parameter& parameter) const { return slots_[parameter.slot()].entry; }

  /// A parameter that has the group's algorithm, or null.
  const Parameter* anyInFamilyOf(const Group& group) const;
  /// Gives a new parameter the model's state, which those of its algorithm share.
  void joinModel(std::string_view function, Parameter& parameter, const StateMatrices& lent) const;
  void checkNewName(std::string_view function, std::string_view name) const;
  /// The view must be on the tensors' device, and share no element with buffers, or with the values
  /// and state of any parameter but `ignored`.
  void checkFree(std::string_view function, std::string_view argument, const Parameter& parameter,
                 const View& view, const Parameter* ignored = nullptr) const;
  /// Nor with any gradient.
  void checkUnclaimed(std::string_view function, std::string_view argument,
                      const Parameter& parameter, const View& view,
                      const Parameter* ignored = nullptr);
  void checkGradient(std::string_view function, const Parameter& parameter,
                     const AnyMatrix& grad) const;
  void checkModelSettings(std::string_view function) const;
  void prepareProducts() const;
  const Parameter& tableNamed(std::string_view function, std::string_view name) const;
  const Parameter& tableForRows(std::string_view function, std::string_view name,
                                const AnyMatrix& rows, const AnyMatrix& gradRows) const;

  /// What the tables must hold once that parameter has joined the others.
  Tables::Capacity capacityWith(const Parameter& parameter) const;
  void noteGradient(const Parameter& parameter);
  /// Says that the entries no longer match the parameters. On the CPU they are rewritten when next
  /// needed; a GPU gets them now, so that no step has to wait for them.
  void entriesChanged();
  void layOut();

  Tables& tables_;
  const Groups& groups_;
  Ranks& ranks_;

  std::list<Parameter> all_;
  std::vector<Slot> slots_;
  std::vector<size_t> freeSlots_;
  /// To slots. The keys are views of the parameters' own names.
  std::unordered_map<std::string_view, size_t> byName_;
  std::vector<std::vector<const Parameter*>> byGroup_;
  std::vector<const Parameter*> sparse_;
  std::vector<SparseGrad> sparseGrads_;
  NamedMatrices buffers_;
  AliasChecker aliases_;
  /// What the parameters take of the tables.
  Tables::Capacity capacity_;
  bool entriesStale_ = false;
};

}  // namespace gradstep::detail
