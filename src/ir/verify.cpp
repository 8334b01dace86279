#include "ir/verify.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "ir/builder.h"
#include "ir/text.h"

namespace oarlock::ir {
namespace {

// Unification may have respelled a size, so only a provable difference counts.
bool may_be_equal(const Type& a, const Type& b) {
  return a.dtype == b.dtype && std::ranges::equal(a.shape, b.shape, [](const Dim& x, const Dim& y) {
           return x == y || !(x - y).is_known();
         });
}

[[noreturn]] void reject(const Graph& graph, const Node& node, std::string_view problem) {
  fail("invalid program: {}\n  in {}", problem, print(graph, node));
}

void verify_node(const Graph& graph, const Node& node, std::unordered_set<ValueId>& defined);

void verify_body(const Graph& graph, const Node& node) {
  if (node.body.empty()) reject(graph, node, "a fused node has no body");
  std::unordered_set<ValueId> inside(node.inputs.begin(), node.inputs.end());
  for (const Node& inner : node.body) {
    if (inner.op->has(kFused)) reject(graph, node, "fused nodes do not nest");
    verify_node(graph, inner, inside);
  }
  for (const ValueId output : node.outputs) {
    if (!inside.contains(output)) reject(graph, node, "the body does not define every output");
  }
}

void verify_node(const Graph& graph, const Node& node, std::unordered_set<ValueId>& defined) {
  for (const ValueId input : node.inputs) {
    if (!defined.contains(input)) {
      reject(graph, node,
             fmt::format("'{}' is used before it is defined", graph.values[input].name));
    }
  }
  if (node.op->has(kFused)) {
    verify_body(graph, node);
  } else {
    Node copy = node;
    if (!node.body.empty()) reject(graph, node, "only a fused node has a body");
    if (!std::ranges::equal(infer(graph, copy), graph.types(node.outputs), may_be_equal)) {
      reject(graph, node, "the results do not have the types that the op gives");
    }
  }
  for (const ValueId output : node.outputs) {
    if (!defined.insert(output).second) {
      reject(graph, node, fmt::format("'{}' is defined twice", graph.values[output].name));
    }
  }
}

}  // namespace

void verify(const Graph& graph) {
  std::unordered_set<ValueId> defined;
  for (const Node& node : graph.nodes) {
    ensure(node.op != nullptr, "an erased node was left in the graph");
    verify_node(graph, node, defined);
    for (const ValueId output : node.outputs) {
      ensure(graph.producer(output) == &node, "a value's producer is out of date");
    }
  }
}

}  // namespace oarlock::ir
