// Computes equal nodes once. Every op is pure: a random one draws from its attributes and inputs.

#include <algorithm>
#include <unordered_map>

#include "ir/edit.h"
#include "ir/op.h"
#include "ir/slot.h"
#include "passes/forwarding.h"
#include "passes/pass.h"

namespace oarlock::passes {
namespace {

using ir::Node;

std::size_t hash_of(double number) { return std::hash<double>()(number); }
std::size_t hash_of(const std::string& text) { return std::hash<std::string>()(text); }
std::size_t hash_of(const Tensor& tensor) { return std::hash<void*>()(tensor.data()); }
std::size_t hash_of(const Dim& dim) {
  return dim.is_known() ? dim.value() : hash_of(to_string(dim));
}

std::size_t mix(std::size_t hash, std::size_t part) { return hash * 1000003 + part; }

std::size_t hash_of(const Shape& shape) {
  std::size_t hash = 0;
  for (const Dim& dim : shape) hash = mix(hash, hash_of(dim));
  return hash;
}

ir::ValueIds canonical_inputs(const Node& node) {
  ir::ValueIds inputs = node.inputs;
  if (node.op->has(ir::kCommutative)) std::ranges::sort(inputs);
  return inputs;
}

std::size_t hash_of(const Node& node) {
  std::size_t hash = std::hash<const void*>()(node.op);
  if (node.slot) hash = mix(hash, hash_of(node.slot->name));
  for (const ir::ValueId input : canonical_inputs(node)) hash = mix(hash, input);
  for (const ir::Attr& attr : node.attrs.all()) {
    hash = mix(hash, std::visit([](const auto& value) { return hash_of(value); }, attr.value));
  }
  return hash;
}

bool same(const Node& a, const Node& b) {
  return a.op == b.op && canonical_inputs(a) == canonical_inputs(b) && a.attrs == b.attrs &&
         (!a.slot || a.slot->name == b.slot->name);
}

}  // namespace

void common_subexpressions(const Context& pass) {
  ir::Graph& graph = pass.graph;
  Forwarding forwarding(graph);
  std::unordered_map<std::size_t, std::vector<const Node*>> seen;
  for (ir::NodeId id = 0; id < graph.node_count(); ++id) {
    Node& node = graph.nodes[id];
    forwarding.update(node);
    if (node.op->has(ir::kEffect) || node.op->has(ir::kFused)) continue;
    std::vector<const Node*>& candidates = seen[hash_of(node)];
    const auto twin =
        std::ranges::find_if(candidates, [&](const Node* other) { return same(node, *other); });
    if (twin == candidates.end()) {
      candidates.push_back(&node);
      continue;
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i)
      forwarding.replace(node.outputs[i], (*twin)->outputs[i]);
    ir::erase(graph, id);
    pass.rewrote();
  }
}

}  // namespace oarlock::passes
