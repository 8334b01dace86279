#include "backends/reference/kernel.h"

#include <cstring>
#include <utility>

namespace oarlock::reference {

Kernel plain_kernel(const KernelRequest& request, Loop loop) {
  return {.name = std::string(request.node.op->name),
          .run = [inputs = request.inputs, outputs = request.outputs, body = std::move(loop)](
                     const KernelArgs& args) { body({inputs, outputs, args}); }};
}

Kernel summing_kernel(const KernelRequest& request, Loop loop) {
  const TensorDesc& output = request.outputs.front();
  const std::vector<TensorDesc> wide = {
      TensorDesc::row_major(is_floating(output.dtype) ? float64 : int64, output.shape)};
  const std::int64_t bytes = wide.front().bytes();
  Kernel kernel = plain_kernel(request, [wide, bytes, body = std::move(loop)](const Operands& op) {
    std::memset(op.args.scratch, 0, bytes);
    const Operands sums{op.inputs, wide, {.inputs = op.args.inputs, .outputs = &op.args.scratch}};
    body(sums);
    op.out().set(sums.out());
  });
  kernel.scratch_bytes = bytes;
  return kernel;
}

}  // namespace oarlock::reference
