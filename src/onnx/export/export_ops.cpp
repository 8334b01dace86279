#include "onnx/export/export_ops.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "onnx/export/portable_forms.h"
#include "ops/activation.h"
#include "ops/attention.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/norm.h"
#include "ops/pool.h"
#include "ops/random.h"
#include "ops/recurrent.h"
#include "ops/reduce.h"
#include "ops/softmax.h"
#include "ops/source.h"

namespace oarlock::onnx {
namespace {

using Int = std::int64_t;
using Write = std::function<Names(const Writing&)>;

Write as(const char* name) {
  return [name](const Writing& op) { return Names{op.out.add(name, op.in)}; };
}

Write along_axis(const char* name, Attributes attributes = {}) {
  return [name, fixed = std::move(attributes)](const Writing& op) {
    Attributes all = fixed;
    all["axis"] = op.attrs.integer("axis");
    return Names{op.out.add(name, op.in, all)};
  };
}

Write reduction(const char* name) {
  return [name](const Writing& op) {
    return Names{op.out.add(name, op.in, {{"axes", op.attrs.ints("axes")}})};
  };
}

Write composed(const char* outer, const char* inner) {
  return [=](const Writing& op) { return Names{op.out.add(outer, {op.out.add(inner, op.in)})}; };
}

Names write_clip(const Writing& op) {
  const double low = op.attrs.number("low");
  const double high = op.attrs.number("high");
  if (low == 0 && std::isinf(high)) return {op.out.add("Relu", op.in)};
  // A bound that is left out would turn an infinity into the largest float.
  return {
      op.out.add("Clip", {op.in[0], op.out.number(low, op.dtype), op.out.number(high, op.dtype)})};
}

// Div rounds towards zero, which is up where its remainder is not that of Mod. Unlike subtracting
// the remainder first, this cannot overflow.
Names write_floor_divide(const Writing& op) {
  const std::string quotient = op.out.add("Div", op.in);
  const std::string rest = op.out.add("Sub", {op.in[0], op.out.add("Mul", {quotient, op.in[1]})});
  const std::string agree = op.out.add("Equal", {rest, op.out.add("Mod", op.in)});
  return {op.out.add("Sub", {quotient, op.out.cast(op.out.add("Not", {agree}), op.dtype)})};
}

Names write_scalar(const Writing& op) {
  if (ops::known_scalar(op.node)) return {op.out.constant(ops::scalar_tensor(op.attrs))};
  const std::string size = op.out.size(op.attrs.dim("value"));
  const DType dtype = op.attrs.dtype("dtype");
  return {dtype == int64 ? size : op.out.cast(size, dtype)};
}

Names write_iota(const Writing& op) {
  return {op.out.add("Range", {op.out.size(0), op.out.size(op.attrs.dim("size")), op.out.size(1)})};
}

Names write_uniform(const Writing& op) {
  const std::string zeros = op.out.add("ConstantOfShape", {op.out.sizes(op.attrs.dims("shape"))});
  return {op.out.cast(op.out.add("RandomUniformLike", {zeros}), op.attrs.dtype("dtype"))};
}

Names write_reshape(const Writing& op) {
  Shape shape = op.attrs.dims("shape");
  const auto is_free = [](const Dim& dim) { return !dim.is_known(); };
  if (std::ranges::count_if(shape, is_free) == 1 && std::ranges::count(shape, Dim(0)) == 0)
    std::ranges::replace_if(shape, is_free, Dim(-1));
  const bool may_be_zero = !ir::is_known(shape) || std::ranges::count(shape, Dim(0)) > 0;
  return {op.out.add("Reshape", {op.in[0], op.out.sizes(shape)},
                     {{"allowzero", Int{may_be_zero ? 1 : 0}}})};
}

Names write_transpose(const Writing& op) {
  const Ints permutation = op.attrs.ints("permutation");
  if (permutation.empty()) return op.in;
  return {op.out.add("Transpose", op.in, {{"perm", permutation}})};
}

// A backward slice is a forward one and a flip, since ONNX reads an end of -1 as the last element.
Names write_slice(const Writing& op) {
  const Shape& shape = op.attrs.dims("shape");
  Shape starts;
  Shape ends;
  Ints axes;
  Ints steps;
  Ints flipped;
  for (Int axis = 0; axis < std::ssize(shape); ++axis) {
    const Int step = op.attrs.dims("steps")[axis].value();
    const Dim first = op.attrs.dims("starts")[axis] + std::min<Int>(step, 0) * (shape[axis] - 1);
    if (step < 0) flipped.push_back(axis);
    if (first == 0 && std::abs(step) == 1 && shape[axis] == op.shape(0)[axis]) continue;
    starts.push_back(first);
    ends.push_back(first + shape[axis] * std::abs(step));
    axes.push_back(axis);
    steps.push_back(std::abs(step));
  }
  std::string y = op.in[0];
  if (!axes.empty()) {
    y = op.out.add("Slice", {y, op.out.sizes(starts), op.out.sizes(ends), op.out.integers(axes),
                             op.out.integers(steps)});
  }
  if (flipped.empty()) return {y};
  const auto each = [&](Int value) { return op.out.integers(Ints(flipped.size(), value)); };
  return {op.out.add("Slice", {y, each(-1), each(-std::numeric_limits<Int>::max()),
                               op.out.integers(flipped), each(-1)})};
}

Names write_split(const Writing& op) {
  return op.out.add_many("Split", {op.in[0], op.out.sizes(op.attrs.dims("sizes"))},
                         op.node.outputs.size(), {{"axis", op.attrs.integer("axis")}});
}

Names write_pad(const Writing& op) {
  Shape pads = op.attrs.dims("starts");
  if (pads.empty()) return op.in;
  for (std::size_t axis = 0; axis < op.shape(0).size(); ++axis)
    pads.push_back(op.attrs.dims("shape")[axis] - op.shape(0)[axis] - pads[axis]);
  return {op.out.add(
      "Pad", {op.in[0], op.out.sizes(pads), op.out.number(op.attrs.number("value"), op.dtype)})};
}

Attributes conv_attributes(const Writing& op) {
  const Ints before = op.attrs.ints("pads_before");
  const Ints after = op.attrs.ints("pads_after");
  Attributes attributes = {{"strides", op.attrs.ints("strides")},
                           {"dilations", op.attrs.ints("dilations")},
                           {"pads", Ints{before[0], before[1], after[0], after[1]}},
                           {"group", op.attrs.integer("groups")}};
  const Shape kernel = {op.shape(1)[2], op.shape(1)[3]};
  if (ir::is_known(kernel)) attributes["kernel_shape"] = ir::to_ints(kernel);
  return attributes;
}

Names write_conv_transpose(const Writing& op) {
  Attributes attributes = conv_attributes(op);
  attributes["output_padding"] =
      ir::to_ints(portable::output_padding(op.shape(0), op.shape(1), op.attrs));
  return {op.out.add("ConvTranspose", op.in, attributes)};
}

Names write_pool(const Writing& op) {
  const bool average = op.node.is(ops::kAvgPool);
  const std::string name = average ? "AveragePool" : "MaxPool";
  const portable::Pooling pooling = portable::pooling_of(op.attrs, average).value();
  if (pooling.global) return {op.out.add("Global" + name, op.in)};
  Attributes attributes = {{"kernel_shape", pooling.kernel},
                           {"strides", pooling.strides},
                           {"pads", pooling.pads},
                           {"ceil_mode", Int{pooling.ceil_mode}}};
  if (average) attributes["count_include_pad"] = Int{!op.attrs.flag("exclusive")};
  return {op.out.add(name, op.in, attributes)};
}

Names write_batch_norm(const Writing& op) {
  return {op.out.add(
      "BatchNormalization", op.in,
      {{"epsilon", op.attrs.number("epsilon")}, {"momentum", op.attrs.number("momentum")}})};
}

Names write_layer_norm(const Writing& op) {
  return {op.out.add("LayerNormalization", op.in,
                     {{"axis", Int{-1}}, {"epsilon", op.attrs.number("epsilon")}})};
}

Names write_softmax(const Writing& op) {
  return {op.out.add(op.attrs.flag("log") ? "LogSoftmax" : "Softmax", op.in, {{"axis", Int{-1}}})};
}

Names write_sum(const Writing& op) {
  return {op.out.add("ReduceSum", {op.in[0], op.out.integers(op.attrs.ints("axes"))})};
}

Names write_cumsum(const Writing& op) {
  return {op.out.add("CumSum", {op.in[0], op.out.size(op.attrs.integer("axis"))},
                     {{"reverse", Int{op.attrs.flag("reverse")}}})};
}

Names write_top_k(const Writing& op) {
  return {op.out.add_many(
      "TopK", {op.in[0], op.out.sizes({op.attrs.dim("k")})}, 2,
      {{"axis", op.attrs.integer("axis")}, {"largest", Int{op.attrs.flag("largest")}}})[1]};
}

Names write_cast(const Writing& op) { return {op.out.cast(op.in[0], op.attrs.dtype("to"))}; }
Names write_constant(const Writing& op) { return {op.out.constant(op.attrs.tensor("value"))}; }
Names write_conv(const Writing& op) { return {op.out.add("Conv", op.in, conv_attributes(op))}; }
Names write_nothing(const Writing& op) { return op.in; }

Names write_broadcast(const Writing& op) {
  return {op.out.add("Expand", {op.in[0], op.out.sizes(op.attrs.dims("shape"))})};
}

std::vector<ExportRow> make_table() {
  using enum Widening;
  constexpr std::size_t kEvery = ir::kAnyCount;
  return {
      // Sources.
      {&ops::kScalar, write_scalar, none},
      {&ops::kConstant, write_constant, none},
      {&ops::kIota, write_iota, none},
      {&ops::kUniform, write_uniform, none},
      // Elementwise.
      {&ops::kNeg, as("Neg")},
      {&ops::kAbs, as("Abs")},
      {&ops::kSign, as("Sign")},
      {&ops::kAdd, as("Add")},
      {&ops::kSub, as("Sub")},
      {&ops::kMul, as("Mul")},
      {&ops::kFloorDiv, write_floor_divide, bytes, portable::floor_divide},
      {&ops::kMaximum, as("Max")},
      {&ops::kMinimum, as("Min")},
      {&ops::kDiv, as("Div")},
      {&ops::kPow, as("Pow")},
      {&ops::kSqrt, as("Sqrt")},
      {&ops::kRsqrt, composed("Reciprocal", "Sqrt")},
      {&ops::kExp, as("Exp")},
      {&ops::kLog, as("Log")},
      {&ops::kLog1p, nullptr, bytes, portable::log1p},
      {&ops::kTanh, as("Tanh")},
      {&ops::kSigmoid, as("Sigmoid")},
      {&ops::kErf, as("Erf")},
      {&ops::kSin, as("Sin")},
      {&ops::kCos, as("Cos")},
      {&ops::kFloor, as("Floor")},
      {&ops::kCeil, as("Ceil")},
      {&ops::kRound, as("Round")},
      {&ops::kClip, write_clip},
      {&ops::kEqual, as("Equal")},
      {&ops::kNotEqual, composed("Not", "Equal")},
      {&ops::kLess, as("Less")},
      {&ops::kLessEqual, as("LessOrEqual")},
      {&ops::kAnd, as("And"), none},
      {&ops::kOr, as("Or"), none},
      {&ops::kNot, as("Not"), none},
      {&ops::kWhere, as("Where")},
      {&ops::kCast, write_cast, none, portable::cast},
      // Movement and indexing.
      {&ir::kIdentity, write_nothing, none},
      {&ops::kDetach, write_nothing, none},
      {&ops::kCopy, write_nothing, none},
      {&ops::kCoalesce, write_nothing, none, nullptr, kEvery},
      {&ops::kReshape, write_reshape, none},
      {&ops::kTranspose, write_transpose, none},
      {&ops::kBroadcast, write_broadcast, none},
      {&ops::kSlice, write_slice, none},
      {&ops::kSplit, write_split, none, nullptr, kEvery},
      {&ops::kConcat, along_axis("Concat"), none},
      {&ops::kPad, write_pad, bytes, portable::pad},
      {&ops::kGather, along_axis("Gather"), none},
      {&ops::kGatherElements, along_axis("GatherElements"), none},
      {&ops::kScatterAdd, nullptr, bytes, portable::scatter_add},
      {&ops::kScatterAddElements, along_axis("ScatterElements", {{"reduction", "add"}})},
      // Reductions.
      {&ops::kSum, write_sum},
      {&ops::kMax, reduction("ReduceMax")},
      {&ops::kMin, reduction("ReduceMin")},
      {&ops::kCumsum, write_cumsum},
      {&ops::kTopK, write_top_k},
      // Layers.
      {&ops::kMatmul, as("MatMul")},
      {&ops::kConv, write_conv, bytes, portable::conv},
      {&ops::kConvGradInput, write_conv_transpose, bytes, portable::conv_transpose},
      {&ops::kMaxPool, write_pool, bytes, portable::max_pool},
      {&ops::kAvgPool, write_pool, bytes, portable::avg_pool},
      {&ops::kBatchNorm, write_batch_norm},
      {&ops::kLayerNorm, write_layer_norm, bytes, portable::layer_norm},
      {&ops::kSoftmax, write_softmax},
      {&ops::kAttention, nullptr, bytes, portable::attention},
      {&ops::kLstm, write_lstm, bytes, nullptr, 3},
      {&ops::kGru, write_gru, bytes, nullptr, 2},
  };
}

}  // namespace

const ExportRow* export_row(const ir::Node& node) {
  static const std::vector<ExportRow> table = make_table();
  // What was fixed in training mode: ONNX's batch norm is that of eval.
  if (node.attrs.flag("training")) return nullptr;
  const auto row = std::ranges::find(table, node.op, &ExportRow::op);
  return row == table.end() ? nullptr : &*row;
}

}  // namespace oarlock::onnx
