#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "ir/graph.h"
#include "optim/batch_axis.h"

namespace oarlock::optimizer {

/// Follows the positions of the samples in their batch, which change when batches are joined. A
/// loss may use them only to find each sample's own entries, as `x[arange(n), y]` does.
class Positions {
 public:
  Positions(const ir::Graph& graph, const BatchAxis& batch)
      : graph_(graph), batch_(batch), kinds_(graph.values.size()) {}

  /// With a fixed batch size, a vector of that size counts as positions only if it lines up with
  /// the samples at the first node that has them among its inputs.
  void follow(const ir::Node& node, ir::ValueId output, bool has_samples);

  bool affect(ir::ValueId value) const { return kinds_[value] != Kind::none; }
  /// Whether indices along the batch lead from a sample to another one.
  bool lead_to_other_samples(ir::ValueId indices) const { return kinds_[indices] == Kind::other; }

 private:
  enum class Kind : std::uint8_t {
    none,
    own,      ///< each sample's own position
    strided,  ///< that, as a part of an index into several axes
    other,
  };

  Kind of_source(const ir::Node& node) const;
  Kind of_op(const ir::Node& node, ir::ValueId output, const std::vector<Kind>& in) const;
  Kind of_sum(const ir::Node& node, const std::vector<Kind>& in) const;
  bool lines_up(ir::ValueId vector, const ir::Node& node, ir::ValueId output) const;
  bool has_batch_size(ir::ValueId value) const;

  const ir::Graph& graph_;
  const BatchAxis& batch_;
  std::vector<Kind> kinds_;
  /// The values that have met the samples.
  std::set<ir::ValueId> with_samples_;
};

}  // namespace oarlock::optimizer
