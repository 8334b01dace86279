#pragma once

#include <span>
#include <string>
#include <string_view>

#include "ir/graph.h"

/// The text form, for people and for tests:
///
///     %x = input() {dtype="float32", name="x", shape=[B, 4]} : float32[B, 4]
///     %w = read @w weight() : float32[4, 2]
///     %y = matmul(%x, %w) : float32[B, 2]
///     %s = sum(%y) {axes=[0]} : float32[1, 2] backward
///     fetch(%s) {position=0}
///
/// A role other than forward ends the line. A fused node's body follows it between `begin` and
/// `end`. The parser needs the types only of `input` (whose attributes it then fills in) and
/// `read`. `#` starts a comment.
namespace oarlock::ir {

std::string print(const Graph& graph);
std::string print(const Graph& graph, const Node& node);

GraphPtr parse(std::string_view text, std::span<const OpDef* const> ops);

/// The graph for Graphviz.
std::string to_dot(const Graph& graph);

}  // namespace oarlock::ir
