#pragma once

#include "gradstep/optimizers/checkpoint/Items.h"
#include "gradstep/optimizers/checkpoint/Pieces.h"
#include "gradstep/optimizers/checkpoint/Safetensors.h"

namespace gradstep::detail {

/// A tensor in a file.
struct Origin {
  const SafetensorsFile* file;
  /// The reader takes only those that have a type().
  const StoredTensor* tensor;
  /// Floats in the same file that have more digits of its 16-bit numbers.
  const StoredTensor* finer = nullptr;

  /// With `finer` set to the tensor of that key, if that can serve.
  Origin refinedBy(std::string_view key) const;
  /// Says that the tensor's type or shape is not the item's.
  [[noreturn]] void refuse(const Item& item) const;
};

/// For a load that finds none of its tensors. It shows a name from each side.
[[noreturn]] void refuseForeignNames(std::string_view context, std::string_view ours,
                                     std::span<const std::string> theirs);

/// Reads tensors twice: first to check them, and once all have passed, to copy them into place.
class Reader {
 public:
  explicit Reader(std::string_view function) : function_(function) {}

  /// Reads all of a tensor, against its checksum if it has one, and returns that of its bytes.
  /// Refuses numbers that would be infinite as `type`.
  uint32_t check(const Origin& origin, ElementType type = ElementType::kDouble);
  /// Checks a tensor whose type and shape suit the item, and notes that it is to be copied there.
  uint32_t plan(const Origin& origin, const Item& item);
  /// The latest is also to be copied there, as floats.
  void planMaster(const Part& master);
  /// Of all that has been read, to tell one file from another.
  uint32_t identity() const { return identity_; }

  /// Does what was planned. It allocates nothing.
  void copyAll();

 private:
  struct Copy {
    Origin origin;
    View view;
    Range held;
    Transposition transposition;
    bool isSigned;
  };

  void copy(const Copy& job);
  /// Those of the tensor's own elements, in `room`.
  static View fetch(const Room& room, const Origin& origin, const StoredTensor& tensor,
                    Range elements);
  /// The same, but refined if they can be.
  View fetchBest(const Origin& origin, Range elements);

  std::string_view function_;
  std::deque<Copy> copies_;
  uint32_t identity_ = 0;
  Room fetched_ = Room::forPiece(function_);
  Room finer_ = Room::forPiece(function_);
  Room converted_ = Room::forPiece(function_);
  /// For a whole tensor that must be transposed.
  Room whole_;
};

}  // namespace gradstep::detail
