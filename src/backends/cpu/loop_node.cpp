#include "backends/cpu/loop_node.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/loop_plan.h"
#include "backends/cpu/registry.h"
#include "ir/graph.h"
#include "ops/fused.h"

namespace oarlock::cpu {
namespace {

bool accepts_loop(const ir::Graph& graph, const ir::Node& node) {
  return has_no_float64(graph, node) && lowers_to_loop(ops::ops_of(node));
}

// A value that is listed twice is read through its first place, so each place is as safe as that.
std::vector<Kernel::InPlace> pairs_for_every_place(const Loop& loop, const ir::ValueIds& inputs) {
  std::vector<Kernel::InPlace> pairs;
  for (const auto [input, output] : loop.in_place) {
    for (int place = input; place < std::ssize(inputs); ++place) {
      if (inputs[place] == inputs[input]) pairs.push_back({place, output});
    }
  }
  return pairs;
}

Kernel prepare_loop(KernelRequest& request) {
  const ir::Node& node = request.node;
  std::string name(node.op->name);
  if (!node.body.empty()) name += "." + op_names(node.body);
  const Ints shape = request.describe(ops::loop_domain(node)).shape;
  if (element_count(shape) == 0) return empty_loop_kernel(request, std::move(name));

  const Ints order = dominant_order(shape, request.inputs);
  for (TensorDesc& output : request.outputs) output.set_order(order);
  const LoopProgram program =
      lower_to_loop(request.graph, ops::ops_of(node), node.inputs, used_outputs(request));
  Loop loop =
      plan_loop(program, {shape, request.inputs, request.outputs}, order, request.options.threads);
  Kernel kernel{.name = std::move(name),
                .scratch_bytes = loop.scratch_bytes(),
                .in_place = pairs_for_every_place(loop, node.inputs)};
  kernel.run = [loop = std::move(loop)](const KernelArgs& args) { loop.run(args); };
  return kernel;
}

}  // namespace

bool has_no_float64(const ir::Graph& graph, const ir::Node& node) {
  const auto is_double = [&](ir::ValueId value) { return graph.type(value).dtype == float64; };
  return std::ranges::none_of(ops::ops_of(node), [&](const ir::Node& member) {
    return std::ranges::any_of(member.inputs, is_double) ||
           std::ranges::any_of(member.outputs, is_double);
  });
}

ir::ValueIds used_outputs(const KernelRequest& request) {
  ir::ValueIds outputs = request.node.outputs;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!request.used[i]) outputs[i] = ir::kNone;
  }
  return outputs;
}

std::string op_names(std::span<const ir::Node> nodes) {
  constexpr std::size_t kMostNames = 4;
  std::string names;
  for (const ir::Node& node : nodes.first(std::min(nodes.size(), kMostNames))) {
    if (!names.empty()) names += '+';
    names += node.op->name;
  }
  return nodes.size() > kMostNames ? names + "+..." : names;
}

Kernel empty_loop_kernel(const KernelRequest& request, std::string name) {
  Ints sizes;
  for (const TensorDesc& output : request.outputs) sizes.push_back(output.bytes());
  return {.name = std::move(name), .run = [sizes](const KernelArgs& args) {
            for (std::size_t i = 0; i < sizes.size(); ++i) {
              if (sizes[i] > 0) std::memset(args.outputs[i], 0, sizes[i]);
            }
          }};
}

KernelRows loop_kernels() {
  KernelRows rows = {{&ops::kFusedLoop, prepare_loop, accepts_loop}};
  for (const ir::OpDef* op : loop_ops()) rows.push_back({op, prepare_loop, accepts_loop});
  return rows;
}

}  // namespace oarlock::cpu
