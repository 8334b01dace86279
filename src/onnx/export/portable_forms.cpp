#include "onnx/export/portable_forms.h"

#include <cmath>
#include <limits>

#include "ir/builder.h"
#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"
#include "ops/attention.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/source.h"

namespace oarlock::onnx::portable {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// Marks a node whose operands avoid the cases that ONNX leaves undefined.
constexpr const char* kGuarded = "guarded";

bool has_known_pads(const ir::Attrs& attrs) {
  return ir::is_known(attrs.dims("pads_before")) && ir::is_known(attrs.dims("pads_after"));
}

ir::Attrs without_pads(const ir::Attrs& attrs) {
  return attrs.with({"pads_before", Ints{0, 0}}).with({"pads_after", Ints{0, 0}});
}

// Gives the vector or matrix `x` as many axes behind it.
Variable followed_by(const Variable& x, std::int64_t axes) {
  Shape shape = x.shape();
  shape.resize(shape.size() + axes, 1);
  return ops::reshape_to(x, shape);
}

// Pools one axis by gathering each window, as `ops::pool_windows` defines it.
Variable pool_axis(const Variable& x, const ir::Attrs& attrs, std::int64_t spatial, bool average) {
  const auto along = [&](const char* key) { return attrs.dims(key)[spatial]; };
  const Dim in = along("input_size");
  const Dim out = along("output_size");
  const bool adaptive = attrs.flag("adaptive");
  const Variable i = unsqueeze(arange(out), {1});
  const Variable start =
      adaptive ? oarlock::floor_divide(i * in, out) : i * along("strides") - along("pads_before");
  const Variable stop = adaptive ? oarlock::floor_divide((i + 1) * in + (out - 1), out)
                                 : minimum(start + along("kernel"), in + along("pads_after"));
  const Variable begin = maximum(start, 0);
  const Variable end = minimum(stop, in);
  const Variable positions = begin + arange(adaptive ? (in + out - 1) / out + 1 : along("kernel"));

  const std::int64_t axis = spatial + 2;
  const Variable windows = gather(x, minimum(positions, end - 1), axis);
  if (!average) return amax(windows, {axis + 1});
  const Variable inside = followed_by(positions < end, 1 - spatial);
  const Variable divisor =
      followed_by(attrs.flag("exclusive") ? end - begin : stop - start, 1 - spatial);
  return squeeze(
      sum(where(inside, windows, 0), {axis + 1}, true) / oarlock::cast(divisor, x.dtype()),
      {axis + 1});
}

Variables pool(const ir::Call& op, bool average) {
  if (pooling_of(op.attrs, average)) return {};
  return {pool_axis(pool_axis(op.in[0], op.attrs, 0, average), op.attrs, 1, average)};
}

std::optional<Pooling> adaptive_pooling(const Shape& in, const Shape& out) {
  if (out == Shape{1, 1}) return Pooling{.global = true};
  Pooling pooling{.pads = {0, 0, 0, 0}};
  for (std::size_t i = 0; i < 2; ++i) {
    const Dim kernel = in[i] / out[i];
    if (!kernel.is_known() || kernel * out[i] != in[i]) return std::nullopt;
    pooling.kernel.push_back(kernel.value());
  }
  pooling.strides = pooling.kernel;
  return pooling;
}

}  // namespace

// Written so that the attention pass finds it again. A softmax of a row that is all -inf is NaN.
Variables attention(const ir::Call& op) {
  if (op.attrs.flag("grouped") || ops::AttentionInputs(op.attrs, 0, op.in.size()).selects_keys())
    return ops::kAttention.decompose(op);
  const Variable& keys = op.in[1];
  Variable scores = matmul(op.in[0], keys, false, true) * op.attrs.number("scale");
  Variable visible;
  if (op.in.size() > 4) {
    scores = scores + op.in[4];
    visible = not_equal(op.in[4], -kInfinity);
  }
  if (op.attrs.flag("causal")) {
    const Variable past = arange(keys.dim(2)) <= unsqueeze(arange(op.in[0].dim(2)), {1});
    scores = where(past, scores, -kInfinity);
    if (visible.defined()) visible = logical_and(visible, past);
  }
  const Variable y = matmul(nn::functional::softmax(scores), op.in[2]);
  return {visible.defined() ? where(any(visible, {3}, true), y, 0) : y};
}

// ONNX does not say what becomes of NaN, or of a float that the integer cannot hold.
Variables cast(const ir::Call& op) {
  const DType to = op.out[0].dtype();
  if (!is_floating(op.in[0].dtype()) || !is_integer(to) || op.attrs.flag(kGuarded)) return {};
  const Variable& x = op.in[0];
  const std::int64_t highest = to == uint8   ? std::numeric_limits<std::uint8_t>::max()
                               : to == int32 ? std::numeric_limits<std::int32_t>::max()
                                             : std::numeric_limits<std::int64_t>::max();
  const double beyond = static_cast<double>(highest) + 1;
  const Variable held = where(x < beyond, maximum(x, to == uint8 ? 0 : -beyond), 0);
  return {where(x >= beyond, ops::scalar(highest, to),
                ir::emit(ops::kCast, {held}, {{"to", to}, {kGuarded, true}}))};
}

// ONNX's pads are attributes, so they cannot depend on a size.
Variables conv(const ir::Call& op) {
  if (has_known_pads(op.attrs)) return {};
  const Shape& before = op.attrs.dims("pads_before");
  const Shape& after = op.attrs.dims("pads_after");
  Variables inputs = op.in;
  inputs[0] = oarlock::pad(inputs[0], {0, 0, before[0], before[1]}, {0, 0, after[0], after[1]});
  return {ir::emit(ops::kConv, inputs, without_pads(op.attrs))};
}

Shape output_padding(const Shape& x, const Shape& w, const ir::Attrs& attrs) {
  Shape extra;
  for (std::size_t i = 0; i < 2; ++i) {
    const auto along = [&](const char* key) { return attrs.dims(key)[i]; };
    const Dim reach = (x[i + 2] - 1) * along("strides") + (w[i + 2] - 1) * along("dilations") + 1;
    extra.push_back(along("size") + along("pads_before") + along("pads_after") - reach);
  }
  return extra;
}

// The widest result that the strides allow, cropped.
Variables conv_transpose(const ir::Call& op) {
  const Shape extra = output_padding(op.in[0].shape(), op.in[1].shape(), op.attrs);
  if (has_known_pads(op.attrs) && ir::is_known(extra)) return {};
  const Shape& before = op.attrs.dims("pads_before");
  Shape widest;
  for (std::size_t i = 0; i < 2; ++i) {
    widest.push_back(op.attrs.dims("size")[i] + before[i] + op.attrs.dims("pads_after")[i] -
                     extra[i] + op.attrs.dims("strides")[i] - 1);
  }
  const Variable whole =
      ir::emit(ops::kConvGradInput, op.in, without_pads(op.attrs).with({"size", widest}));
  return {ir::emit(ops::kSlice, {whole},
                   {{"starts", Shape{0, 0, before[0], before[1]}},
                    {"steps", Ints(4, 1)},
                    {"shape", op.out[0].shape()}})};
}

// Dividing an integer by 0, or the lowest one by -1, ends some runtimes' process.
Variables floor_divide(const ir::Call& op) {
  const Variable& a = op.in[0];
  const Variable& b = op.in[1];
  if (is_floating(a.dtype())) return {floor(a / b)};
  if (op.attrs.flag(kGuarded)) return {};
  const Variable multiplies =
      b.dtype() == uint8 ? equal(b, 0) : logical_or(equal(b, 0), equal(b, -1));
  const Variable quotient =
      ir::emit(ops::kFloorDiv, {a, where(multiplies, 1, b)}, {{kGuarded, true}});
  return {quotient * where(multiplies, b, 1)};
}

Variables layer_norm(const ir::Call& op) {
  if (op.attrs.flag("centered")) return {};
  const Variable& x = op.in[0];
  return {x / sqrt(mean(x * x, {-1}, true) + op.attrs.number("epsilon")) * op.in[1] + op.in[2]};
}

// The second term gives back what the rounding of 1 + x took from a small x.
Variables log1p(const ir::Call& op) {
  const Variable small = clip(op.in[0], -0.5, 0.5);
  const Variable rounded = small + 1;
  return {log(op.in[0] + 1) - detach((rounded - 1 - small) / rounded)};
}

// ONNX's Pad puts nothing between the elements.
Variables pad(const ir::Call& op) {
  const Ints steps = op.attrs.ints("steps");
  if (steps == Ints(steps.size(), 1)) return {};
  Variable y = op.in[0];
  for (std::int64_t axis = 0; axis < y.rank(); ++axis) {
    const Dim count = y.dim(axis);
    Shape one_more(y.rank(), 0);
    one_more[axis] = 1;
    const Variable offset = arange(op.out[0].dim(axis)) - op.attrs.dims("starts")[axis];
    const Variable source = oarlock::floor_divide(offset, steps[axis]);
    const Variable is_filled =
        logical_and(equal(source * steps[axis], offset), logical_and(source >= 0, source < count));
    y = gather(oarlock::pad(y, Shape(y.rank(), 0), one_more, op.attrs.number("value")),
               where(is_filled, source, count), axis);
  }
  return {y};
}

std::optional<Pooling> pooling_of(const ir::Attrs& attrs, bool average) {
  const Shape& in = attrs.dims("input_size");
  const Shape& out = attrs.dims("output_size");
  if (attrs.flag("adaptive")) return adaptive_pooling(in, out);
  if (!has_known_pads(attrs) || !ir::is_known(attrs.dims("kernel"))) return std::nullopt;
  const Ints before = attrs.ints("pads_before");
  const Ints after = attrs.ints("pads_after");
  Pooling pooling{.kernel = attrs.ints("kernel"),
                  .strides = attrs.ints("strides"),
                  .pads = {before[0], before[1], after[0], after[1]}};
  bool rounds_down = true;
  // Runtimes disagree on a last window that starts behind the input, and on what it divides by.
  pooling.ceil_mode = !average || attrs.flag("exclusive");
  for (std::size_t i = 0; i < 2; ++i) {
    const Dim room = in[i] + before[i] + after[i] - pooling.kernel[i];
    const std::int64_t stride = pooling.strides[i];
    rounds_down &= out[i] == room / stride + 1;
    pooling.ceil_mode &= out[i] == (room + stride - 1) / stride + 1;
  }
  if (rounds_down) pooling.ceil_mode = false;
  return rounds_down || pooling.ceil_mode ? std::optional(pooling) : std::nullopt;
}

Variables max_pool(const ir::Call& op) { return pool(op, false); }
Variables avg_pool(const ir::Call& op) { return pool(op, true); }

Variables scatter_add(const ir::Call& op) {
  const std::int64_t axis = op.attrs.integer("axis");
  Shape shape = op.in[0].shape();
  shape[axis] = element_count(op.in[1].shape());
  const Variable indices =
      followed_by(ops::reshape_to(op.in[1], {shape[axis]}), op.in[0].rank() - axis - 1);
  return {add_along_axis(op.in[0], ops::expand_to(indices, shape), ops::reshape_to(op.in[2], shape),
                         axis)};
}

}  // namespace oarlock::onnx::portable
