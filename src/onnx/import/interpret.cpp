#include "onnx/import/interpret.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/graph.h"
#include "oarlock/out_of_memory.h"

namespace oarlock::onnx {
namespace {

class Interpreter {
 public:
  Interpreter(Values values, const Mode& mode) : values_(std::move(values)), mode_(mode) {}

  void run(const std::vector<Node>& nodes) {
    ir::BuildContext context = ir::build_context();
    for (const Node& node : nodes) {
      // A size that does not fit is found at the first run, and must still name its node.
      context.where = ir::Location::interned(describe(node), 0);
      const ir::BuildScope scope(context);
      try {
        run(node);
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
  }

  const Value& value(const std::string& name) const {
    const auto found = values_.find(name);
    if (found != values_.end() && found->second.defined()) return found->second;
    if (found != values_.end()) fail("the value '{}' has a type that is not supported", name);
    if (lacking_.contains(name)) fail("{} is not supported", lacking_.at(name));
    fail("nothing computes the value '{}'", name);
  }

 private:
  std::size_t op_count() const {
    return ir::build_context().main->nodes.size() + ir::Access::graph(aside_).nodes.size();
  }

  void run(const Node& node) {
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

  std::vector<Value> results_of(const Op& op) {
    if (op.node.op == "Constant") return {Value::of(constant_of(op.node))};
    if (op.node.op == "Identity") return {op.value(0)};
    if (op.node.op == "If") return take_branch(op);
    const Rule& rule = *rule_for(op.node);
    std::vector<Value> results = folded(rule, op);
    if (!results.empty()) return results;
    const Results converted = rule.convert(op);
    for (const Variable& variable : converted.all) results.push_back({variable});
    return results;
  }

  /// Converts a node with known inputs into a program on the side, and works its results out there.
  /// Empty if they cannot be.
  std::vector<Value> folded(const Rule& rule, const Op& op) {
    for (std::size_t i = 0; i < op.count(); ++i) {
      if (op.has(i) && !op.value(i).known && !among(rule.type_only, i)) return {};
      if (op.has(i)) evaluator_.note_sizes(op.shape(i));
    }
    const ir::BuildScope aside(ir::Access::graph(aside_), Role::forward);
    const Results converted = rule.convert(op);
    std::vector<Value> results;
    for (const Variable& variable : converted.all) {
      results.push_back(
          {.known = variable.defined() ? evaluator_.evaluate(variable) : std::nullopt});
      if (!results.back().known) return {};
    }
    return results;
  }

  std::vector<Value> take_branch(const Op& op) {
    const bool holds = fixed(if_not_empty(op.size(0)), "its condition") != 0;
    const auto branch = op.get<std::shared_ptr<const Graph>>(holds ? "then_branch" : "else_branch");
    for (const Stored& stored : branch->initializers)
      values_[stored.name] = Value::of(stored.value);
    run(branch->nodes);
    std::vector<Value> results;
    for (const ValueInfo& output : branch->outputs) results.push_back(value(output.name));
    return results;
  }

  Values values_;
  /// Outputs that their converters did not give. Only reading one is an error.
  std::map<std::string, std::string> lacking_;
  const Mode& mode_;
  Program aside_;
  std::size_t first_op_ = op_count();
  Evaluator evaluator_;
};

}  // namespace

Variables interpret(const std::vector<Node>& nodes, Values values, const Names& outputs,
                    const Mode& mode) {
  Interpreter interpreter(std::move(values), mode);
  interpreter.run(nodes);
  Variables results;
  for (const std::string& name : outputs) results.push_back(interpreter.value(name).read());
  return results;
}

NameSet shape_values(const std::vector<Node>& nodes) {
  std::vector<const Node*> all;
  for_each_node(nodes, [&](const Node& node) { all.push_back(&node); });
  std::ranges::reverse(all);
  NameSet found;
  for (const Node* node : all) {
    const Rule* rule = rule_for(*node);
    if (rule == nullptr) continue;
    const bool feeds_a_shape = std::ranges::any_of(
        node->outputs, [&](const std::string& name) { return found.contains(name); });
    for (std::size_t i = 0; i < node->inputs.size(); ++i) {
      const bool needed = among(rule->known, i) || (feeds_a_shape && !among(rule->type_only, i));
      if (needed && !node->inputs[i].empty()) found.insert(node->inputs[i]);
    }
    for (const Graph* branch : branches(*node)) {
      for (std::size_t i = 0; i < std::min(branch->outputs.size(), node->outputs.size()); ++i) {
        if (found.contains(node->outputs[i])) found.insert(branch->outputs[i].name);
      }
    }
  }
  return found;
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
