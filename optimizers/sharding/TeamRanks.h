#pragma once

#include "gradstep/optimizers/Team.h"
#include "gradstep/optimizers/model/Ranks.h"
#include "gradstep/optimizers/step/Peers.h"

namespace gradstep::detail {

/// The processes of a Team. Outside a step, each treats its parts as a model of its own.
class TeamRanks final : public Ranks, private Peers {
 public:
  explicit TeamRanks(Team team);

  void cut(std::string_view function, Parameter& parameter) const override;
  void step(const Parameters& parameters, Step& step) override {
    step.peers = this;
    Ranks::step(parameters, step);
  }

 private:
  Cut cutByRows(std::string_view function, const Parameter& parameter) const;

  void addUp(const View& row) override { team_.addUp(AnyMatrix(row, nullptr)); }
  void whileWhole(const CutMatrices& matrices, FunctionRef<void()> work) override;

  Team team_;
  // The elements of an exchange, by rank. Preallocated, so that a step never allocates.
  std::vector<size_t> inParts_;
  std::vector<size_t> inStaging_;
};

}  // namespace gradstep::detail
