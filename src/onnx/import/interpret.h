#pragma once

#include <map>

#include "oarlock/input_spec.h"
#include "oarlock/program.h"
#include "onnx/import/graph.h"
#include "onnx/import/op.h"

namespace oarlock::onnx {

using Values = std::map<std::string, Value>;

/// Adds nodes to the current program, one after another.
class Interpreter {
 public:
  /// `values` has the graph's inputs and initializers.
  Interpreter(Values values, const Mode& mode);

  /// Its errors name the node.
  void run(const Node& node);
  /// Runs a subgraph on these inputs, and returns its outputs.
  std::vector<Value> call(const Graph& graph, const std::vector<Value>& inputs);
  const Value& value(const std::string& name) const;

 private:
  /// What a Gather in a loop last read, and its slices once it has read that twice.
  struct Sequence {
    ir::ValueId id = -1;
    Variables steps;
  };

  std::size_t op_count() const;
  void store_results(const Node& node);
  std::vector<Value> results_of(const Op& op);
  std::vector<Value> folded(const Rule& rule, const Op& op);
  Variable step_of_sequence(const Op& gather);

  Values values_;
  /// Outputs that their converters did not give. Only reading one is an error.
  std::map<std::string, std::string> lacking_;
  std::map<const Node*, Sequence> sequences_;
  const Mode& mode_;
  Program aside_;
  std::size_t first_op_;
  std::size_t subgraph_nodes_run_ = 0;
  Evaluator evaluator_;
};

/// Adds the nodes' ops to the current program, and returns `outputs`. `values` has the graph's
/// inputs and initializers.
Variables interpret(const std::vector<Node>& nodes, Values values, const Names& outputs,
                    const Mode& mode);

/// The values whose elements must be known while the program is built, and those that they follow
/// from.
NameSet shape_values(const std::vector<Node>& nodes);

/// The input as a program declares it.
InputSpec spec_of(const ValueInfo& input);

/// The tensor of a Constant node.
Tensor constant_of(const Node& node);

}  // namespace oarlock::onnx
