#pragma once

#include <span>
#include <string>

#include "backends/kernel_args.h"

// What the kernels that run loops share.
namespace oarlock::cpu {

/// Whether no value that the node or its body touches is float64.
bool has_no_float64(const ir::Graph& graph, const ir::Node& node);

/// The node's outputs, with kNone for those that need not be written.
ir::ValueIds used_outputs(const KernelRequest& request);

/// "add+clip", cut short if there are many.
std::string op_names(std::span<const ir::Node> nodes);

/// The kernel of a node whose loop is empty: it only has the empty sums to write.
Kernel empty_loop_kernel(const KernelRequest& request, std::string name);

}  // namespace oarlock::cpu
