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
  /// In the same file: more digits of its 16-bit numbers, or the scales of its 8-bit codes.
  const StoredTensor* side = nullptr;

  /// With the tensor of that key as its side, if that can serve for digits.
  Origin refinedBy(std::string_view key) const;
  /// Whether it is 8-bit state of that many numbers, in any format.
  bool holdsCodes(size_t count) const;
  /// Says that the tensor's type or shape is not the item's.
  [[noreturn]] void refuse(const Item& item, std::string_view advice = "") const;
};

/// For a load that would read none of the file's tensors. It shows a name from each side; `ours` is
/// null if nothing has been added yet.
[[noreturn]] void refuseForeignNames(std::string_view context, const std::string* ours,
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
  /// Of all that has been read, to tell one file from another.
  uint32_t identity() const { return identity_; }

  /// Does what was planned. It allocates nothing.
  void copyAll();

 private:
  struct Copy {
    Origin origin;
    Operand to;
    Range held;
    Transposition transposition;
    /// That of the file's numbers, if they are in 8 bits.
    std::optional<Codec> codec;
  };

  void copy(const Copy& job);
  /// Converts on the host, since a converting copy to a GPU would allocate.
  void put(const Copy& job, const Operand& from, Range elements);
  /// Those of the tensor's own elements, in `room`.
  static View fetch(const HostBuffer& room, const Origin& origin, const StoredTensor& tensor,
                    Range elements);
  /// The same, but refined if they can be.
  View fetchBest(const Origin& origin, Range elements, bool forSplit);
  Operand fetchCodes(const Origin& origin, Codec codec, Range elements);

  std::string_view function_;
  std::deque<Copy> copies_;
  uint32_t identity_ = 0;
  HostBuffer fetched_ = HostBuffer::forPiece(function_);
  HostBuffer sides_ = HostBuffer::forPiece(function_);
  HostBuffer decoded_ = HostBuffer::forPiece(function_);
  HostBuffer converted_ = HostBuffer::forPiece(function_);
  /// For a whole tensor that must be transposed.
  HostBuffer whole_;
};

}  // namespace gradstep::detail
