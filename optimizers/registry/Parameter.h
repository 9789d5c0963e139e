#pragma once

#include <string>

#include "gradstep/optimizers/registry/Form.h"
#include "gradstep/optimizers/sharding/Placement.h"
#include "gradstep/optimizers/step/RowList.h"

namespace gradstep::detail {

struct KeptState {
  State declared;
  AnyMatrix matrix;
};

/// What a sparse table keeps from one call to the next.
struct SparseTable {
  RowList forStep;
  RowList forCatchUp;
  /// The gradient rows, in the arithmetic type, unless they are still the caller's.
  Buffer<std::byte> copies;

  SparseTable(Device device, size_t height)
      : forStep(device, height), forCatchUp(device, height), copies(device) {}
};

/// What a parameter keeps from eval() to train(). Both hold `range` of the value.
struct Replaced {
  /// What the value held before.
  KeptState training;
  /// What eval() put there. An element that differs from this has been edited.
  AnyMatrix shown;
};

/// Until its first step, a value may be set without telling the optimizer.
enum class Master { kDue, kDueButSynced, kTaken };

/// One tensor of a model, with its state.
struct Parameter {
  std::string name;
  uint32_t nameHash = 0;
  AnyMatrix value{};
  /// A table's gradRows outlast their step here, since freeing them could wait for a GPU.
  AnyMatrix grad{};
  /// Whether the next step reads `grad`.
  bool hasGrad = false;
  /// Null for a dense tensor.
  std::shared_ptr<SparseTable> table{};
  size_t slot = 0;   ///< of its TensorRecord
  size_t index = 0;  ///< of its TensorEntry

  size_t group = 0;
  ParameterOptions options{};
  Storage storage = Storage::kPlain;
  /// What was asked for, by its own options or else by the optimizer's.
  StateStorage stateStorage = StateStorage::kDefault;
  std::vector<KeptState> states{};
  Master master = Master::kTaken;
  /// Whether its rows and columns are those of its shape's last two sizes, and not the value's.
  bool factored = false;
  /// Room for kRowSums, where that is needed.
  AnyMatrix rowSums{};
  std::optional<Replaced> replaced{};

  Placement placement{};
  /// The elements that this process updates, and keeps state for.
  Range range{};
  /// When processes share the model: the mean of their gradients, over `range`.
  std::optional<AnyMatrix> meanGrad{};
  /// Whether they have found that their values are alike. From then on each step keeps them so.
  bool sameOnAllRanks = false;

  ElementType type() const { return viewOf(value).type; }
  Form form() const { return {value, options}; }
  /// Factored, with a shape of one size: it has columns of one element, and no rows.
  bool isVector() const { return factored && options.shape.size() == 1; }
  Slabs slabs() const;
  void makeRowSums(std::string_view function);
  /// How many numbers the state has over all processes.
  size_t countOf(const State& state) const;
  const AnyMatrix* findState(std::string_view stateName) const;
  /// Throws if there is none.
  const KeptState& stateNamed(std::string_view function, std::string_view stateName) const;
  /// The same for a user to see, so it brings a master copy up to date.
  const KeptState& currentState(std::string_view function, std::string_view stateName) const;
  /// That of its state per element, but for what a state itself declares. Never kDefault.
  StateStorage storageOfState() const;
  bool isMixed() const;
  /// What state per element is stored as, given which others are kept. kInt32 stands for blocks.
  ElementType typeOf(const State& state, FunctionRef<bool(std::string_view)> isKept) const;
  /// Of state per element, as floats.
  Extent stateExtent() const;

  /// Takes a value and, unless it is null, a gradient that fits it.
  void bind(std::string_view function, const AnyMatrix& newValue, const AnyMatrix* newGrad);
  /// Takes those that may change: rateScale, weightDecay and trustRatio.
  void takeOptions(const ParameterOptions& other);

  /// Refuses a kind of tensor that the algorithm cannot step.
  void checkKind(std::string_view function, const Algorithm& algorithm) const;
  void checkAveraging(std::string_view function, const Algorithm& algorithm) const;
  /// Refuses to step it with these settings and options. It allocates nothing unless it refuses.
  void checkOptions(std::string_view function, const Algorithm& algorithm,
                    const ParameterOptions& asked) const;

  /// Its state under `algorithm`: what it has, with what is missing created. Optional state that
  /// the settings do not need, and the average, are there only if `alsoKeep` says so.
  std::vector<KeptState> statesFor(std::string_view function, const Algorithm& algorithm,
                                   FunctionRef<bool(const State&)> alsoKeep) const;
  /// Where `range` of the values that training goes on from is: the value, or eval()'s copy of it.
  Source valuesInTraining() const;
  bool canLag(const Algorithm& algorithm) const {
    return table && algorithm.declaration().sparse == SparseRows::kLagging;
  }
  /// The state that holds an average of the weights, the algorithm's own or keepAverage's; or null.
  const AnyMatrix* averagedState(const Algorithm& algorithm) const;
  /// Makes the master copy, if it has one, follow the value.
  void syncMaster() const;
  /// Forgets the average, if it has one, of weights that have been replaced.
  void restartAverage(const Algorithm& algorithm) const;

  /// Where the first `count` of a table's gradient rows are.
  View gradRows(size_t count) const;
  void dropRows();
  /// The dense gradient that the rule is given.
  View gradForStep() const;
  TensorEntry entry(const Algorithm& algorithm) const;
};

/// Makes each of the floats its 16-bit value, unless that value is its rounding.
void followValues(const View& floats, const View& values, Range range);
/// What averagedState() holds where the average is the weight itself.
inline double restartOf(const Algorithm& algorithm) {
  return algorithm.declaration().evalState.empty() ? kAverage.start : 0;
}

TensorEntry::Options entryOptionsOf(const ParameterOptions& options);

}  // namespace gradstep::detail
