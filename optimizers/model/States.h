#pragma once

#include "gradstep/optimizers/Options.h"
#include "gradstep/optimizers/StateArrays.h"
#include "gradstep/optimizers/step/Entries.h"
#include "gradstep/utils/detail/FunctionRef.h"

namespace gradstep::detail {

/// After the name of an 8-bit state, it names that state's scales.
inline constexpr std::string_view kScalesSuffix = ".scales";

struct KeptState {
  const State* declared;
  Codec codec;
  AnyMatrix matrix;
  /// Empty unless it is in 8 bits.
  AnyMatrix scales{ElementType::kInt16};
  /// Whether either is the caller's, and so may not be replaced.
  bool lent = false;

  std::string_view name() const { return declared->name; }
};

/// What decides the sizes and the storage of a tensor's state.
struct Outline {
  /// Of the value.
  Extent extent;
  ElementType type;
  Device device;
  Codec codec;
  bool sparse;
  /// Of state per element, unless a state declares otherwise. Never kDefault.
  StateStorage storage;
  /// The rows and columns that have state.
  BatchedShape shape;
  /// Whether it has columns of one element, and no rows.
  bool isVector;
  /// The elements that this process keeps state for.
  Range range;
  /// Whether other processes keep it for the rest.
  bool shared;
  /// In a Team, all of the above describes this process's part, as if it were the whole.
  Cut cut;
  /// What a transform takes it as, over all processes.
  BatchedShape matrices;

  BlockGrid blocks() const {
    return storage == StateStorage::k8Bit ? BlockGrid{extent.width} : BlockGrid{};
  }
  /// Of the matrix for a state per element.
  Extent ofState() const { return shared ? Extent{1, range.size()} : extent; }
  /// How many numbers the state has over all processes.
  size_t countOf(const State& state) const;
};

/// The state of one tensor. Copies share the matrices.
class States {
 public:
  using Choice = FunctionRef<bool(const State&)>;

  States(std::string owner, const Outline& outline) : owner_(std::move(owner)), outline_(outline) {}

  const Outline& outline() const { return outline_; }
  std::span<const KeptState> all() const { return kept_; }
  /// Null if it is not kept.
  const KeptState* find(const State& state) const;
  bool has(const State& state) const { return find(state) != nullptr; }
  const KeptState& named(std::string_view function, std::string_view name) const;
  /// A state's matrix, or its scales.
  const AnyMatrix& matrixNamed(std::string_view function, std::string_view name) const;
  std::vector<std::string> names() const;
  /// Without the model's state, which is not this tensor's alone.
  size_t bytes() const;
  /// While kTraining is kept: what eval() put in the value. An element that differs was edited.
  const AnyMatrix& shown() const { return shown_; }

  /// The numbers that this process has of it, and where they are.
  Range rangeOf(const KeptState& state) const;
  Operand operandOf(const KeptState& state) const;
  /// Those values, with their remainders if they have any.
  Operand withRemainders(const View& values, size_t first) const;
  void fill(const KeptState& state, double x) const;
  /// Points the entry to the state.
  void bind(TensorEntry& entry) const;

  std::vector<StatePlan> planFor(const Algorithm& algorithm, Choice also) const;

  /// Keeps what the algorithm's settings need, and of all other state what `also` chooses. What is
  /// missing is taken from `lent`, or else created.
  void keep(std::string_view function, const Algorithm& algorithm, Choice also,
            const StateMatrices& lent = {});
  /// From now on the model's state is in the other tensor's matrices.
  void shareModelWith(std::string_view function, const States& other);
  /// Frees what eval() kept.
  void dropTraining();
  void lend(std::string_view function, std::string_view name, const AnyMatrix& matrix);

 private:
  /// With matrices that have a shape and a type, but no memory.
  std::vector<KeptState> plan(const Algorithm& algorithm, Choice also) const;
  /// `old` is the same state in another storage, or null.
  void create(std::string_view function, KeptState& state, const KeptState* old, double start);
  void makeScratch(std::string_view function, const Declaration& algorithm);

  std::string owner_;
  Outline outline_;
  std::vector<KeptState> kept_;
  AnyMatrix shown_;
  /// For kRowSums, and then kSegmentSums.
  AnyMatrix scratch_;
};

}  // namespace gradstep::detail
