#include "ops/conv.h"

#include "base/error.h"
#include "ir/axis_rule.h"
#include "ir/builder.h"
#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"
#include "ops/norm.h"
#include "ops/precision.h"
#include "ops/window.h"

namespace oarlock {
namespace ops {
namespace {

using ir::Backward;
using ir::Inference;
using ir::Types;

Dim groups_of(const Inference& op) {
  const std::int64_t groups = op.attrs.integer("groups");
  if (groups < 1) fail("groups must be at least 1, not {}", groups);
  return groups;
}

Shape output_shape(Inference& op, const Shape& x, const Shape& w) {
  const Dim groups = groups_of(op);
  op.unify(x[1], w[1] * groups, "the channels of the input and those that the weight takes");
  op.unify(w[0], w[0] / groups * groups, "the output channels and those that fill whole groups");
  const Shape& strides = window_attr(op, "strides", 1);
  const Shape& dilations = window_attr(op, "dilations", 1);
  const Shape& before = window_attr(op, "pads_before", 0);
  const Shape& after = window_attr(op, "pads_after", 0);
  Shape y = {x[0], w[0]};
  for (std::size_t i = 0; i < 2; ++i) {
    op.require_at_least(x[i + 2], 1, "the input's size");
    op.require_at_least(w[i + 2], 1, "the kernel's size");
    const Dim padded = x[i + 2] + before[i] + after[i];
    check_window_size(padded, "an axis of the padded input");
    const Dim extent = dilations[i] * (w[i + 2] - 1) + 1;
    op.require_at_least(padded, extent, "the padded input, to hold the kernel,");
    y.push_back((padded - extent) / strides[i] + 1);
  }
  return y;
}

Types infer_conv(Inference& op) {
  const DType dtype = product_dtype(op, {0, 1, 2});
  const Shape y = output_shape(op, op.shape(0, 4), op.shape(1, 4));
  if (op.in.size() == 3) op.unify(y[1], op.shape(2, 1)[0], "the output channels and the bias");
  return {{dtype, y}};
}

Types infer_grad_input(Inference& op) {
  const Shape& dy = op.shape(0, 4);
  const Shape& w = op.shape(1, 4);
  op.unify(dy[1], w[0], "the channels of the input and those that the weight takes");
  const Shape& size = window_attr(op, "size", 1);
  const Shape x = {dy[0], w[1] * groups_of(op), size[0], size[1]};
  op.unify(output_shape(op, x, w), dy, "the sizes of the convolution's output");
  return {{product_dtype(op, {0, 1}), x}};
}

Types infer_grad_weight(Inference& op) {
  const Shape& x = op.shape(0, 4);
  const Shape& dy = op.shape(1, 4);
  const Shape& size = window_attr(op, "size", 1);
  const Shape w = {dy[1], x[1] / groups_of(op), size[0], size[1]};
  op.unify(output_shape(op, x, w), dy, "the sizes of the convolution's output");
  return {{product_dtype(op, {0, 1}), w}};
}

ir::AxisRule conv_axes(const ir::Signature& /*op*/) {
  const ir::Factor samples{.operands = {ir::along(0), ir::kShared}, .results = {ir::along(0)}};
  return {.factors = {samples}, .batch_axis = 0};
}

ir::AxisRule grad_weight_axes(const ir::Signature& /*op*/) {
  const ir::Factor samples{.operands = {ir::along(0), ir::along(0)}, .results = {ir::kSummed}};
  return {.factors = {samples}};
}

// The three ops are one trilinear form, so each one's gradients are the other two.
ir::Attrs geometry(const ir::Attrs& attrs) {
  ir::Attrs result;
  for (const ir::Attr& attr : attrs.all()) {
    if (attr.key != "size") result.set(attr);
  }
  return result;
}

Variable by_output(const Backward& op, const Variable& x, const Variable& w) {
  return ir::emit(kConv, {x, w}, geometry(op.attrs));
}

Variable shaped_like(const Variable& like, const ir::OpDef& grad, const Backward& op,
                     const Variables& inputs) {
  return ir::emit(grad, inputs, op.attrs.with({"size", Shape{like.dim(2), like.dim(3)}}));
}

Variables conv_gradient(const Backward& op) {
  const Variable db = op.in.size() == 3 ? sum(op.dy, {0, 2, 3}) : Variable();
  const Variable dw = shaped_like(op.in[1], kConvGradWeight, op, {op.in[0], op.dy});
  return {shaped_like(op.in[0], kConvGradInput, op, {op.dy, op.in[1]}), dw, db};
}

}  // namespace

const ir::OpDef kConv{.name = "conv",
                      .min_inputs = 2,
                      .max_inputs = 3,
                      .infer = infer_conv,
                      .axes = conv_axes,
                      .gradient = conv_gradient};

const ir::OpDef kConvGradInput{
    .name = "conv_grad_input",
    .min_inputs = 2,
    .infer = infer_grad_input,
    .axes = conv_axes,
    .gradient = [](const Backward& op) -> Variables {
      return {by_output(op, op.dy, op.in[1]),
              shaped_like(op.in[1], kConvGradWeight, op, {op.dy, op.in[0]})};
    },
};

const ir::OpDef kConvGradWeight{
    .name = "conv_grad_weight",
    .min_inputs = 2,
    .infer = infer_grad_weight,
    .axes = grad_weight_axes,
    .gradient = [](const Backward& op) -> Variables {
      return {shaped_like(op.in[0], kConvGradInput, op, {op.in[1], op.dy}),
              by_output(op, op.in[0], op.dy)};
    },
};

}  // namespace ops

namespace nn::functional {
namespace {

struct ConvCall {
  ConvCall(std::string_view op, const Operand& input, const Operand& weight,
           const ConvOptions& options)
      : window(op, input.variable()),
        x(window.to_2d(input.variable())),
        w(window.to_2d(weight.variable())),
        strides(window.per_axis("stride", options.stride, 1)),
        dilations(window.per_axis("dilation", options.dilation, 1)),
        extents{dilations[0] * (w.dim(2) - 1) + 1, dilations[1] * (w.dim(3) - 1) + 1},
        pads(window.pads(options.padding, options.same_padding)),
        groups(options.groups) {}

  ir::Attrs attrs() const {
    return {{"strides", strides},
            {"dilations", dilations},
            {"pads_before", pads.before},
            {"pads_after", pads.after},
            {"groups", groups}};
  }

  ops::WindowOptions window;
  Variable x;
  Variable w;
  Shape strides;
  Shape dilations;
  Shape extents;
  ops::WindowOptions::Pads pads;
  std::int64_t groups;
};

}  // namespace

Variable conv(const Operand& x, const Operand& weight, const Operand& bias,
              const ConvOptions& options) {
  ConvCall call("conv", x, weight, options);
  if (call.window.per_axis("output padding", options.output_padding, 0) != Shape{0, 0}) {
    ir::refuse("conv", {call.x, call.w}, "only a transposed convolution takes output padding");
  }
  if (options.same_padding) call.pads = call.window.same_pads(call.extents, call.strides);
  Variables inputs = {call.x, call.w};
  if (bias.defined()) inputs.push_back(bias.variable());
  return call.window.from_2d(ir::emit(ops::kConv, inputs, call.attrs()));
}

Variable conv_transpose(const Operand& x, const Operand& weight, const Operand& bias,
                        const ConvOptions& options) {
  ConvCall call("conv_transpose", x, weight, options);
  Shape extra = call.window.per_axis("output padding", options.output_padding, 0);
  Shape size;
  for (std::int64_t i = 0; i < 2; ++i) {
    if (extra[i].value() >= call.strides[i].value()) {
      ir::refuse("conv_transpose", {call.x, call.w},
                 "the output padding must be less than the stride");
    }
    if (options.same_padding) {
      if (extra[i] != 0)
        ir::refuse("conv_transpose", {call.x, call.w}, "same padding takes no output padding");
      const Dim total = max(call.extents[i] - call.strides[i], 0);
      call.pads.before[i] = total / 2;
      call.pads.after[i] = total - total / 2;
      extra[i] = max(call.strides[i] - call.extents[i], 0);
    }
    size.push_back((call.x.dim(i + 2) - 1) * call.strides[i] + call.extents[i] + extra[i] -
                   call.pads.before[i] - call.pads.after[i]);
  }
  const Variable y =
      ir::emit(ops::kConvGradInput, {call.x, call.w}, call.attrs().with({"size", size}));
  return call.window.from_2d(bias.defined() ? y + ops::per_channel(bias.variable(), 4) : y);
}

}  // namespace nn::functional
}  // namespace oarlock
