#include "backends/cpu/registry.h"

#include <unordered_map>

#include "ir/graph.h"

namespace oarlock::cpu {
namespace {

using Table = std::unordered_map<const ir::OpDef*, KernelRows>;

Table make_table() {
  Table table;
  for (const auto family :
       {attention_kernels, batch_norm_kernels, conv_kernels, fused_conv_kernels,
        fused_matmul_kernels, indexing_kernels, linear_cross_entropy_kernels, loop_kernels,
        matmul_kernels, movement_kernels, norm_kernels, pool_kernels, random_kernels,
        recurrent_kernels, rotary_kernels, softmax_kernels, update_kernels}) {
    for (const KernelRow& row : family()) table[row.op].push_back(row);
  }
  return table;
}

}  // namespace

bool is_float32(const ir::Graph& graph, const ir::Node& node) {
  bool found = false;
  for (const ir::ValueIds* values : {&node.inputs, &node.outputs}) {
    for (const ir::ValueId value : *values) {
      const DType dtype = graph.type(value).dtype;
      if (dtype == float32) {
        found = true;
      } else if (is_floating(dtype)) {
        return false;
      }
    }
  }
  return found;
}

const KernelRow* find_kernel(const ir::Graph& graph, const ir::Node& node) {
  static const Table table = make_table();
  const auto rows = table.find(node.op);
  if (rows == table.end()) return nullptr;
  for (const KernelRow& row : rows->second) {
    if (row.accepts(graph, node)) return &row;
  }
  return nullptr;
}

}  // namespace oarlock::cpu
