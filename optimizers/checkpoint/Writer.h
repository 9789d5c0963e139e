#pragma once

#include <functional>

#include "gradstep/optimizers/checkpoint/Items.h"
#include "gradstep/optimizers/checkpoint/Pieces.h"
#include "gradstep/optimizers/checkpoint/Safetensors.h"
#include "gradstep/optimizers/model/Ranks.h"

namespace gradstep::detail {

/// What goes into a file. Items are made when they are needed, since a list of them would be large.
struct Contents {
  Metadata metadata;
  size_t count;
  std::function<Item(size_t)> itemAt;
};

/// Writes a file with its checksums. Every process walks the tensors, and the leader alone has a
/// file.
class Writer {
 public:
  /// This is not collective.
  Writer(std::string_view function, const std::filesystem::path& path, Contents contents,
         Ranks& ranks);

  void writeAll();

 private:
  struct Place {
    size_t index;  ///< of the item
    size_t unit;
    size_t offset = 0;
    uint32_t checksum = 0;
  };

  StoredTensor tensorAt(size_t place) const;
  size_t encode(FunctionRef<void(std::string_view)> put);
  void write(Place& place);
  /// Refuses to replace a file by one that shows the run to have diverged since.
  void checkSound(Item& item, const View& row);
  void writeHeader();
  /// Fills `row` with those elements of the part, as they lie in memory.
  void gather(const Part& part, Range elements, const View& row);
  void onLeader(FunctionRef<void()> work);

  std::string context_;
  Contents contents_;
  Ranks& ranks_;
  OldFile old_;
  /// In the file's order.
  std::vector<Place> places_;
  size_t dataStart_ = 0;
  HostBuffer piece_ = HostBuffer::forPiece(context_);
  HostBuffer spare_ = HostBuffer::forPiece(context_);
  /// For a whole tensor that must be transposed.
  HostBuffer whole_;
  std::optional<ReplacementFile> file_;
};

}  // namespace gradstep::detail
