#include "ops/source.h"

#include "backends/reference/kernel.h"
#include "ops/random.h"

namespace oarlock::reference {
namespace {

Kernel prepare_iota(const KernelRequest& request) {
  return plain_kernel(request, [](const Operands& op) {
    const Array y = op.out();
    for_each_index(y.shape(), [&](const Index& i) { y[i].set(i[0]); });
  });
}

Kernel prepare_uniform(const KernelRequest& request) {
  return plain_kernel(request, [attrs = request.node.attrs](const Operands& op) {
    const RandomKey key = ops::random_key(attrs, *op.args.in<std::int64_t>(0));
    const Array y = op.out();
    std::uint64_t position = ops::first_position(attrs);
    for_each_index(y.shape(), [&](const Index& i) { y[i].set(uniform_at(key, position++)); });
  });
}

}  // namespace

KernelRows source_kernels() {
  return {{&ops::kIota, prepare_iota}, {&ops::kUniform, prepare_uniform}};
}

}  // namespace oarlock::reference
