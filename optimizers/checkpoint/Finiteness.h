#pragma once

#include "gradstep/optimizers/checkpoint/Safetensors.h"

// How far a tensor is from being all finite. A run that has diverged is told by this.
namespace gradstep::detail {

/// From best to worst.
enum class Finiteness { kAllFinite, kHasInfinity, kHasNan };

Finiteness finitenessOf(double number);
/// Of a row on the host, which may hold the scales of 8-bit state.
Finiteness finitenessOf(const View& row, bool holdsScales);

/// The file that a save would replace. It is read only when asked.
class OldFile {
 public:
  explicit OldFile(std::filesystem::path path);

  /// Whether there is one, with anything in it.
  bool exists() const { return exists_; }
  /// A tensor that it lacks, or that cannot be read, counts as finite.
  Finiteness finitenessOf(std::string_view key, bool holdsScales);

 private:
  std::filesystem::path path_;
  bool exists_;
  std::optional<SafetensorsFile> file_;
};

}  // namespace gradstep::detail
