// What has to happen to a step while it is still one step on the whole batch.

#include <algorithm>

#include "base/error.h"
#include "ir/builder.h"
#include "ir/edit.h"
#include "oarlock/ops.h"
#include "ops/norm.h"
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

void scale_loss_gradient(Graph& graph, const BuildStrategy& strategy, const Sharding& sharding) {
  using Scale = BuildStrategy::GradientScaleStrategy;
  if (strategy.gradient_scale_strategy == Scale::CoeffNumDevice) return;
  ir::unfuse_all(graph);
  const auto is_backward = [](const Node& node) { return node.role == Role::backward; };
  if (std::ranges::none_of(graph.nodes, is_backward)) return;
  if (sharding.loss_name.empty()) fail("this gradient_scale_strategy needs a loss_name");
  const std::string name = sharding.loss_name + "@GRAD";
  ir::ValueId seed = graph.find(name);
  if (seed == ir::kNone || graph.producer(seed) == nullptr) {
    fail("gradient_scale_strategy: the program has no gradient of '{}'", sharding.loss_name);
  }
  const ir::Type type = graph.type(seed);
  // The terms of a sum share its gradient, and one of them may have given the name.
  while (graph.producer(seed)->is(ir::kIdentity)) seed = graph.producer(seed)->inputs.front();

  const ir::BuildScope scope(graph, *graph.producer(seed));
  Variable factor = full({}, sharding.replicas, type.dtype);
  if (strategy.gradient_scale_strategy == Scale::Customized) {
    const ir::Attrs feed = {{"name", name}, {"dtype", type.dtype}, {"shape", type.shape}};
    factor = reshape(ir::emit(ir::kInput, {}, feed), {});
  }
  const ir::NodeId producer = graph.values[seed].producer;
  const ir::ValueId unscaled = graph.add_value(graph.type(seed), name + ".unscaled");
  *std::ranges::find(graph.nodes[producer].outputs, seed) = unscaled;
  graph.values[unscaled].producer = producer;
  graph.values[seed].producer = ir::kNone;
  ir::redefine(graph, seed, ir::Access::id(ir::Access::variable(graph, unscaled) * factor));
  ir::normalize(graph);
}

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

// A batch norm's decomposition sums over the batch, which sharding then makes global. It takes the
// variance around the global mean, so no sum of squares cancels.
void sync_batch_norm(const Context& pass, Sharding& /*sharding*/) {
  decompose({pass.graph, pass.strategy,
             [](const Graph&, const Node& node) {
               return !(node.is(ops::kBatchNorm) || node.is(ops::kBatchNormGrad)) ||
                      !node.attrs.flag("training");
             },
             pass.report});
}

}  // namespace oarlock::passes
