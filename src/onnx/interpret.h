#pragma once

#include <map>

#include "onnx/graph.h"
#include "onnx/op.h"

namespace oarlock::onnx {

using Values = std::map<std::string, Value>;

/// Adds the nodes' ops to the current program, and returns `outputs`. `values` has the graph's
/// inputs and initializers.
Variables interpret(const std::vector<Node>& nodes, Values values, const Names& outputs,
                    const Mode& mode);

/// The values whose elements must be known while the program is built, and those that they follow
/// from.
NameSet shape_values(const std::vector<Node>& nodes);

/// The tensor of a Constant node.
Tensor constant_of(const Node& node);

}  // namespace oarlock::onnx
