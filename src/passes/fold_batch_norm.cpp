// A batch norm with stored statistics scales and shifts each channel, which the convolution before
// it can do with other weights and another bias. Constant folding then computes those once.

#include <algorithm>

#include "ir/builder.h"
#include "ir/edit.h"
#include "oarlock/ops.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/norm.h"
#include "passes/pass.h"

namespace oarlock::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::ValueId;

// The values that depend on no feed and no state.
std::vector<bool> constants_of(const Graph& graph) {
  std::vector<bool> constant(graph.values.size());
  for (const Node& node : graph.nodes) {
    const bool is_constant =
        !node.slot && !node.is(ir::kInput) &&
        std::ranges::all_of(node.inputs, [&](ValueId id) { return constant[id]; });
    for (const ValueId output : node.outputs) constant[output] = is_constant;
  }
  return constant;
}

bool is_per_channel(const ir::Type& term, const ir::Type& sum) {
  Shape shape(sum.rank(), 1);
  shape[1] = sum.shape[1];
  return term.rank() >= sum.rank() - 1 &&
         std::equal(term.shape.rbegin(), term.shape.rend(), shape.rbegin());
}

/// A convolution, and what may lie between it and the norm: the reshape of a 1-D one, and biases.
struct Chain {
  const Node* conv = nullptr;
  ir::ValueIds biases;
  bool is_shared = false;
};

Chain chain_before(const Graph& graph, const ir::Readers& readers, const Node& norm) {
  Chain chain;
  for (ValueId value = norm.inputs[0];;) {
    const Node& node = *graph.producer(value);
    const ir::Type& type = graph.type(value);
    chain.is_shared |= readers.only(value) == ir::kNone;
    if (node.is(ops::kConv) || node.is(ops::kConvGradInput)) {
      chain.conv = &node;
      if (node.inputs.size() > 2) chain.biases.push_back(node.inputs[2]);
      return chain;
    }
    if (!node.is(ops::kAdd) && !node.is(ops::kReshape)) return {};
    value = node.inputs[0];
    const Shape& before = graph.type(value).shape;
    if (before.size() < 2 || before[0] != type.shape[0] || before[1] != type.shape[1]) return {};
    if (node.is(ops::kReshape)) continue;
    if (before != type.shape || !is_per_channel(graph.type(node.inputs[1]), type)) return {};
    chain.biases.push_back(node.inputs[1]);
  }
}

// A transposed convolution's weights are [in, out / groups, ...].
Variable scaled_weights(const Node& conv, const Variable& weights, const Variable& factor) {
  if (conv.is(ops::kConv)) return weights * ops::reshape_to(factor, {weights.dim(0), 1, 1, 1});
  const std::int64_t groups = conv.attrs.integer("groups");
  const Shape grouped = {groups, weights.dim(0) / groups, weights.dim(1),
                         weights.dim(2) * weights.dim(3)};
  return ops::reshape_to(
      ops::reshape_to(weights, grouped) * ops::reshape_to(factor, {groups, 1, weights.dim(1), 1}),
      weights.shape());
}

Variable folded(Graph& graph, const Chain& chain, const Node& norm) {
  const Node& conv = *chain.conv;
  const Variables in = ir::Access::variables(graph, norm.inputs);
  const Variable factor = in[1] / sqrt(in[4] + norm.attrs.number("epsilon"));
  Variable center = in[3];
  for (const Variable& bias : ir::Access::variables(graph, chain.biases))
    center = center - ops::reshape_to(bias, center.shape());
  const Variable bias = in[2] - center * factor;

  const Variable x = ir::Access::variable(graph, conv.inputs[0]);
  const Variable weights =
      scaled_weights(conv, ir::Access::variable(graph, conv.inputs[1]), factor);
  const Variable y = conv.is(ops::kConv) ? ir::emit(ops::kConv, {x, weights, bias}, conv.attrs)
                                         : ir::emit(ops::kConvGradInput, {x, weights}, conv.attrs) +
                                               ops::per_channel(bias, 4);
  return ops::reshape_to(y, in[0].shape());
}

}  // namespace

void fold_batch_norm(const Context& pass) {
  Graph& graph = pass.graph;
  const ir::Readers readers(graph);
  const std::vector<bool> constant = constants_of(graph);
  const auto is_constant = [&](ValueId value) { return constant[value]; };
  const auto is_read = [&](ValueId value) { return !readers.of(value).empty(); };
  const ir::NodeId count = graph.node_count();
  for (ir::NodeId id = 0; id < count; ++id) {
    if (!graph.nodes[id].is(ops::kBatchNorm)) continue;
    const Node norm = graph.nodes[id];
    const Chain chain = chain_before(graph, readers, norm);
    if (chain.conv == nullptr) {
      pass.decline("it does not follow a convolution");
    } else if (norm.attrs.flag("training")) {
      pass.decline("it uses each batch's statistics");
    } else if (chain.is_shared ||
               std::ranges::any_of(std::span(norm.outputs).subspan(1), is_read)) {
      pass.decline("something else reads the convolution's result, or the statistics");
    } else if (!is_constant(chain.conv->inputs[1]) ||
               !std::ranges::all_of(chain.biases, is_constant) ||
               !std::ranges::all_of(std::span(norm.inputs).subspan(1), is_constant)) {
      pass.decline("a weight is computed from a feed");
    } else if (is_half(graph.type(norm.output()).dtype)) {
      pass.decline("16 bits might not hold the scaled weights");
    } else {
      const ir::BuildScope scope(graph, norm);
      ir::redefine(graph, norm.output(), ir::Access::id(folded(graph, chain, norm)));
      pass.rewrote();
    }
  }
}

}  // namespace oarlock::passes
