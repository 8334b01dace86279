#pragma once

#include <vector>

#include "ir/edit.h"
#include "passes/pass.h"

namespace oarlock::passes {

/// A proposal to replace a tree of nodes by one fused node, whose inputs are the tree's leaves.
///
/// The node stands where one member stood, and only if the program's order allows that, so no
/// number of these can make a cycle. One `Readers` serves a whole sweep, unless that moves both
/// outputs to later places and readers to earlier ones.
class TreeFusion {
 public:
  /// The caller sees to it that only members will read the results that are not in `outputs`.
  TreeFusion(const ir::Graph& graph, const ir::OpDef& op, std::vector<ir::NodeId> members,
             ir::NodeId at, ir::ValueIds outputs);

  /// Makes the body begin with `source`, and read its result in place of `value`.
  void compute(ir::ValueId value, ir::Node source);

  /// Tells the pass the reason if it is not.
  bool is_possible(const Context& pass, const ir::Readers& readers) const;
  void apply(const Context& pass) const;

 private:
  ir::Node node() const;
  bool keeps_order(const ir::Graph& graph, const ir::Readers& readers, const ir::Node& fused) const;

  std::vector<ir::NodeId> members_;
  ir::NodeId at_;
  ir::Node fused_;
};

}  // namespace oarlock::passes
