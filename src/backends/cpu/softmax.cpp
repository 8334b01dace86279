#include "backends/cpu/kernels/softmax.h"

#include "backends/cpu/operands.h"
#include "backends/cpu/registry.h"
#include "ops/cross_entropy.h"
#include "ops/softmax.h"

namespace oarlock::cpu {
namespace {

Softmax describe_softmax(KernelRequest& request) {
  want_row_major(request);
  const Ints& shape = request.inputs[0].shape;
  return {leading_size(shape), shape.back(), request.node.attrs.flag("log")};
}

Kernel prepare_softmax(KernelRequest& request) {
  const auto run = [op = describe_softmax(request), threads = request.options.threads](
                       const KernelArgs& args) { softmax(op, args.in(0), args.out(0), threads); };
  return {.name = "softmax", .run = run, .in_place = {{0, 0}}};
}

Kernel prepare_softmax_grad(KernelRequest& request) {
  const auto run = [op = describe_softmax(request),
                    threads = request.options.threads](const KernelArgs& args) {
    softmax_backward(op, args.in(1), args.in(0), args.out(0), threads);
  };
  return {.name = "softmax_grad", .run = run, .in_place = {{0, 0}, {1, 0}}};
}

/// Gives a function from a run's addresses to its CrossEntropy. The labels and the weights follow
/// input `logits`.
auto cross_entropy_binder(KernelRequest& request, std::size_t logits) {
  want_row_major(request);
  const CrossEntropy sizes{.rows = request.inputs[logits].shape[0],
                           .classes = request.inputs[logits].shape[1],
                           .ignore_index = request.node.attrs.integer("ignore_index"),
                           .smoothing = static_cast<float>(request.node.attrs.number("smoothing"))};
  return [=, weighted = request.inputs.size() > logits + 2](const KernelArgs& args) {
    CrossEntropy op = sizes;
    op.logits = args.in(logits);
    op.labels = args.in<std::int64_t>(logits + 1);
    if (weighted) op.weights = args.in(logits + 2);
    return op;
  };
}

Kernel prepare_cross_entropy(KernelRequest& request) {
  const auto run = [bind = cross_entropy_binder(request, 0), threads = request.options.threads](
                       const KernelArgs& args) { cross_entropy(bind(args), args.out(0), threads); };
  return {.name = "cross_entropy", .run = run};
}

Kernel prepare_cross_entropy_grad(KernelRequest& request) {
  const auto run = [bind = cross_entropy_binder(request, 1),
                    threads = request.options.threads](const KernelArgs& args) {
    cross_entropy_backward(bind(args), args.in(0), args.out(0), threads);
  };
  return {.name = "cross_entropy_grad", .run = run, .in_place = {{1, 0}}};
}

}  // namespace

KernelRows softmax_kernels() {
  return {{&ops::kSoftmax, prepare_softmax},
          {&ops::kSoftmaxGrad, prepare_softmax_grad},
          {&ops::kCrossEntropy, prepare_cross_entropy},
          {&ops::kCrossEntropyGrad, prepare_cross_entropy_grad}};
}

}  // namespace oarlock::cpu
