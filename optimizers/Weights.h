#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>

#include "gradstep/matrix/BaseMatrix.h"
#include "gradstep/optimizers/Options.h"

// Named matrices in safetensors files. To read, a path may be a file, a Hugging Face index.json
// with its shards beside it, or a model's folder.
namespace gradstep {
namespace detail {
class NamedMatrices;
}  // namespace detail

/// From a matrix's name to its tensor's name in the file. If empty, the two are the same.
using Rename = std::function<std::string(const std::string&)>;
/// For tied weights: from a further name in the file to a matrix's name.
using TiedNames = std::map<std::string, std::string>;

struct LoadWeightsOptions {
  /// Whether a matrix that the file lacks is an Error. If not, it stays as it is, but a file
  /// that lacks them all is still refused.
  bool strict = true;
  Rename rename{};
  /// A matrix is read from one of these if the file lacks its own name.
  TiedNames aliases{};
};

/// Whole numbers always keep their type.
enum class WeightType { kOwn, kFloat, kDouble, kBfloat16, kFloat16 };

struct SaveWeightsOptions {
  WeightType type = WeightType::kOwn;
  Rename rename{};
  /// A matrix is written under each of these too.
  TiedNames aliases{};
};

/// What a load did, by name.
struct LoadReport {
  /// Not in the file, and left as they were.
  std::vector<std::string> missing;
  /// In the file, under these names, but not loaded.
  std::vector<std::string> unused;
  /// Loaded from another type.
  std::vector<std::string> converted;
  /// Only from Optimizer::load: their values were loaded, but their state starts afresh.
  std::vector<std::string> restarted;
};

struct TensorInfo {
  std::string name;
  /// As the format has it: "F32", "BF16", "I64" and so on.
  std::string dtype;
  Shape shape;
};

/// In order of name. It reads only the headers.
std::vector<TensorInfo> listWeights(const std::filesystem::path& path);

/// Throws what saving to `path` would throw at its start, and changes nothing.
void checkCanSave(const std::filesystem::path& path);

/// A set of named matrices, of any types and on any devices.
class Weights {
 public:
  Weights();
  Weights(Weights&& other) noexcept;
  Weights& operator=(Weights&& other) noexcept;
  ~Weights();

  /// Keeps the handle. Add tied weights once.
  void add(std::string_view name, const AnyMatrix& matrix, const TensorOptions& options = {});

  /// Writes nothing unless all that it reads has passed its checks.
  LoadReport load(const std::filesystem::path& path, const LoadWeightsOptions& options = {});
  /// `path` holds either its old contents or all of the new ones. Weights that have turned to NaN
  /// may not replace a file in which they had not.
  void save(const std::filesystem::path& path, const SaveWeightsOptions& options = {}) const;

 private:
  detail::NamedMatrices& matrices() const;

  std::unique_ptr<detail::NamedMatrices> matrices_;
};

}  // namespace gradstep
