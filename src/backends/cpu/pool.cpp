#include "backends/cpu/kernels/pool.h"

#include "backends/cpu/operands.h"
#include "backends/cpu/registry.h"
#include "ops/pool.h"

namespace oarlock::cpu {
namespace {

std::vector<PoolWindow> windows_along(const ir::Attrs& attrs, int axis) {
  std::vector<PoolWindow> windows;
  for (const ops::PoolWindow& window : ops::pool_windows(attrs, axis)) {
    windows.push_back({window.begin, window.end, window.divisor});
  }
  return windows;
}

Kernel pool_kernel(KernelRequest& request, void (*call)(const Pool&, const KernelArgs&, int)) {
  want_channels_last(request);
  const ir::Attrs& attrs = request.node.attrs;
  const Ints& shape = request.inputs[0].shape;
  const Ints size = attrs.ints("input_size");
  const auto run = [=, rows = windows_along(attrs, 0), columns = windows_along(attrs, 1),
                    threads = request.options.threads](const KernelArgs& args) {
    call({shape[0], size[0], size[1], shape[1], rows, columns}, args, threads);
  };
  return {.name = std::string(request.node.op->name), .run = run};
}

Kernel prepare_max_pool(KernelRequest& request) {
  if (!request.used[1]) {
    return pool_kernel(request, [](const Pool& op, const KernelArgs& args, int threads) {
      max_pool(op, args.in(0), args.out(0), nullptr, threads);
    });
  }
  return pool_kernel(request, [](const Pool& op, const KernelArgs& args, int threads) {
    max_pool(op, args.in(0), args.out(0), args.out<std::int32_t>(1), threads);
  });
}

Kernel prepare_max_pool_grad(KernelRequest& request) {
  return pool_kernel(request, [](const Pool& op, const KernelArgs& args, int threads) {
    max_pool_backward(op, args.in(0), args.in<std::int32_t>(1), args.out(0), threads);
  });
}

Kernel prepare_avg_pool(KernelRequest& request) {
  return pool_kernel(request, [](const Pool& op, const KernelArgs& args, int threads) {
    average_pool(op, args.in(0), args.out(0), threads);
  });
}

Kernel prepare_avg_pool_grad(KernelRequest& request) {
  return pool_kernel(request, [](const Pool& op, const KernelArgs& args, int threads) {
    average_pool_backward(op, args.in(0), args.out(0), threads);
  });
}

}  // namespace

KernelRows pool_kernels() {
  return {{&ops::kMaxPool, prepare_max_pool},
          {&ops::kMaxPoolGrad, prepare_max_pool_grad},
          {&ops::kAvgPool, prepare_avg_pool},
          {&ops::kAvgPoolGrad, prepare_avg_pool_grad}};
}

}  // namespace oarlock::cpu
