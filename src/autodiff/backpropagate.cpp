#include "autodiff/backpropagate.h"

#include <algorithm>

#include "base/error.h"
#include "ir/builder.h"
#include "oarlock/ops.h"
#include "ops/precision.h"

namespace oarlock::autodiff {
namespace {

using ir::Access;
using ir::Graph;
using ir::Node;
using ir::ValueId;

// The values that a change of a source can change smoothly.
ValueSet active_values(const Graph& graph, const Problem& problem) {
  ValueSet active;
  const auto consider = [&](ValueId value) {
    if (is_floating(graph.type(value).dtype) && !problem.blocked.contains(value))
      active.insert(value);
  };
  for (const ValueId source : problem.sources) consider(source);
  for (const ir::NodeId id : problem.nodes) {
    const Node& node = graph.nodes[id];
    if (node.op->has(ir::kConstantPiecewise)) continue;
    if (std::ranges::none_of(node.inputs, [&](ValueId input) { return active.contains(input); }))
      continue;
    for (const ValueId output : node.outputs) {
      if (!graph.values[output].stop_gradient) consider(output);
    }
  }
  return active;
}

Variable lookup(const Gradients& gradients, ValueId value) {
  const auto found = gradients.find(value);
  return found == gradients.end() ? Variable() : found->second;
}

// A decomposition that reads the mode, instead of handing it on, cannot follow clone(for_test).
bool decomposition_loses_mode(const Node& node) {
  return node.attrs.flag("training") && !node.attrs.flag("fixed_mode") && !node.attrs.has("rate");
}

void mark_training_only(Graph& graph, ir::NodeId first) {
  for (const ir::NodeId id : nodes_from(graph, first))
    graph.nodes[id].attrs.set({"training_only", true});
}

// The gradient of a 16-bit op is made of 16-bit ops.
void pass_on_precision(Graph& graph, ir::NodeId first, DType precision) {
  if (precision == float32) return;
  for (const ir::NodeId id : nodes_from(graph, first)) {
    Node& node = graph.nodes[id];
    if (!node.inputs.empty() && !node.op->has(ir::kView)) ops::set_precision(node, precision);
  }
}

Variables differentiate_decomposition(Graph& graph, const Node& node, const ir::Backward& op) {
  if (node.op->decompose == nullptr) {
    throw Error(
        ir::complaint(node.op->name, graph.types(node.inputs), "it has no gradient", node.where));
  }
  // Each input becomes a value of its own, even if the op reads one value twice.
  ir::Call call{op.in, op.out, op.attrs};
  Problem inner;
  for (std::size_t i = 0; i < call.in.size(); ++i) {
    call.in[i] = ir::emit(ir::kIdentity, {call.in[i]});
    if (op.wanted[i]) inner.sources.insert(Access::id(call.in[i]));
  }
  const ir::NodeId first = graph.node_count();
  const Variables outputs = node.op->decompose(call);
  inner.nodes = nodes_from(graph, first);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (op.output_gradients[i].defined())
      inner.seeds.emplace_back(Access::id(outputs[i]), op.output_gradients[i]);
  }
  const Gradients gradients = backpropagate(graph, inner);
  for (const ir::NodeId id : nodes_from(graph, first)) graph.nodes[id].origin = node.serial;
  if (decomposition_loses_mode(node)) mark_training_only(graph, first);

  Variables result;
  for (const Variable& input : call.in) result.push_back(lookup(gradients, Access::id(input)));
  return result;
}

Variables input_gradients(Graph& graph, const Node& node, const ir::Backward& op) {
  const bool rule_applies =
      node.op->gradient != nullptr &&
      (node.op->has(ir::kManyGradients) ||
       std::none_of(op.output_gradients.begin() + 1, op.output_gradients.end(),
                    [](const Variable& gradient) { return gradient.defined(); }));
  const ir::NodeId first = graph.node_count();
  Variables result = rule_applies ? node.op->gradient(op) : Variables();
  if (result.empty()) result = differentiate_decomposition(graph, node, op);
  if (node.attrs.flag("training_only")) mark_training_only(graph, first);
  pass_on_precision(graph, first, ops::precision_of(node));
  result.resize(node.inputs.size());
  for (std::size_t i = 0; i < result.size(); ++i) {
    if (!op.wanted[i]) result[i] = {};
    ensure(!result[i].defined() ||
               (result[i].dtype() == op.in[i].dtype() && result[i].rank() == op.in[i].rank()),
           "a gradient does not have its input's type");
  }
  return result;
}

ir::ValueIds ids_or_none(const Variables& variables) {
  ir::ValueIds ids;
  for (const Variable& variable : variables)
    ids.push_back(variable.defined() ? Access::id(variable) : ir::kNone);
  return ids;
}

class Backpropagation {
 public:
  Backpropagation(Graph& graph, const Problem& problem)
      : graph_(graph), active_(active_values(graph, problem)) {
    const ir::BuildScope scope(graph, Role::backward);
    for (const auto& [value, gradient] : problem.seeds) {
      if (active_.contains(value)) accumulate(value, gradient);
    }
    for (auto id = problem.nodes.rbegin(); id != problem.nodes.rend(); ++id)
      pass_through(graph.nodes[*id]);
  }

  Gradients take_gradients() { return std::move(gradients_); }

 private:
  void accumulate(ValueId value, const Variable& contribution) {
    Variable& total = gradients_[value];
    total = total.defined() ? total + contribution : contribution;
  }

  void pass_through(const Node& node) {
    if (node.op->has(ir::kConstantPiecewise)) return;
    ir::Backward op;
    for (const ValueId output : node.outputs) {
      op.output_gradients.push_back(
          graph_.values[output].stop_gradient ? Variable() : lookup(gradients_, output));
    }
    for (const ValueId input : node.inputs) op.wanted.push_back(active_.contains(input));
    if (std::ranges::none_of(op.output_gradients, &Variable::defined) ||
        std::ranges::find(op.wanted, true) == op.wanted.end()) {
      return;
    }
    op.in = Access::variables(graph_, node.inputs);
    op.out = Access::variables(graph_, node.outputs);
    op.attrs = node.attrs;
    op.dy = op.output_gradients.front();

    ir::BuildContext context = ir::build_context();
    context.where = node.where;
    const ir::BuildScope at_forward_line(context);
    context.origin = node.serial;
    const Variables contributions = [&] {
      const ir::BuildScope in_rule(context);
      return input_gradients(graph_, node, op);
    }();
    graph_.gradient_records.push_back(
        {node.serial, ids_or_none(op.output_gradients), ids_or_none(contributions)});
    for (std::size_t i = 0; i < contributions.size(); ++i) {
      if (contributions[i].defined()) accumulate(node.inputs[i], contributions[i]);
    }
  }

  Graph& graph_;
  ValueSet active_;
  Gradients gradients_;
};

}  // namespace

std::vector<ir::NodeId> nodes_from(const Graph& graph, ir::NodeId first) {
  std::vector<ir::NodeId> ids;
  for (ir::NodeId id = first; id < graph.node_count(); ++id) ids.push_back(id);
  return ids;
}

Gradients backpropagate(Graph& graph, const Problem& problem) {
  return Backpropagation(graph, problem).take_gradients();
}

}  // namespace oarlock::autodiff
