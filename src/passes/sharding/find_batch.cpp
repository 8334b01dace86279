// Decides which feeds are split among the replicas, and along which axis.

#include <algorithm>

#include "ir/edit.h"
#include "ir/op.h"
#include "passes/sharding/sharding.h"

namespace oarlock::passes {
namespace {

using ir::Graph;
using ir::Node;

// Also in attributes and requirements, which `unify_sizes` leaves as they were written.
void respell_sizes(Graph& graph, const std::map<std::string, Dim>& spellings) {
  const auto respelled = [&](const Dim& size) {
    if (size.is_known()) return size;
    return size.substitute([&](const std::string& name) {
      const auto found = spellings.find(name);
      return found == spellings.end() ? Dim::symbol(name) : found->second;
    });
  };
  for (Node& node : graph.nodes) {
    node.attrs = node.attrs.map_dims(respelled);
    for (ir::Requirement& requirement : node.requirements) {
      requirement.left = respelled(requirement.left);
      requirement.right = respelled(requirement.right);
    }
  }
}

// A free size that leads a feed, unless it also follows the free size that leads another: the
// length T of a [T, T] mask beside [B, T] tokens is no batch.
std::set<std::string> batch_symbols(const Graph& graph, const std::vector<const Node*>& feeds) {
  std::set<std::string> leading;
  std::set<std::string> following;
  for (const Node* feed : feeds) {
    const Shape& shape = graph.type(feed->output()).shape;
    if (shape.empty() || shape[0].symbol_name().empty()) continue;
    leading.insert(shape[0].symbol_name());
    for (const Dim& size : shape) {
      if (size != shape[0]) following.insert(size.symbol_name());
    }
  }
  std::erase_if(leading, [&](const std::string& name) { return following.contains(name); });
  return leading;
}

}  // namespace

void find_batch(const Context& pass, Sharding& sharding) {
  Graph& graph = pass.graph;
  ir::unfuse_all(graph);
  PassReport unreported;
  unify_sizes({graph, pass.strategy, pass.backend_supports, unreported});
  std::vector<const Node*> feeds;
  std::map<std::string, Dim> spellings;
  for (const Node& node : graph.nodes) {
    if (!node.is(ir::kInput)) continue;
    feeds.push_back(&node);
    const Shape& declared = node.attrs.dims("shape");
    for (std::size_t axis = 0; axis < declared.size(); ++axis)
      spellings[declared[axis].symbol_name()] = graph.type(node.output()).shape[axis];
  }
  respell_sizes(graph, spellings);

  const std::set<std::string> symbols = batch_symbols(graph, feeds);
  for (const Node* feed : feeds) {
    const Shape& shape = graph.type(feed->output()).shape;
    const auto batch = std::ranges::find_if(
        shape, [&](const Dim& size) { return symbols.contains(size.symbol_name()); });
    if (batch == shape.end()) {
      pass.decline("the feed has no free batch size, so each replica gets all of it");
      continue;
    }
    sharding.feeds[feed->attrs.text("name")] = {batch - shape.begin(), batch->symbol_name()};
    pass.rewrote();
  }
}

}  // namespace oarlock::passes
