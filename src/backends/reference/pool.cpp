#include "ops/pool.h"

#include "backends/reference/kernel.h"

namespace oarlock::reference {
namespace {

struct Windows {
  explicit Windows(const ir::Attrs& attrs)
      : rows(ops::pool_windows(attrs, 0)), columns(ops::pool_windows(attrs, 1)) {}

  /// Visits, in row-major order, the inputs that the output at `out` reads.
  void for_each_input(const Index& out, FunctionRef<void(const Index&)> visit) const {
    Index in = out;
    for (in[2] = rows[out[2]].begin; in[2] < rows[out[2]].end; ++in[2]) {
      for (in[3] = columns[out[3]].begin; in[3] < columns[out[3]].end; ++in[3]) visit(in);
    }
  }

  double divisor(const Index& out) const {
    return static_cast<double>(rows[out[2]].divisor * columns[out[3]].divisor);
  }

  std::vector<ops::PoolWindow> rows;
  std::vector<ops::PoolWindow> columns;
};

Kernel prepare_max_pool(const KernelRequest& request) {
  return plain_kernel(request, [windows = Windows(request.node.attrs)](const Operands& op) {
    const Array x = op.in(0);
    const Array y = op.out(0);
    const Array positions = op.out(1);
    for_each_index(y.shape(), [&](const Index& out) {
      Index best = {out[0], out[1], windows.rows[out[2]].begin, windows.columns[out[3]].begin};
      windows.for_each_input(out, [&](const Index& in) {
        if (precedes(x[best], x[in])) best = in;
      });
      y[out].set(x[best]);
      positions[out].set(best[2] * x.shape()[3] + best[3]);
    });
  });
}

Kernel prepare_avg_pool(const KernelRequest& request) {
  return plain_kernel(request, [windows = Windows(request.node.attrs)](const Operands& op) {
    const Array x = op.in(0);
    const Array y = op.out();
    for_each_index(y.shape(), [&](const Index& out) {
      double total = 0;
      windows.for_each_input(out, [&](const Index& in) { total += x[in].real(); });
      y[out].set(total / windows.divisor(out));
    });
  });
}

Kernel prepare_avg_pool_grad(const KernelRequest& request) {
  return summing_kernel(request, [windows = Windows(request.node.attrs)](const Operands& op) {
    const Array dy = op.in(0);
    const Array dx = op.out();
    for_each_index(dy.shape(), [&](const Index& out) {
      const double share = dy[out].real() / windows.divisor(out);
      windows.for_each_input(out, [&](const Index& in) { dx[in].add(share); });
    });
  });
}

}  // namespace

KernelRows pool_kernels() {
  return {{&ops::kMaxPool, prepare_max_pool},
          {&ops::kAvgPool, prepare_avg_pool},
          {&ops::kAvgPoolGrad, prepare_avg_pool_grad}};
}

}  // namespace oarlock::reference
