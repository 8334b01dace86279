#pragma once

#include <numeric>

#include "ir/graph.h"

namespace oarlock::passes {

/// Lets a pass that sweeps in program order replace a value for all its later readers.
class Forwarding {
 public:
  explicit Forwarding(const ir::Graph& graph) : replacements_(graph.values.size()) {
    std::iota(replacements_.begin(), replacements_.end(), 0);
  }

  void replace(ir::ValueId value, ir::ValueId by) { replacements_[value] = by; }

  /// Call on each node as the sweep reaches it.
  void update(ir::Node& node) const {
    for (ir::ValueId& input : node.inputs) input = replacements_[input];
    for (ir::Node& inner : node.body) update(inner);
  }

 private:
  ir::ValueIds replacements_;
};

}  // namespace oarlock::passes
