#pragma once

#include <map>

#include "onnx/import/graph.h"
#include "onnx/import/op.h"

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
