#include "ops/movement.h"

#include "backends/reference/kernel.h"

namespace oarlock::reference {
namespace {

Kernel prepare_copy(const KernelRequest& request) {
  return plain_kernel(request, [](const Operands& op) { op.out().set(op.in(0)); });
}

Kernel prepare_concat(const KernelRequest& request) {
  return plain_kernel(request, [axis = request.node.attrs.integer("axis")](const Operands& op) {
    const Array y = op.out();
    std::int64_t start = 0;
    for (std::size_t part = 0; part < op.inputs.size(); ++part) {
      const Array x = op.in(part);
      for_each_index(x.shape(), [&](const Index& from) {
        Index to = from;
        to[axis] += start;
        y[to].set(x[from]);
      });
      start += x.shape()[axis];
    }
  });
}

Kernel prepare_pad(const KernelRequest& request) {
  const ir::Attrs& attrs = request.node.attrs;
  return plain_kernel(request, [starts = attrs.ints("starts"), steps = attrs.ints("steps"),
                                value = attrs.number("value")](const Operands& op) {
    const Array x = op.in(0);
    const Array y = op.out();
    for_each_index(y.shape(), [&](const Index& i) { y[i].set(value); });
    for_each_index(x.shape(), [&](const Index& from) {
      Index to{};
      for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
        to[axis] = starts[axis] + from[axis] * steps[axis];
      }
      y[to].set(x[from]);
    });
  });
}

}  // namespace

KernelRows movement_kernels() {
  return {{&ops::kCopy, prepare_copy}, {&ops::kConcat, prepare_concat}, {&ops::kPad, prepare_pad}};
}

}  // namespace oarlock::reference
