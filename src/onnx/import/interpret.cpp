#include "onnx/import/interpret.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/graph.h"
#include "oarlock/ops.h"
#include "oarlock/out_of_memory.h"
#include "onnx/import/control_flow.h"

namespace oarlock::onnx {
namespace {

/// For each value, those that must be known while the program is built if it must be. Under ""
/// are those that must be known in any case.
using Dependencies = std::multimap<std::string, std::string>;

void add_subgraph_dependencies(const Node& node, const Graph& graph, Dependencies& needs) {
  const auto output = [&](std::size_t i) {
    return i < graph.outputs.size() ? graph.outputs[i].name : "";
  };
  // A Loop's body gives its condition first.
  const std::size_t first = node.op == "Loop" ? 1 : 0;
  if (first == 1) needs.emplace("", output(0));
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (!node.outputs[i].empty()) needs.emplace(node.outputs[i], output(first + i));
  }
  for (const LoopState& state : loop_states(node)) {
    if (state.input < graph.inputs.size()) {
      needs.emplace(graph.inputs[state.input].name, output(state.next));
    }
  }
  for (std::size_t i = 0; i < std::min(graph.inputs.size(), node.inputs.size()); ++i) {
    needs.emplace(graph.inputs[i].name, node.inputs[i]);
  }
}

void add_dependencies(const Node& node, Dependencies& needs) {
  const Rule* rule = rule_for(node);
  Names outputs = node.outputs;
  std::erase(outputs, "");
  if (rule == nullptr || outputs.empty()) return;
  const std::vector<const Graph*> graphs = branches(node);
  for (const Graph* graph : graphs) add_subgraph_dependencies(node, *graph, needs);
  // The first output stands for all, which keeps the list linear in the size of the node.
  for (std::size_t i = 1; i < outputs.size() && graphs.empty(); ++i) {
    needs.emplace(outputs[i], outputs.front());
  }
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (among(rule->known, i)) {
      needs.emplace("", node.inputs[i]);
    } else if (!among(rule->type_only, i) && graphs.empty()) {
      needs.emplace(outputs.front(), node.inputs[i]);
    }
  }
}

}  // namespace

Interpreter::Interpreter(Values values, const Mode& mode)
    : values_(std::move(values)), mode_(mode), first_op_(op_count()) {}

void Interpreter::run(const Node& node) {
  // A size that does not fit is found at the first run, and must still name its node.
  ir::BuildContext context = ir::build_context();
  context.where = ir::Location::interned(describe(node), 0);
  const ir::BuildScope scope(context);
  try {
    store_results(node);
    if (op_count() - first_op_ > kMostNodes) {
      fail("the network builds more than the limit of {} ops", kMostNodes);
    }
  } catch (const InternalError&) {
    throw;
  } catch (const OutOfMemory& error) {
    throw OutOfMemory(describe(node) + ": " + error.what());
  } catch (const FreeSizeError& error) {
    throw FreeSizeError(describe(node) + ": " + error.what());
  } catch (const Error& error) {
    const std::string_view problem = error.what();
    fail("{}: {}", describe(node), problem.substr(0, problem.find("\n  at ")));
  }
}

std::vector<Value> Interpreter::call(const Graph& graph, const std::vector<Value>& inputs) {
  if (graph.inputs.size() != inputs.size()) {
    fail("its subgraph takes {} inputs, but is given {}", graph.inputs.size(), inputs.size());
  }
  // Loops within loops could otherwise run without end, and yet build nothing.
  subgraph_nodes_run_ += 1 + graph.nodes.size();
  if (subgraph_nodes_run_ > kMostNodes)
    fail("its loops run more than the limit of {} nodes", kMostNodes);
  for (std::size_t i = 0; i < inputs.size(); ++i) values_[graph.inputs[i].name] = inputs[i];
  for (const Node& node : graph.nodes) run(node);
  std::vector<Value> results;
  for (const ValueInfo& output : graph.outputs) results.push_back(value(output.name));
  return results;
}

const Value& Interpreter::value(const std::string& name) const {
  const auto found = values_.find(name);
  if (found != values_.end() && found->second.defined()) return found->second;
  if (found != values_.end()) fail("the value '{}' has a type that is not supported", name);
  if (lacking_.contains(name)) fail("{} is not supported", lacking_.at(name));
  fail("nothing computes the value '{}'", name);
}

std::size_t Interpreter::op_count() const {
  return ir::build_context().main->nodes.size() + ir::Access::graph(aside_).nodes.size();
}

void Interpreter::store_results(const Node& node) {
  std::vector<const Value*> inputs;
  for (const std::string& name : node.inputs) {
    inputs.push_back(name.empty() ? nullptr : &value(name));
  }
  const Op op(node, mode_, std::move(inputs));
  const std::vector<Value> results = results_of(op);
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (!op.wants(i)) continue;
    if (i < results.size()) {
      values_[node.outputs[i]] = results[i];
    } else {
      lacking_[node.outputs[i]] = fmt::format("output {} of {}", i + 1, describe(node));
    }
  }
}

std::vector<Value> Interpreter::results_of(const Op& op) {
  if (op.node.op == "Constant") return {Value::of(constant_of(op.node))};
  if (op.node.op == "Identity") return {op.value(0)};
  if (op.node.op == "If") return take_branch(op, *this);
  if (op.node.op == "Loop") return unroll_loop(op, *this);
  if (op.node.op == "Scan") return unroll_scan(op, *this);
  if (op.node.op == "Gather") {
    if (const Variable step = step_of_sequence(op); step.defined()) return {{step}};
  }
  const Rule& rule = *rule_for(op.node);
  std::vector<Value> results = folded(rule, op);
  if (!results.empty()) return results;
  const Results converted = rule.convert(op);
  for (const Variable& variable : converted.all) results.push_back({variable});
  return results;
}

/// Converts a node with known inputs into a program on the side, and works its results out there.
/// Empty if they cannot be.
std::vector<Value> Interpreter::folded(const Rule& rule, const Op& op) {
  for (std::size_t i = 0; i < op.count(); ++i) {
    if (op.has(i) && !op.value(i).known && !among(rule.type_only, i)) return {};
    if (op.has(i)) evaluator_.note_sizes(op.shape(i));
  }
  const ir::BuildScope aside(ir::Access::graph(aside_), Role::forward);
  const Results converted = rule.convert(op);
  std::vector<Value> results;
  for (const Variable& variable : converted.all) {
    results.push_back({.known = variable.defined() ? evaluator_.evaluate(variable) : std::nullopt});
    if (!results.back().known) return {};
  }
  return results;
}

/// A loop reads a sequence with one Gather in each step. As slices, their gradients would each be
/// as large as the whole sequence, so the sequence is split once instead. Undefined for any other
/// Gather.
Variable Interpreter::step_of_sequence(const Op& gather) {
  const Variable& whole = gather.value(0).variable;
  const std::optional<double> index = gather.number_if_known(1);
  if (!whole.defined() || !index || gather.rank(1) != 0) return {};
  const std::int64_t axis = gather.axis(gather.integer("axis", 0));
  const Dim length = whole.dim(axis);
  if (!length.is_known() || length.value() > kMostSteps) return {};
  const std::int64_t step = gather.size(1).value();
  if (step < 0 || step >= length.value()) return {};
  Sequence& sequence = sequences_[&gather.node];
  if (sequence.id != ir::Access::id(whole)) {
    sequence = {ir::Access::id(whole)};
    return {};
  }
  if (sequence.steps.empty()) sequence.steps = chunk(whole, length.value(), axis);
  return squeeze(sequence.steps[step], {axis});
}

Variables interpret(const std::vector<Node>& nodes, Values values, const Names& outputs,
                    const Mode& mode) {
  Interpreter interpreter(std::move(values), mode);
  for (const Node& node : nodes) interpreter.run(node);
  Variables results;
  for (const std::string& name : outputs) results.push_back(interpreter.value(name).read());
  return results;
}

NameSet shape_values(const std::vector<Node>& nodes) {
  Dependencies needs;
  for_each_node(nodes, [&](const Node& node) { add_dependencies(node, needs); });
  NameSet found = {""};
  for (Names open = {""}; !open.empty();) {
    const auto [first, last] = needs.equal_range(open.back());
    open.pop_back();
    for (auto need = first; need != last; ++need) {
      if (found.insert(need->second).second) open.push_back(need->second);
    }
  }
  found.erase("");
  return found;
}

InputSpec spec_of(const ValueInfo& input) {
  InputSpec spec{.name = input.name, .dtype = input.dtype};
  for (const Size& size : input.shape.value_or(std::vector<Size>{})) {
    const auto* name = std::get_if<std::string>(&size);
    if (name == nullptr) {
      spec.shape.emplace_back(std::get<std::int64_t>(size));
    } else {
      // Converters write these for any free size, so two of them need not be equal.
      const bool nameless = name->empty() || *name == "?" || *name == "None" || *name == "-1";
      spec.shape.push_back(nameless ? Dim(-1) : Dim::symbol(*name));
    }
  }
  return spec;
}

Tensor constant_of(const Node& node) {
  const Mode mode;
  const Op op(node, mode, {});
  if (op.has("value_int")) return {{}, Ints{op.integer("value_int")}};
  if (op.has("value_float")) return Tensor::full({}, op.real("value_float", 0));
  if (op.has("value_ints")) {
    const auto values = op.get<Ints>("value_ints");
    return {{std::ssize(values)}, values};
  }
  if (op.has("value_floats")) {
    const auto values = op.get<std::vector<double>>("value_floats");
    return Tensor({std::ssize(values)}, values).converted(float32);
  }
  return op.get<Tensor>("value");
}

}  // namespace oarlock::onnx
