#pragma once

#include "gradstep/optimizers/checkpoint/Safetensors.h"

// How far a tensor is from being all finite. A run that has diverged is told by this.
namespace gradstep::detail {

/// From best to worst.
enum class Finiteness { kAllFinite, kHasInfinity, kHasNan };

Finiteness finitenessOf(double number);
/// Of a row on the host. If it is 8-bit blocks, `firstWord` is its place among them.
Finiteness finitenessOf(const View& row, std::optional<size_t> firstWord);

/// The file that a save would replace. It is read only when asked.
class OldFile {
 public:
  explicit OldFile(std::filesystem::path path);

  /// Whether there is one, with anything in it.
  bool exists() const { return exists_; }
  /// A tensor that it lacks, or that cannot be read, counts as finite.
  Finiteness finitenessOf(std::string_view key, bool isState);

 private:
  std::filesystem::path path_;
  bool exists_;
  std::optional<SafetensorsFile> file_;
};

}  // namespace gradstep::detail
