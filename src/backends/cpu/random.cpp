#include "backends/cpu/random.h"

#include "backends/cpu/operands.h"
#include "backends/cpu/registry.h"
#include "ops/random.h"

namespace oarlock::cpu {
namespace {

Kernel prepare_uniform(KernelRequest& request) {
  const auto run = [key = ops::random_key(request.node.attrs, 0),
                    first = ops::first_position(request.node.attrs),
                    count = request.outputs[0].size(),
                    threads = request.options.threads](const KernelArgs& args) {
    fill_uniform(at_step(key, args.in<std::int64_t>(0)), first, count, args.out(0), threads);
  };
  return {.name = "uniform", .run = run};
}

Kernel prepare_dropout(KernelRequest& request) {
  want_row_major(request);
  const auto run = [op = dropout_of(request.node.attrs), count = request.outputs[0].size(),
                    threads = request.options.threads](const KernelArgs& args) {
    dropout({at_step(op.key, args.in<std::int64_t>(1)), op.rate, op.origin}, 0, count, args.in(0),
            args.out(0), threads);
  };
  return {.name = "dropout", .run = run, .in_place = {{0, 0}}};
}

}  // namespace

Dropout dropout_of(const ir::Attrs& attrs) {
  if (!attrs.flag("training") || attrs.number("rate") == 0) return {};
  return {ops::random_key(attrs, 0), attrs.number("rate"), ops::first_position(attrs)};
}

KernelRows random_kernels() {
  return {{&ops::kUniform, prepare_uniform}, {&ops::kDropout, prepare_dropout}};
}

}  // namespace oarlock::cpu
