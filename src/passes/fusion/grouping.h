#pragma once

#include "passes/pass.h"

// The mechanism under the passes that make fused loops and fused products.
//
// One sweep in program order. A node joins the groups of its producers, and so merges them, while
// they are open: until some other node has read one of their values. No path leaves an open group,
// so fusing never makes a cycle. The fused node stands where its last elementwise member stood.
namespace oarlock::passes {

struct GroupingRule {
  /// Whether each group grows from one matmul, instead of from elementwise nodes.
  bool from_products = false;
  /// Whether `reader` may share a group with `producer`. If null, any may.
  bool (*links)(const ir::Node& producer, const ir::Node& reader) = nullptr;
};

/// Counts one rewrite for each fused node that it makes.
void fuse_groups(const Context& pass, const GroupingRule& rule);

}  // namespace oarlock::passes
