#pragma once

#include <functional>
#include <vector>

#include "ir/edit.h"
#include "passes/pass.h"

/// Replaces forward nodes by a composite op, and their gradients by the composite's.
///
/// No backward graph is matched. The gradient records must show that a backward pass went through
/// the whole region and nothing else joined it there; then what it added to the gradient of an
/// input is what the composite's rule gives. Each value keeps its meaning and nothing is erased,
/// so the old nodes can still be fetched until dead-code removal takes them.
///
/// A region is seen only if its result is computed: fetching nothing but gradients may prune that.
namespace oarlock::passes {

struct Region {
  /// In any order, perhaps with repeats. The last in the graph gives the region's result.
  std::vector<ir::NodeId> members;
  /// The operands whose gradients the composite gives.
  ir::ValueIds inputs;
  /// Emits the composite, and returns its result.
  std::function<Variable()> build;
  /// What else `build` reads.
  ir::ValueIds constants;
};

/// The ways to recognise one composite, best first. The first that can be replaced is.
using Alternatives = std::vector<Region>;

/// Asks `match` about each forward node, and replaces what it finds.
void recognize(const Context& pass,
               FunctionRef<Alternatives(const ir::Readers&, ir::NodeId)> match);

/// The producer of `value` if it is a forward node of this op, or else null.
const ir::Node* written_as(const ir::Graph& graph, ir::ValueId value, const ir::OpDef& op);

/// The operand of a binary node that stands beside `operand`.
inline ir::ValueId other_operand(const ir::Node& node, ir::ValueId operand) {
  return node.inputs[node.inputs[0] == operand ? 1 : 0];
}

}  // namespace oarlock::passes
