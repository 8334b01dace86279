#pragma once

#include <vector>

#include "backends/kernel_args.h"
#include "ir/op.h"

namespace oarlock::cpu {

/// Whether every floating input and output of the node is float32, and there is one.
bool is_float32(const ir::Graph& graph, const ir::Node& node);

struct KernelRow {
  const ir::OpDef* op = nullptr;
  Kernel (*prepare)(KernelRequest&) = nullptr;
  bool (*accepts)(const ir::Graph&, const ir::Node&) = is_float32;
};

using KernelRows = std::vector<KernelRow>;

/// The first row that accepts the node, or null.
const KernelRow* find_kernel(const ir::Graph& graph, const ir::Node& node);

// Each family's file defines its rows, and registry.cpp lists the families.
KernelRows attention_kernels();
KernelRows batch_norm_kernels();
KernelRows conv_kernels();
KernelRows fused_conv_kernels();
KernelRows fused_matmul_kernels();
KernelRows indexing_kernels();
KernelRows linear_cross_entropy_kernels();
KernelRows loop_kernels();
KernelRows matmul_kernels();
KernelRows movement_kernels();
KernelRows norm_kernels();
KernelRows pool_kernels();
KernelRows random_kernels();
KernelRows recurrent_kernels();
KernelRows rotary_kernels();
KernelRows softmax_kernels();
KernelRows update_kernels();

}  // namespace oarlock::cpu
