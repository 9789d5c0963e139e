#pragma once

#include "gradstep/optimizers/model/OverlapIndex.h"
#include "gradstep/optimizers/model/Parameter.h"

namespace gradstep::detail {

/// Which parameter has which memory. Values and state seldom move, so a newcomer is checked against
/// them at once. Gradients may all move between two steps, and one may take the address that
/// another has not yet given up, so they are checked against each other when the step comes.
class AliasChecker {
 public:
  /// Makes room for that many slots, and for claim() on that many more views.
  void reserve(size_t slots, size_t moreViews);
  /// Notes all that a parameter has now, in place of what its slot had.
  void claim(const Parameter& parameter);
  void release(const Parameter& parameter);
  void noteGradient(const Parameter& parameter);

  /// The parameter whose value or state shares an element with `view`, `ignored` aside; or null.
  const Parameter* holderOf(const View& view, const Parameter* ignored = nullptr) const;
  /// The same for gradients. This one may allocate.
  const Parameter* gradientAt(const View& view);

  /// Makes room for one more noteRows().
  void reserveRows() { rows_.reserve(rows_.size() + 1); }
  /// A table has borrowed its gradient rows, until the next step.
  void noteRows(const Parameter& table);
  /// Refuses rows for `table` in memory that has been borrowed for a table, `ignored` aside. They
  /// may have overwritten what was there.
  void checkRowsApart(std::string_view function, const Parameter& table, const View& rows,
                      const Parameter* ignored) const;

  /// Refuses gradients that a step cannot use.
  void checkGradients(std::string_view function, bool zeroGrad);
  /// The step that was checked is being taken.
  void noteStep();
  /// For a step that reads one gradient at a time, and so lets them share memory.
  void checkValues(std::string_view function);
  /// What may have changed since then for one tensor, at a cost that the others do not affect.
  void checkOne(std::string_view function, const Parameter& parameter, const AnyMatrix* grad) const;
  void forgetRows() {
    rows_.rebuild([](auto /*insert*/) {});
  }

 private:
  const Parameter* findGradient(const OverlapIndex& index, const View& view,
                                const Parameter* ignored) const;
  void forEachParameter(FunctionRef<void(const Parameter&)> body) const;
  void checkValue(std::string_view function, const Parameter& parameter) const;
  void checkHeld(std::string_view function);
  void checkDense(std::string_view function);
  void checkApart(std::string_view function, const Parameter& parameter) const;

  struct Slot {
    const Parameter* parameter = nullptr;
    bool listedAsMoved = false;
  };

  std::vector<Slot> slots_;
  OverlapIndex held_;
  OverlapIndex gradients_;
  /// The gradient rows that tables have borrowed since the last step.
  OverlapIndex rows_;
  /// The slots whose gradients have moved since gradients_ last saw them.
  std::vector<size_t> moved_;
  bool heldChanged_ = false;
  bool denseChanged_ = false;
  const Parameter* readOnly_ = nullptr;
};

}  // namespace gradstep::detail
