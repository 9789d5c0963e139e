#pragma once

#include "gradstep/optimizers/checkpoint/Items.h"
#include "gradstep/optimizers/checkpoint/Manifest.h"

namespace gradstep::detail {

/// Moves a file's tensors through small buffers.
class Reader : public SafetensorsFile {
 public:
  using SafetensorsFile::SafetensorsFile;

  /// Given a manifest, it must be the one listed there.
  uint32_t checksumOf(const Item& item, const Manifest* manifest);
  /// The item's tensor must have a type that we know. This allocates nothing.
  void copyInto(const Item& item);
  /// Says that the tensor's type or shape is not the item's.
  [[noreturn]] void refuse(const Item& item) const;

 private:
  void recodeInto(const Item& item, const Recoding& state, ElementType type);
  std::span<std::byte> fetch(const StoredTensor& stored, Range bytes);

  Buffer<std::byte> buffer_ = Buffer<std::byte>::of(context(), Device::cpu(), kPieceBytes);
  Buffer<std::byte> converted_ = Buffer<std::byte>::of(context(), Device::cpu(), kPieceBytes);
};

}  // namespace gradstep::detail
