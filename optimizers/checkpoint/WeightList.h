#pragma once

#include "gradstep/optimizers/Weights.h"
#include "gradstep/optimizers/checkpoint/Shards.h"
#include "gradstep/optimizers/checkpoint/Writer.h"

// Loading and saving weights by name, for Weights and Optimizer alike.
namespace gradstep::detail {

struct Weight {
  const std::string& name;
  const View& view;
  FileLayout layout;
  /// The same numbers with more digits, if it has more.
  std::optional<Part> digits{};
  /// Whether those are other numbers, which are saved in place of the view's.
  bool provisional = false;
  /// Only a parameter is known not to be a mask.
  Finiteness sound = Finiteness::kHasInfinity;
};
using WeightList = std::vector<Weight>;

Contents contentsOf(std::string_view function, WeightList weights,
                    const SaveWeightsOptions& options);

/// Making one checks all that it is to read, and changes nothing.
class WeightsLoad {
 public:
  WeightsLoad(std::string_view function, const std::filesystem::path& path,
              const WeightList& weights, const LoadWeightsOptions& options);

  bool has(size_t weight) const { return found_[weight]; }
  uint32_t identity() const { return reader_.identity(); }
  /// It allocates nothing.
  LoadReport apply();

 private:
  /// Those of a weight's names that the files have.
  std::vector<const Origin*> originsOf(std::span<const std::string> keys) const;
  uint32_t plan(const Weight& weight, const Origin& origin);

  Shards shards_;
  Reader reader_;
  std::vector<bool> found_;
  LoadReport report_;
};

}  // namespace gradstep::detail
