#include "backends/cpu/registry.h"

#include <unordered_map>

#include "ir/graph.h"

namespace oarlock::cpu {
namespace {

using Table = std::unordered_map<const ir::OpDef*, KernelRows>;

Table make_table() {
  Table table;
  const auto add = [&](const KernelRows& rows) {
    for (const KernelRow& row : rows) table[row.op].push_back(row);
  };
  add(attention_kernels());
  add(indexing_kernels());
  add(norm_kernels());
  add(pool_kernels());
  add(random_kernels());
  add(recurrent_kernels());
  add(softmax_kernels());
  add(update_kernels());
  add(conv_kernels());
  add(fused_conv_kernels());
  add(batch_norm_kernels());
  add(matmul_kernels());
  add(fused_matmul_kernels());
  add(loop_kernels());
  add(movement_kernels());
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
