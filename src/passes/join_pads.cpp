// The gradient of a value that is cut into slices is a sum of pads, each as large as the value. If
// the slices cover it once, one concat gives the same.

#include <algorithm>
#include <optional>

#include "ir/builder.h"
#include "ir/edit.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "passes/pass.h"

namespace oarlock::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::ValueId;

/// A value among zeros, which lie before and after it on one axis.
struct Piece {
  ValueId value;
  std::int64_t axis;
  std::int64_t begin;
  std::int64_t end;
};

std::optional<Piece> piece_of(const Graph& graph, const Node& node) {
  if (!node.is(ops::kPad) || node.attrs.number("value") != 0) return {};
  const Shape& part = graph.type(node.inputs[0]).shape;
  const Shape& whole = graph.type(node.output()).shape;
  const std::int64_t axis = std::ranges::mismatch(part, whole).in1 - part.begin();
  if (axis == std::ssize(part) ||
      !std::equal(part.begin() + axis + 1, part.end(), whole.begin() + axis + 1)) {
    return {};
  }
  const Dim& start = node.attrs.dims("starts")[axis];
  const Ints steps = node.attrs.ints("steps");
  if (std::ranges::count(steps, 1) != std::ssize(steps)) return {};
  if (!start.is_known() || !part[axis].is_known()) return {};
  return Piece{node.inputs[0], axis, start.value(), start.value() + part[axis].value()};
}

/// The terms of the sum `root` in the order of their places, or none unless all are pieces.
std::vector<Piece> pieces_of(const Graph& graph, const ir::Readers& readers, const Node& root) {
  std::vector<Piece> pieces;
  for (ir::ValueIds terms = root.inputs; !terms.empty();) {
    const ValueId term = terms.back();
    terms.pop_back();
    const Node& node = *graph.producer(term);
    if (graph.type(term) != graph.type(root.output())) return {};
    if (node.is(ops::kAdd) && readers.only(term) != ir::kNone && node.inputs[0] != node.inputs[1]) {
      terms.insert(terms.end(), node.inputs.begin(), node.inputs.end());
    } else if (const std::optional<Piece> piece = piece_of(graph, node)) {
      pieces.push_back(*piece);
    } else {
      return {};
    }
  }
  std::ranges::sort(pieces, {}, &Piece::begin);
  return pieces;
}

bool cover_once(const std::vector<Piece>& pieces, const Shape& whole) {
  std::int64_t reached = 0;
  for (const Piece& piece : pieces) {
    if (piece.axis != pieces.front().axis || piece.begin != reached) return false;
    reached = piece.end;
  }
  return !pieces.empty() && whole[pieces.front().axis] == reached;
}

}  // namespace

void join_pads(const Context& pass) {
  Graph& graph = pass.graph;
  const ir::Readers readers(graph);
  for (ir::NodeId id = 0, end = graph.node_count(); id < end; ++id) {
    if (!graph.nodes[id].is(ops::kAdd)) continue;
    const Node sum = graph.nodes[id];
    const ir::NodeId reader = readers.only(sum.output());
    if (reader != ir::kNone && graph.nodes[reader].is(ops::kAdd)) continue;  // part of a longer sum
    const std::vector<Piece> pieces = pieces_of(graph, readers, sum);
    if (!cover_once(pieces, graph.type(sum.output()).shape)) continue;
    const ir::BuildScope scope(graph, sum);
    Variables parts;
    for (const Piece& piece : pieces) parts.push_back(ir::Access::variable(graph, piece.value));
    const Variable joined = ir::emit(ops::kConcat, parts, {{"axis", pieces.front().axis}});
    ir::redefine(graph, sum.output(), ir::Access::id(joined));
    pass.rewrote();
  }
}

}  // namespace oarlock::passes
