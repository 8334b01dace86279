#include "oarlock/backward.h"

#include <algorithm>
#include <map>

#include "autodiff/backpropagate.h"
#include "ir/builder.h"
#include "ir/duplicate.h"
#include "ir/edit.h"
#include "ir/slot.h"
#include "ir/substitute.h"
#include "oarlock/ops.h"
#include "ops/movement.h"

namespace oarlock {
namespace {

using ir::Access;
using ir::Graph;
using ir::Node;
using ir::ValueId;
using ir::ValueIds;

// One call of `append_backward` or `gradients`.
class Differentiation {
 public:
  Differentiation(Graph& graph, const Variables& no_grad)
      : graph_(graph), lock_(graph.mutex), scope_(graph, Role::backward) {
    ir::unfuse_all(graph);
    ir::undo_substitutions(graph);
    ir::read_originals(graph);
    first_node_ = graph.node_count();
    first_value_ = graph.value_count();
    problem_.nodes = autodiff::nodes_from(graph, 0);
    for (const Node& node : graph.nodes) {
      if (node.is(ir::kRead)) reads_[node.slot->name].push_back(node.output());
    }
    for (const Variable& variable : no_grad) {
      for (const ValueId value : values_of(variable)) problem_.blocked.insert(value);
    }
  }

  // A slot is one variable to its user, although each assignment starts a new value.
  ValueIds values_of(const Variable& variable) {
    const ValueId value = ir::resolve(graph_, variable);
    const Node* producer = graph_.producer(value);
    return producer != nullptr && producer->is(ir::kRead) ? reads_[producer->slot->name]
                                                          : ValueIds{value};
  }

  ValueIds values_of(const Parameter& parameter) { return reads_[parameter.name()]; }

  void add_sources(const ValueIds& values) {
    problem_.sources.insert(values.begin(), values.end());
  }

  void add_seed(const char* caller, const Variable& target, const Variable& weight) {
    if (!is_floating(target.dtype())) ir::refuse(caller, {target}, "only floats have gradients");
    if (graph_.producer(ir::resolve(graph_, target)) == nullptr) {
      ir::refuse(caller, {target}, "'{}' was pruned from this program", target.name());
    }
    problem_.seeds.emplace_back(
        ir::resolve(graph_, target),
        full(target.shape(), weight.defined() ? Operand(weight) : Operand(1), target.dtype()));
  }

  // The gradient by each group of values.
  Variables run(const std::vector<ValueIds>& groups) {
    autodiff::Gradients gradients = autodiff::backpropagate(graph_, problem_);
    for (auto& [name, values] : reads_) merge(values, gradients);
    name_gradients(gradients);
    drop_unused_nodes();
    Variables result;
    for (const ValueIds& group : groups)
      result.push_back(group.empty() ? Variable() : gradients[group.front()]);
    return result;
  }

 private:
  // Leaves the sum of the values' gradients with the first of them.
  void merge(const ValueIds& values, autodiff::Gradients& gradients) const {
    Variables terms;
    for (const ValueId value : values) {
      if (auto entry = gradients.extract(value)) terms.push_back(entry.mapped());
    }
    if (terms.empty()) return;
    // A rule may spell a size as the free size that its op requires to be equal.
    gradients[values.front()] = ops::reshape_to(add_n(terms), graph_.type(values.front()).shape);
  }

  void name_gradients(autodiff::Gradients& gradients) {
    for (ValueId value = 0; value < first_value_; ++value) {
      const auto entry = gradients.find(value);
      if (entry == gradients.end()) continue;
      Variable& gradient = entry->second;
      if (Access::id(gradient) < first_value_ || named_.contains(Access::id(gradient))) {
        gradient = ir::emit(ir::kIdentity, {gradient});
      }
      named_.insert(Access::id(gradient));
      graph_.rename(Access::id(gradient), graph_.free_name(graph_.values[value].name + "@GRAD"));
    }
  }

  void drop_unused_nodes() {
    autodiff::ValueSet used = named_;
    for (ir::NodeId id = graph_.node_count() - 1; id >= first_node_; --id) {
      const Node& node = graph_.nodes[id];
      if (std::ranges::any_of(node.outputs, [&](ValueId value) { return used.contains(value); })) {
        used.insert(node.inputs.begin(), node.inputs.end());
      } else {
        ir::erase(graph_, id);
      }
    }
    ir::normalize(graph_);
  }

  Graph& graph_;
  std::lock_guard<std::recursive_mutex> lock_;
  ir::BuildScope scope_;
  ir::NodeId first_node_ = 0;
  ValueId first_value_ = 0;
  autodiff::Problem problem_;
  std::map<std::string, ValueIds> reads_;
  autodiff::ValueSet named_;
};

}  // namespace

Graph& autodiff::program_to_extend(const Variable& target) {
  Graph& home = Access::graph(target);
  Graph& current = *ir::build_context().main;
  const ValueId id = Access::id(target);
  const bool shared =
      id < current.value_count() && current.values[id].serial == home.values[id].serial;
  return shared ? current : home;
}

std::vector<ParameterGradient> append_backward(
    const Variable& loss, const std::optional<std::vector<Parameter>>& parameters,
    const Variables& no_grad, CallSite) {
  Graph& graph = autodiff::program_to_extend(loss);
  if (element_count(loss.shape()) != 1) {
    ir::refuse("append_backward", {loss},
               "the loss must have one element; take its mean or its sum");
  }
  Differentiation differentiation(graph, no_grad);
  std::vector<Parameter> trained;
  std::vector<ValueIds> groups;
  std::unordered_set<std::string> seen;
  for (const Parameter& parameter :
       parameters ? *parameters : Access::program(graph.shared_from_this()).all_parameters()) {
    if (!parameter.attr().trainable || !seen.insert(parameter.name()).second) continue;
    trained.push_back(parameter);
    groups.push_back(differentiation.values_of(parameter));
    differentiation.add_sources(groups.back());
  }
  for (const Node& node : graph.nodes) {
    if (node.is(ir::kInput) && !graph.values[node.output()].stop_gradient)
      differentiation.add_sources(node.outputs);
  }
  differentiation.add_seed("append_backward", loss, {});

  const Variables found = differentiation.run(groups);
  std::vector<ParameterGradient> result;
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (found[i].defined()) result.push_back({trained[i], found[i]});
  }
  return result;
}

Variables gradients(const Variables& targets, const Variables& inputs,
                    const Variables& target_gradients, const Variables& no_grad, CallSite) {
  if (targets.empty()) ir::refuse("gradients", {}, "it needs at least one target");
  if (!target_gradients.empty() && target_gradients.size() != targets.size()) {
    ir::refuse("gradients", targets, "{} targets need as many target gradients, not {}",
               targets.size(), target_gradients.size());
  }
  Differentiation differentiation(autodiff::program_to_extend(targets.front()), no_grad);
  std::vector<ValueIds> groups;
  for (const Variable& input : inputs) {
    groups.push_back(differentiation.values_of(input));
    differentiation.add_sources(groups.back());
  }
  for (std::size_t i = 0; i < targets.size(); ++i) {
    differentiation.add_seed("gradients", targets[i],
                             target_gradients.empty() ? Variable() : target_gradients[i]);
  }
  return differentiation.run(groups);
}

}  // namespace oarlock
