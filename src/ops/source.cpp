#include "ops/source.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "ir/axis_rule.h"
#include "ir/builder.h"
#include "ir/graph.h"
#include "oarlock/ops.h"
#include "ops/movement.h"

namespace oarlock {
namespace ops {
namespace {

bool is_symbolic(const ir::Attrs& attrs) {
  return std::ranges::any_of(attrs.all(), [](const ir::Attr& attr) {
    const Dim* size = std::get_if<Dim>(&attr.value);
    return size != nullptr && !size->is_known();
  });
}

ir::Types infer_scalar(ir::Inference& op) {
  if (!is_symbolic(op.attrs)) scalar_tensor(op.attrs);  // refuses what the dtype cannot hold
  return {{op.attrs.dtype("dtype"), {}}};
}

ir::Attr::Value scalar_value(const Operand& number, DType dtype) {
  const auto& content = ir::Access::content(number);
  if (const bool* flag = std::get_if<bool>(&content)) return scalar_value(*flag ? 1 : 0, dtype);
  if (const Dim* size = std::get_if<Dim>(&content)) {
    if (size->is_known() && is_floating(dtype)) return static_cast<double>(size->value());
    return *size;
  }
  const double* real = std::get_if<double>(&content);
  if (real == nullptr) ir::refuse("operand", {}, "it is undefined: nothing was assigned to it");
  if (is_floating(dtype)) return *real;
  if (std::floor(*real) != *real || std::abs(*real) >= 0x1p63) {
    ir::refuse("scalar", {}, "{} cannot hold {}", to_string(dtype), *real);
  }
  return Dim(static_cast<std::int64_t>(*real));
}

}  // namespace

const ir::OpDef kScalar{
    .name = "scalar", .min_inputs = 0, .infer = infer_scalar, .axes = ir::no_axis_rule};

const ir::OpDef kConstant{
    .name = "constant",
    .min_inputs = 0,
    .infer = [](ir::Inference& op) -> ir::Types {
      const Tensor& value = op.attrs.tensor("value");
      if (!value.defined()) fail("the tensor holds nothing");
      return {{value.dtype(), ir::to_shape(value.shape())}};
    },
    .axes = ir::no_axis_rule,
};

const ir::OpDef kIota{
    .name = "iota",
    .min_inputs = 0,
    .infer = [](ir::Inference& op) -> ir::Types {
      op.require_at_least(op.attrs.dim("size"), 0, "the count");
      return {{int64, {op.attrs.dim("size")}}};
    },
    .axes = ir::no_axis_rule,
};

Variable scalar(const Operand& number, DType dtype) {
  if (const auto* variable = std::get_if<Variable>(&ir::Access::content(number)))
    return cast(*variable, dtype);
  return ir::emit(kScalar, {}, {{"value", scalar_value(number, dtype)}, {"dtype", dtype}});
}

std::optional<double> known_scalar(const ir::Node& node) {
  if (!node.is(kScalar) || is_symbolic(node.attrs)) return std::nullopt;
  return node.attrs.number("value");
}

bool is_filled_with(const ir::Graph& graph, ir::ValueId value, double number) {
  const ir::Node* node = graph.producer(value);
  if (node->is(kBroadcast)) node = graph.producer(node->inputs[0]);
  return known_scalar(*node) == number;
}

Tensor scalar_tensor(const ir::Attrs& attrs) {
  const DType dtype = attrs.dtype("dtype");
  if (is_floating(dtype)) return Tensor::full({}, attrs.number("value"), dtype);
  return Tensor({}, Ints{attrs.integer("value")}).converted(dtype);
}

}  // namespace ops

Variable Operand::variable() const {
  if (const auto* variable = std::get_if<Variable>(&content_)) return *variable;
  if (std::holds_alternative<bool>(content_)) return ops::scalar(*this, boolean);
  return ops::scalar(*this, std::holds_alternative<Dim>(content_) ? int64 : float32);
}

Variable constant(const Tensor& value, CallSite) {
  return ir::emit(ops::kConstant, {}, {{"value", value.clone()}});
}

Variable full(const Shape& shape, const Operand& value, DType dtype, CallSite) {
  return ops::expand_to(ops::scalar(value, dtype), shape);
}

Variable zeros(const Shape& shape, DType dtype, CallSite) { return full(shape, 0, dtype); }

Variable ones(const Shape& shape, DType dtype, CallSite) { return full(shape, 1, dtype); }

Variable full_like(const Operand& x, const Operand& value) {
  const Variable like = x.variable();
  return full(like.shape(), value, like.dtype());
}

Variable arange(const Dim& count, DType dtype, CallSite) {
  return cast(ir::emit(ops::kIota, {}, {{"size", count}}), dtype);
}

}  // namespace oarlock
