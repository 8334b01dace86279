#include "passes/sharding/ways.h"

#include <algorithm>
#include <unordered_map>

#include "ops/attention.h"
#include "ops/conv.h"
#include "ops/conv_unit.h"
#include "ops/cross_entropy.h"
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

namespace oarlock::passes {
namespace {

using ir::Node;
using ir::Type;
using ir::Types;
using Ways = std::vector<Way>;

struct Op {
  const Node& node;
  const Types& in;
  const Types& out;

  std::int64_t rank() const { return out[0].rank(); }
  std::int64_t axis() const { return node.attrs.integer("axis"); }
  Way all_on(std::int64_t split) const { return {Ints(in.size(), split), Ints(out.size(), split)}; }
};

// The axis of `operand` that broadcasts to `axis` of a result of this rank.
std::int64_t aligned(const Type& operand, std::int64_t axis, std::int64_t rank) {
  const std::int64_t own = axis - (rank - operand.rank());
  return own < 0 || operand.shape[own] == 1 ? kWhole : own;
}

Way broadcasting(const Op& op, std::int64_t axis) {
  Way way = op.all_on(axis);
  for (std::size_t i = 0; i < op.in.size(); ++i) way.inputs[i] = aligned(op.in[i], axis, op.rank());
  return way;
}

Ways elementwise(const Op& op) {
  Ways ways;
  for (std::int64_t axis = 0; axis < op.rank(); ++axis) ways.push_back(broadcasting(op, axis));
  return ways;
}

Ways any_axis_but(const Op& op, const Ints& mixed) {
  Ways ways;
  for (std::int64_t axis = 0; axis < op.rank(); ++axis) {
    if (std::ranges::count(mixed, axis) == 0) ways.push_back(op.all_on(axis));
  }
  return ways;
}

Ways other_axes(const Op& op) { return any_axis_but(op, {op.axis()}); }
Ways rows(const Op& op) { return any_axis_but(op, {op.rank() - 1}); }
Ways unreduced_axes(const Op& op) { return any_axis_but(op, op.node.attrs.ints("axes")); }
Ways planes(const Op& op) { return any_axis_but(op, {2, 3}); }

Ways sum(const Op& op) {
  Ways ways = unreduced_axes(op);
  for (const std::int64_t axis : op.node.attrs.ints("axes")) ways.push_back({{axis}, {kPart}});
  return ways;
}

Ways transpose(const Op& op) {
  Ways ways;
  for (const std::int64_t from : op.node.attrs.ints("permutation"))
    ways.push_back({{from}, {std::ssize(ways)}});
  return ways;
}

Ways untouched_axes(const Op& op) {
  Ints touched;
  const Ints steps = op.node.attrs.ints("steps");
  for (std::int64_t axis = 0; axis < op.rank(); ++axis) {
    if (op.node.attrs.dims("starts")[axis] != 0 || steps[axis] != 1 ||
        op.in[0].shape[axis] != op.out[0].shape[axis]) {
      touched.push_back(axis);
    }
  }
  return any_axis_but(op, touched);
}

Ways matmul(const Op& op) {
  const std::int64_t a = op.in[0].rank();
  const std::int64_t b = op.in[1].rank();
  Ways ways = {{{a - 2, kWhole}, {op.rank() - 2}},
               {{kWhole, b - 1}, {op.rank() - 1}},
               {{a - 1, b - 2}, {kPart}}};
  for (std::int64_t axis = 0; axis < op.rank() - 2; ++axis) ways.push_back(broadcasting(op, axis));
  return ways;
}

Ways gather(const Op& op) {
  Ways ways;
  const std::int64_t index_rank = op.in[1].rank();
  for (std::int64_t axis = 0; axis < op.in[0].rank(); ++axis) {
    if (axis != op.axis())
      ways.push_back({{axis, kWhole}, {axis < op.axis() ? axis : axis + index_rank - 1}});
  }
  for (std::int64_t axis = 0; axis < index_rank; ++axis)
    ways.push_back({{kWhole, axis}, {op.axis() + axis}});
  return ways;
}

Ways gather_elements(const Op& op) {
  Ways ways = other_axes(op);
  ways.push_back({{kWhole, op.axis()}, {op.axis()}});
  return ways;
}

// The updates lie as the result of the gather does.
template <Ways (*read)(const Op&)>
Ways scatter(const Op& op) {
  const Types operands(op.in.begin(), op.in.begin() + 2);
  Ways ways;
  for (const Way& way : read({op.node, operands, op.out})) {
    const std::int64_t target = way.inputs[0] == kWhole ? kPart : way.inputs[0];
    ways.push_back({{target, way.inputs[1], way.outputs[0]}, {target}});
  }
  return ways;
}

Ways layer_norm(const Op& op) {
  Ways ways = rows(op);
  for (Way& way : ways) way.inputs[1] = way.inputs[2] = kWhole;
  return ways;
}

Ways layer_norm_grad(const Op& op) {
  Ways ways = rows(op);
  for (Way& way : ways) {
    way.inputs[2] = kWhole;
    way.outputs[1] = way.outputs[2] = kPart;
  }
  return ways;
}

std::int64_t statistic(const Op& op) { return op.node.attrs.flag("training") ? kOwn : kWhole; }

Ways batch_norm(const Op& op) {
  const std::int64_t each = statistic(op);
  return {{{0, kWhole, kWhole, kWhole, kWhole}, {0, each, each, each, each}}};
}

Ways batch_norm_grad(const Op& op) {
  return {{{0, 0, kWhole, statistic(op), statistic(op)}, {0, kPart, kPart}}};
}

Ways normalize(const Op& /*op*/) {
  return {{{0, kWhole, kWhole, kOwn, kOwn}, {0}}, {{0, kWhole, kWhole, kWhole, kWhole}, {0}}};
}

// The first inputs have a sample on each index of axis 0, and the rest are weights.
template <std::size_t kSampleInputs>
Ways samples(const Op& op) {
  Way way = op.all_on(0);
  std::fill(way.inputs.begin() + kSampleInputs, way.inputs.end(), kWhole);
  return {way};
}

Ways conv_grad_weight(const Op& /*op*/) { return {{{0, 0}, {kPart}}}; }

Ways attention(const Op& op) { return {broadcasting(op, 0), broadcasting(op, 1)}; }

// Sequences are [T, B, ...], and states and lengths start with B.
template <std::size_t... kWeights>
Ways recurrent(const Op& op) {
  Way way;
  for (const Type& type : op.in) way.inputs.push_back(type.rank() == 3 ? 1 : 0);
  for (const Type& type : op.out) way.outputs.push_back(type.rank() == 3 ? 1 : 0);
  ((way.inputs[kWeights] = kWhole), ...);
  return {way};
}

using Rules = std::unordered_map<const ir::OpDef*, Ways (*)(const Op&)>;

const Rules& rules() {
  static const Rules all = {
      {&ir::kIdentity, elementwise},
      {&ops::kAttention, attention},
      {&ops::kAttentionGrad, attention},
      {&ops::kAvgPool, planes},
      {&ops::kAvgPoolGrad, planes},
      {&ops::kBatchNorm, batch_norm},
      {&ops::kBatchNormGrad, batch_norm_grad},
      {&ops::kBroadcast, elementwise},
      {&ops::kConcat, other_axes},
      {&ops::kConv, samples<1>},
      {&ops::kConvGradInput, samples<1>},
      {&ops::kConvGradWeight, conv_grad_weight},
      {&ops::kCrossEntropy, samples<2>},
      {&ops::kCrossEntropyGrad, samples<3>},
      {&ops::kCumsum, other_axes},
      {&ops::kDetach, elementwise},
      {&ops::kDropout, elementwise},
      {&ops::kGather, gather},
      {&ops::kGatherElements, gather_elements},
      {&ops::kGru, recurrent<1, 2>},
      {&ops::kGruGrad, recurrent<4>},
      {&ops::kLayerNorm, layer_norm},
      {&ops::kLayerNormGrad, layer_norm_grad},
      {&ops::kLstm, recurrent<1>},
      {&ops::kLstmGrad, recurrent<5>},
      {&ops::kMatmul, matmul},
      {&ops::kMax, unreduced_axes},
      {&ops::kMaxPool, planes},
      {&ops::kMaxPoolGrad, planes},
      {&ops::kMin, unreduced_axes},
      {&ops::kNormalize, normalize},
      {&ops::kPad, untouched_axes},
      {&ops::kScatterAdd, scatter<gather>},
      {&ops::kScatterAddElements, scatter<gather_elements>},
      {&ops::kSlice, untouched_axes},
      {&ops::kSoftmax, rows},
      {&ops::kSoftmaxGrad, rows},
      {&ops::kSplit, other_axes},
      {&ops::kSum, sum},
      {&ops::kTopK, other_axes},
      {&ops::kTranspose, transpose},
  };
  return all;
}

bool is_linear_in_all(const Op& op) {
  const Node& node = op.node;
  if (node.is(ops::kPad)) return node.attrs.number("value") == 0;
  if (node.is(ops::kCast)) {
    return is_floating(op.in[0].dtype) && size_of(op.out[0].dtype) >= size_of(float32) &&
           is_floating(op.out[0].dtype);
  }
  return (node.op->has(ir::kView) && !node.is(ops::kBroadcast)) || node.is(ops::kNeg) ||
         node.is(ops::kAdd) || node.is(ops::kSub) || node.is(ops::kSum) || node.is(ops::kConcat);
}

}  // namespace

Ways ways_to_split(const Node& node, const Types& in, const Types& out) {
  if (node.op->has(ir::kElementwise)) return elementwise({node, in, out});
  const auto rule = rules().find(node.op);
  return rule == rules().end() ? Ways() : rule->second({node, in, out});
}

Ways ways_to_add_up(const Node& node, const Types& in, const Types& out) {
  const Op op{node, in, out};
  if (is_linear_in_all(op)) return {op.all_on(kPart)};
  if (node.is(ops::kMul) || node.is(ops::kMatmul))
    return {{{kPart, kWhole}, {kPart}}, {{kWhole, kPart}, {kPart}}};
  if (node.is(ops::kDiv)) return {{{kPart, kWhole}, {kPart}}};
  if (node.is(ops::kWhere)) return {{{kWhole, kPart, kPart}, {kPart}}};
  if (node.is(ops::kScatterAdd)) return {{{kPart, kWhole, kPart}, {kPart}}};
  return {};
}

}  // namespace oarlock::passes
