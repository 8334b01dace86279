#include "train/class_axis.h"

#include <algorithm>
#include <map>

#include "base/ints.h"
#include "ir/graph.h"
#include "ops/cross_entropy.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/softmax.h"

namespace oarlock::train {
namespace {

constexpr std::int64_t kMixed = -1;

/// For each axis of the node's output, the axis of the scores that it comes from. `axes` says the
/// same for the node's input. The result is empty if the output does not hold the scores any more.
Ints axes_after(const ir::Graph& graph, const ir::Node& node, ir::ValueId input, const Ints& axes) {
  const Shape& before = graph.type(input).shape;
  const Shape& after = graph.type(node.output()).shape;
  if (node.is(ops::kTranspose)) {
    Ints moved = node.attrs.ints("permutation");
    for (std::int64_t& axis : moved) axis = axes[axis];
    return moved;
  }
  if (after == before && (node.op->has(ir::kElementwise) || node.op->has(ir::kView))) return axes;
  if (node.is(ops::kSoftmax)) return axes;
  if (!node.is(ops::kReshape) || after.empty() || after.back() != before.back()) return {};
  Ints rows(after.size(), kMixed);
  rows.back() = axes.back();
  return rows;
}

}  // namespace

std::optional<std::int64_t> class_axis_of_loss(const Variable& scores) {
  const ir::Graph& graph = ir::Access::graph(scores);
  std::map<ir::ValueId, Ints> derived = {{ir::Access::id(scores), iota(scores.rank())}};
  std::int64_t found = kMixed;
  // The loss comes after the network, so of several uses the last counts.
  for (const ir::Node& node : graph.nodes) {
    const auto input =
        std::ranges::find_if(node.inputs, [&](ir::ValueId id) { return derived.contains(id); });
    if (input == node.inputs.end() || node.outputs.empty() || node.role != Role::forward) continue;
    const Ints& axes = derived.at(*input);
    if (node.is(ops::kCrossEntropy) || node.is(ops::kSoftmax)) found = axes.back();
    if (node.is(ops::kGatherElements)) found = axes[node.attrs.integer("axis")];
    const Ints next = axes_after(graph, node, *input, axes);
    if (!next.empty()) derived[node.output()] = next;
  }
  return found == kMixed ? std::nullopt : std::optional(found);
}

}  // namespace oarlock::train
