#include "ops/pool.h"

#include <algorithm>
#include <limits>

#include "base/ints.h"
#include "ir/axis_rule.h"
#include "ir/builder.h"
#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"
#include "ops/movement.h"
#include "ops/window.h"

namespace oarlock {
namespace ops {
namespace {

using ir::Backward;
using ir::Inference;
using ir::Types;

void require_no_empty_window(Inference& op, const Shape& in, const Shape& out) {
  const Shape& kernel = window_attr(op, "kernel", 1);
  const Shape& strides = window_attr(op, "strides", 1);
  const Shape& before = window_attr(op, "pads_before", 0);
  const Shape& after = window_attr(op, "pads_after", 0);
  for (std::size_t i = 0; i < 2; ++i) {
    op.require_at_least(kernel[i], max(before[i], after[i]) + 1,
                        "the kernel, to exceed the padding,");
    op.require_at_least(in[i] + before[i], (out[i] - 1) * strides[i] + 1, "the padded input");
  }
}

// The type on the other side of the pooling from input 0.
ir::Type pooled(Inference& op, bool forward) {
  const Shape& in = window_attr(op, "input_size", 1);
  const Shape& out = op.attrs.dims("output_size");
  for (const Dim& size : out)
    op.require_at_least(size, 1, "the number of windows that fit the input");
  window_attr(op, "output_size", 1);
  if (!op.attrs.flag("adaptive")) require_no_empty_window(op, in, out);
  op.require_at_least(std::numeric_limits<std::int32_t>::max(), in[0] * in[1],
                      "the limit on a plane's size");
  const Shape& shape = op.shape(0, 4);
  op.unify({shape[2], shape[3]}, forward ? in : out, "the spatial sizes");
  const Shape& result = forward ? out : in;
  return {op.floating({0}), {shape[0], shape[1], result[0], result[1]}};
}

ir::AxisRule pool_axes(const ir::Signature& op) {
  ir::AxisRule rule = ir::all_axes_but(op, {2, 3});
  rule.batch_axis = 0;
  return rule;
}

Variables decompose_max_pool_grad(const ir::Call& op) {
  const Variable planes = flatten(full_like(op.out[0], 0), 2);
  return {reshape_to(add_along_axis(planes, flatten(op.in[1], 2), flatten(op.in[0], 2), 2),
                     op.out[0].shape())};
}

}  // namespace

const ir::OpDef kMaxPool{
    .name = "max_pool",
    .infer = [](Inference& op) -> Types {
      const ir::Type type = pooled(op, true);
      return {type, {int32, type.shape}};
    },
    .axes = pool_axes,
    .gradient = [](const Backward& op) -> Variables {
      return {ir::emit(kMaxPoolGrad, {op.dy, op.out[1]}, op.attrs)};
    },
};

const ir::OpDef kMaxPoolGrad{
    .name = "max_pool_grad",
    .min_inputs = 2,
    .infer = [](Inference& op) -> Types {
      op.expect_dtype(1, int32);
      op.unify(op.shape(0), op.shape(1), "the sizes of the gradient and the positions");
      return {pooled(op, false)};
    },
    .axes = pool_axes,
    .decompose = decompose_max_pool_grad,
};

const ir::OpDef kAvgPool{
    .name = "avg_pool",
    .infer = [](Inference& op) -> Types { return {pooled(op, true)}; },
    .axes = pool_axes,
    .gradient = [](const Backward& op) -> Variables {
      return {ir::emit(kAvgPoolGrad, {op.dy}, op.attrs)};
    },
};

const ir::OpDef kAvgPoolGrad{
    .name = "avg_pool_grad",
    .infer = [](Inference& op) -> Types { return {pooled(op, false)}; },
    .axes = pool_axes,
    .gradient = [](const Backward& op) -> Variables {
      return {ir::emit(kAvgPool, {op.dy}, op.attrs)};
    },
};

std::vector<PoolWindow> pool_windows(const ir::Attrs& attrs, int axis) {
  const auto along = [&](const char* key) { return attrs.dims(key)[axis].value(); };
  const std::int64_t in = along("input_size");
  const std::int64_t out = along("output_size");
  const bool adaptive = attrs.flag("adaptive");
  const bool exclusive = attrs.flag("exclusive");
  const auto unless_adaptive = [&](const char* key) { return adaptive ? 0 : along(key); };
  const std::int64_t stride = unless_adaptive("strides");
  const std::int64_t kernel = unless_adaptive("kernel");
  const std::int64_t before = unless_adaptive("pads_before");
  const std::int64_t after = unless_adaptive("pads_after");
  std::vector<PoolWindow> windows;
  for (std::int64_t i = 0; i < out; ++i) {
    const std::int64_t start = adaptive ? i * in / out : i * stride - before;
    const std::int64_t stop =
        adaptive ? ceil_div((i + 1) * in, out) : std::min(start + kernel, in + after);
    const std::int64_t begin = std::max<std::int64_t>(start, 0);
    const std::int64_t end = std::min(stop, in);
    windows.push_back({begin, end, exclusive ? end - begin : stop - start});
  }
  return windows;
}

}  // namespace ops

namespace nn::functional {
namespace {

Variable pool(const ir::OpDef& op, const Variable& input, const PoolOptions& options) {
  const ops::WindowOptions window(op.name, input);
  const Variable x = window.to_2d(input);
  const Shape in = {x.dim(2), x.dim(3)};
  const Shape kernel = window.per_axis("kernel size", options.kernel_size, 1);
  const Shape strides =
      options.stride.empty() ? kernel : window.per_axis("stride", options.stride, 1);
  auto pads = window.pads(options.padding, options.same_padding);
  if (options.same_padding) pads = window.same_pads(kernel, strides);
  Shape out;
  for (std::size_t i = 0; i < 2; ++i) {
    const Dim room = in[i] + pads.before[i] + pads.after[i] - kernel[i];
    // Rounding up may not add a window that starts beyond the input.
    const Dim reach = options.ceil_mode ? min(room + strides[i], in[i] + pads.before[i]) - 1 : room;
    out.push_back(reach / strides[i] + 1);
  }
  return window.from_2d(ir::emit(op, {x},
                                 {{"input_size", in},
                                  {"output_size", out},
                                  {"kernel", kernel},
                                  {"strides", strides},
                                  {"pads_before", pads.before},
                                  {"pads_after", pads.after},
                                  {"exclusive", options.exclusive}}));
}

Variable adaptive_pool(const ir::OpDef& op, const Variable& input, const Shape& output_size) {
  const ops::WindowOptions window(op.name, input);
  const Variable x = window.to_2d(input);
  return window.from_2d(ir::emit(op, {x},
                                 {{"input_size", Shape{x.dim(2), x.dim(3)}},
                                  {"output_size", window.per_axis("output size", output_size, 1)},
                                  {"adaptive", true}}));
}

}  // namespace

Variable max_pool(const Operand& x, const PoolOptions& options) {
  return pool(ops::kMaxPool, x.variable(), options);
}

Variable avg_pool(const Operand& x, const PoolOptions& options) {
  return pool(ops::kAvgPool, x.variable(), options);
}

Variable adaptive_max_pool(const Operand& x, const Shape& output_size) {
  return adaptive_pool(ops::kMaxPool, x.variable(), output_size);
}

Variable adaptive_avg_pool(const Operand& x, const Shape& output_size) {
  return adaptive_pool(ops::kAvgPool, x.variable(), output_size);
}

}  // namespace nn::functional
}  // namespace oarlock
