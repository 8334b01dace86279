#include "optim/positions.h"

#include <algorithm>
#include <functional>

#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/source.h"

namespace oarlock::optimizer {

using ir::Node;
using ir::ValueId;

void Positions::follow(const Node& node, ValueId output, bool has_samples) {
  if (node.inputs.empty()) {
    kinds_[output] = of_source(node);
    return;
  }
  if (has_samples) with_samples_.insert(output);
  std::vector<Kind> in;
  for (const ValueId input : node.inputs) {
    const bool counts = batch_.is_free() || !has_samples || with_samples_.contains(input) ||
                        lines_up(input, node, output);
    in.push_back(counts ? kinds_[input] : Kind::none);
  }
  if (std::ranges::max(in) != Kind::none) kinds_[output] = of_op(node, output, in);
}

Positions::Kind Positions::of_source(const Node& node) const {
  if (batch_.is_free())
    return node.is(ops::kIota) && batch_.affects(node.attrs.dim("size")) ? Kind::own : Kind::none;
  if (batch_.size() == 1 || !has_batch_size(node.output())) return Kind::none;
  if (node.is(ops::kIota)) return Kind::own;
  if (!node.is(ops::kConstant)) return Kind::none;
  const Tensor& tensor = node.attrs.tensor("value");
  std::vector<double> values(tensor.size());
  for (std::int64_t i = 0; i < tensor.size(); ++i) values[i] = tensor.at(i);
  if (std::ranges::adjacent_find(values, std::not_equal_to()) == values.end()) return Kind::none;
  const bool rises = std::ranges::adjacent_find(values, std::greater_equal()) == values.end();
  return rises ? Kind::own : Kind::other;
}

Positions::Kind Positions::of_op(const Node& node, ValueId output,
                                 const std::vector<Kind>& in) const {
  const ValueId x = node.inputs[0];
  if (node.is(ops::kGather) || node.is(ops::kGatherElements) || node.is(ops::kScatterAdd) ||
      node.is(ops::kScatterAddElements)) {
    // Indices are checked by looking them up in an arange.
    if (graph_.producer(x)->is(ops::kIota)) return in[1];
    const Dim& size = graph_.type(x).shape[node.attrs.integer("axis")];
    const bool finds_own_entries = in[1] != Kind::other && batch_.fits_into(size);
    const bool is_only_index = std::ranges::count(in, Kind::none) + 1 == std::ssize(in);
    return in[1] != Kind::none && is_only_index && finds_own_entries ? Kind::none : Kind::other;
  }
  // This is how a negative index is counted from the end.
  if (node.is(ops::kWhere) && in[1] != Kind::none && in[2] != Kind::none)
    return in[1] == Kind::other ? in[1] : in[2];
  if (node.is(ops::kAdd) || node.is(ops::kSub)) return of_sum(node, in);
  // Of several entries for each sample, these may keep one.
  if (node.is(ops::kFloorDiv) || node.is(ops::kSlice))
    return has_batch_size(x) || in[0] == Kind::none ? Kind::other : in[0];
  if (node.is(ops::kMul) || node.is(ops::kConcat) || node.is(ops::kSum))
    return std::max(std::ranges::max(in), Kind::strided);
  const bool keeps_values = node.op->has(ir::kView) || node.is(ir::kIdentity) ||
                            (node.is(ops::kCast) && graph_.type(output).dtype != boolean);
  return keeps_values ? in[0] : Kind::other;
}

Positions::Kind Positions::of_sum(const Node& node, const std::vector<Kind>& in) const {
  if (node.is(ops::kSub) && in[1] != Kind::none) return Kind::other;
  const int side = in[0] == Kind::none ? 1 : 0;
  const std::optional<double> shift = ops::known_scalar(*graph_.producer(node.inputs[1 - side]));
  if (in[side] != Kind::own || !shift) return std::max({in[0], in[1], Kind::strided});
  // A step back wraps around. A step ahead is out of range unless it is taken back, as in
  // `(arange(n) + 1) * length - 1`.
  const double step = node.is(ops::kSub) ? -*shift : *shift;
  if (step == 0) return Kind::own;
  return step < 0 ? Kind::other : Kind::strided;
}

bool Positions::lines_up(ValueId vector, const Node& node, ValueId output) const {
  if (!node.op->has(ir::kElementwise) || !has_batch_size(vector)) return false;
  const Shape& shape = graph_.type(vector).shape;
  const auto found = std::ranges::find(shape, batch_.size());
  return found != shape.end() &&
         batch_.lies_along(output, graph_.type(output).rank() - (shape.end() - found));
}

bool Positions::has_batch_size(ValueId value) const {
  return element_count(graph_.type(value).shape) == batch_.size();
}

}  // namespace oarlock::optimizer
