#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>

#include "gradstep/matrix/BaseMatrix.h"
#include "gradstep/optimizers/Options.h"

/// @file
/// Loading and saving named matrices in safetensors files. A path to read from may be a file, a
/// Hugging Face index.json with its shards beside it, or a model's folder.

namespace gradstep {
namespace detail {
class NamedMatrices;
}  // namespace detail

/// Maps a matrix's name to its tensor's name in the file. An empty function keeps the names.
using Rename = std::function<std::string(const std::string&)>;
/// For tied weights, maps each additional name in the file to the name of a matrix.
using TiedNames = std::map<std::string, std::string>;

/// Options for Weights::load() and Optimizer::loadWeights().
struct LoadWeightsOptions {
  /// Whether the load throws if the file lacks a matrix. If false, such a matrix stays unchanged,
  /// but a file that lacks all of them still throws.
  bool strict = true;
  /// Gives the name to look for in the file.
  Rename rename{};
  /// Names to fall back on if the file lacks a matrix's own name.
  TiedNames aliases{};
};

/// The type that floating-point matrices are saved as. Integer matrices always keep their type.
enum class WeightType {
  kOwn,       ///< Each matrix's own type.
  kFloat,     ///< float (F32)
  kDouble,    ///< double (F64)
  kBfloat16,  ///< bfloat16 (BF16)
  kFloat16    ///< float16 (F16)
};

/// Options for Weights::save() and Optimizer::saveWeights().
struct SaveWeightsOptions {
  /// The type to convert to. The save throws if a finite number would become infinite.
  WeightType type = WeightType::kOwn;
  /// Gives the name to write in the file.
  Rename rename{};
  /// Additional names, under each of which a copy of the matrix is written.
  TiedNames aliases{};
};

/// The names of the tensors that a load did not simply copy.
struct LoadReport {
  /// Matrices that the file lacks, which were left unchanged.
  std::vector<std::string> missing;
  /// Tensors in the file that were not loaded, by their names in the file.
  std::vector<std::string> unused;
  /// Matrices that were converted from another element type.
  std::vector<std::string> converted;
  /// Parameters whose values Optimizer::load() loaded, but whose state it reset.
  std::vector<std::string> restarted;
};

/// Describes one tensor in a file.
struct TensorInfo {
  /// The tensor's name in the file.
  std::string name;
  /// The element type as safetensors spells it: "F32", "BF16", "I64" and so on.
  std::string dtype;
  /// The tensor's shape.
  Shape shape;
};

/// Lists the tensors at `path`, sorted by name. It reads only the files' headers.
std::vector<TensorInfo> listWeights(const std::filesystem::path& path);

/// Returns the notes of a checkpoint that Optimizer::save wrote. It reads only the header, so use
/// it for what you need to know before you build the model.
std::map<std::string, std::string> readNotes(const std::filesystem::path& path);

/// Throws if a save to `path` would fail at its start, and changes nothing. Use it to find a bad
/// path before training.
void checkCanSave(const std::filesystem::path& path);

/// A set of named matrices, of any types and on any devices, to load or save without an Optimizer.
class Weights {
 public:
  /// Makes an empty set.
  Weights();
  /// Takes over `other`'s matrices.
  Weights(Weights&& other) noexcept;
  /// Replaces this set by `other`.
  Weights& operator=(Weights&& other) noexcept;
  /// Releases the handles to the matrices.
  ~Weights();

  /// Adds a matrix, and keeps its handle. Add tied weights only once.
  void add(std::string_view name, const AnyMatrix& matrix, const TensorOptions& options = {});

  /// Fills the matrices from a safetensors file, a Hugging Face index.json or a model's folder. It
  /// checks every tensor that it needs before it writes any matrix.
  LoadReport load(const std::filesystem::path& path, const LoadWeightsOptions& options = {});
  /// Writes the matrices to one file, atomically: `path` holds either its old contents or all of
  /// the new ones. It throws rather than replace a file by weights that have turned to NaN since.
  void save(const std::filesystem::path& path, const SaveWeightsOptions& options = {}) const;

 private:
  detail::NamedMatrices& matrices() const;

  std::unique_ptr<detail::NamedMatrices> matrices_;
};

}  // namespace gradstep
