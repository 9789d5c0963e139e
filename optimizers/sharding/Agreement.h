#pragma once

#include "gradstep/optimizers/model/Ranks.h"
#include "gradstep/optimizers/sharding/Transport.h"

namespace gradstep::detail {

/// What the ranks keep about a parameter.
struct Shard {
  Placement placement;
  /// Whether they have found that their values are alike. From then on each step keeps them so.
  bool sameOnAllRanks = false;
};

/// Ranks::agree, in one exchange of hashes. `shards` go by the parameters' slots.
void agree(Transport& transport, const Model& model, std::span<const Shard> shards,
           std::string_view function, FunctionRef<void(Call&)> prepare);

}  // namespace gradstep::detail
