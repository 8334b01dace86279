#pragma once

#include <functional>
#include <vector>

#include "backends/kernel_args.h"
#include "backends/reference/array.h"
#include "ir/op.h"

namespace oarlock::reference {

/// The tensors of one run of a kernel.
struct Operands {
  const std::vector<TensorDesc>& inputs;
  const std::vector<TensorDesc>& outputs;
  KernelArgs args;

  Array in(std::size_t index) const { return {inputs[index], args.inputs[index]}; }
  Array out(std::size_t index = 0) const { return {outputs[index], args.outputs[index]}; }
};

using Loop = std::function<void(const Operands&)>;

/// A kernel that runs `loop` on the tensors as they lie.
Kernel plain_kernel(const KernelRequest& request, Loop loop);

/// For a loop that adds terms to its one output. It sees that output as zeros in float64 or int64,
/// so each sum is rounded only once.
Kernel summing_kernel(const KernelRequest& request, Loop loop);

struct KernelRow {
  const ir::OpDef* op = nullptr;
  std::function<Kernel(const KernelRequest&)> prepare;
};

using KernelRows = std::vector<KernelRow>;

// Each family's file defines its rows, and backend.cpp lists the families.
KernelRows elementwise_kernels();
KernelRows indexing_kernels();
KernelRows movement_kernels();
KernelRows pool_kernels();
KernelRows product_kernels();
KernelRows recurrent_kernels();
KernelRows reduce_kernels();
KernelRows source_kernels();

}  // namespace oarlock::reference
