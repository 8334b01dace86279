#include "ops/reduce.h"

#include <cmath>
#include <numeric>

#include "backends/reference/kernel.h"

namespace oarlock::reference {
namespace {

// A reduced axis has size 1 in the output, so an input's index finds the output that it goes into.

Kernel prepare_sum(const KernelRequest& request) {
  return summing_kernel(request, [](const Operands& op) {
    const Array x = op.in(0);
    const Array y = op.out();
    for_each_index(x.shape(), [&](const Index& i) { y[i].add(x[i]); });
  });
}

Kernel prepare_extreme(const KernelRequest& request) {
  return plain_kernel(request, [largest = request.node.is(ops::kMax)](const Operands& op) {
    const Array x = op.in(0);
    const Array y = op.out();
    y.set(x);
    for_each_index(x.shape(), [&](const Index& i) {
      const Element best = y[i];
      const Element next = x[i];
      if (std::isnan(best.real())) return;
      const bool better = largest ? precedes(best, next) : precedes(next, best);
      if (better || std::isnan(next.real())) best.set(next);
    });
  });
}

Kernel prepare_cumsum(const KernelRequest& request) {
  const std::int64_t axis = request.node.attrs.integer("axis");
  const bool reverse = request.node.attrs.flag("reverse");
  return plain_kernel(request, [=](const Operands& op) {
    const Array x = op.in(0);
    const Array y = op.out();
    for_each_line(x.shape(), axis, [&](const Index& start) {
      const Line terms = x.line(start, axis);
      const Line sums = y.line(start, axis);
      std::array<std::byte, sizeof(double)> storage{};
      const Element total{storage.data(), is_floating(x.dtype()) ? float64 : int64};
      for (std::int64_t step = 0; step < terms.size; ++step) {
        const std::int64_t i = reverse ? terms.size - 1 - step : step;
        total.add(terms[i]);
        sums[i].set(total);
      }
    });
  });
}

Kernel prepare_top_k(const KernelRequest& request) {
  const std::int64_t axis = request.node.attrs.integer("axis");
  const bool largest = request.node.attrs.flag("largest");
  Kernel kernel = plain_kernel(request, [=](const Operands& op) {
    const Array x = op.in(0);
    const Array y = op.out();
    auto* order = static_cast<std::int64_t*>(op.args.scratch);
    for_each_line(x.shape(), axis, [&](const Index& start) {
      const Line values = x.line(start, axis);
      const Line positions = y.line(start, axis);
      const auto beats = [&](std::int64_t a, std::int64_t b) {
        return largest ? precedes(values[b], values[a]) : precedes(values[a], values[b]);
      };
      std::iota(order, order + values.size, std::int64_t{0});
      std::partial_sort(
          order, order + positions.size, order + values.size,
          [&](std::int64_t a, std::int64_t b) { return a < b ? !beats(b, a) : beats(a, b); });
      for (std::int64_t i = 0; i < positions.size; ++i) positions[i].set(order[i]);
    });
  });
  kernel.scratch_bytes = checked_multiply(request.inputs[0].shape[axis], sizeof(std::int64_t));
  return kernel;
}

}  // namespace

KernelRows reduce_kernels() {
  return {{&ops::kSum, prepare_sum},
          {&ops::kMax, prepare_extreme},
          {&ops::kMin, prepare_extreme},
          {&ops::kCumsum, prepare_cumsum},
          {&ops::kTopK, prepare_top_k}};
}

}  // namespace oarlock::reference
