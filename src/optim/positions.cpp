#include "optim/positions.h"

#include <algorithm>

#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/source.h"
#include "optim/repetition.h"

namespace oarlock::optimizer {

using ir::Node;
using ir::ValueId;

void Positions::follow(const Node& node, const BatchUse& use) {
  if (node.is(ir::kRead)) return;
  const bool has_samples = std::ranges::any_of(
      node.inputs, [&](ValueId input) { return static_cast<bool>(depends_on_samples_[input]); });
  std::vector<Kind> in;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const ValueId input = node.inputs[i];
    const bool joins_samples = has_samples && !depends_on_samples_[input] && !batch_.is_free();
    in.push_back(joins_samples ? of_operand_beside_samples(node, i, use) : kinds_[input]);
  }
  Kind kind = Kind::none;
  if (in.empty()) {
    kind = of_source(node);
  } else if (std::ranges::max(in) != Kind::none) {
    kind = is_indexing(node) ? of_indexing(node, use, in) : of_arithmetic(node, in);
  }
  for (const ValueId output : node.outputs) {
    kinds_[output] = kind;
    depends_on_samples_[output] = has_samples || samples_[output].are(Samples::Kind::apart);
  }
}

bool Positions::lead_to_other_samples(const Node& node) const {
  const ValueId indices = node.inputs[1];
  if (kinds_[indices] != Kind::own) return kinds_[indices] == Kind::other;
  // Where each sample has several rows, the first n rows are not one of each sample.
  const Dim& rows = graph_.type(node.inputs[0]).shape[node.attrs.integer("axis")];
  const auto each = ir::exact_quotient(batch_.canonical(rows), batch_.canonical(elements(indices)));
  return batch_.size() != 1 && samples_[node.inputs[0]].outer == Dim(1) && each && *each != 1;
}

Positions::Kind Positions::of_source(const Node& node) const {
  const Dim size = elements(node.output());
  if (batch_.is_free()) return node.is(ops::kIota) && batch_.affects(size) ? Kind::own : Kind::none;
  if (batch_.size() == 1) return node.is(ops::kIota) && size == 1 ? Kind::own : Kind::none;
  if (!batch_.divides(size)) return Kind::none;
  if (node.is(ops::kIota)) return Kind::own;
  return node.is(ops::kConstant) ? of_constant(node.attrs.tensor("value")) : Kind::none;
}

/// Exporters fold an `arange` of a fixed size, and the arithmetic on it, into a constant.
Positions::Kind Positions::of_constant(const Tensor& tensor) const {
  if (!is_integer(tensor.dtype()) || tensor.size() == 0) return Kind::none;
  // Only several entries for each sample may repeat a position.
  const double least_step = batch_.size() == tensor.size() ? 1 : 0;
  bool counts_from_zero = tensor.at(0) == 0;
  bool is_uniform = true;
  bool rises = true;
  for (std::int64_t i = 1; i < tensor.size(); ++i) {
    const double step = tensor.at(i) - tensor.at(i - 1);
    counts_from_zero = counts_from_zero && step == 1;
    is_uniform = is_uniform && step == 0;
    rises = rises && step >= least_step;
  }
  if (is_uniform) return Kind::none;
  if (counts_from_zero) return Kind::own;
  return rises ? Kind::offset : Kind::other;
}

/// A fixed batch size is a number like any other. So a value that comes from no sample depends on
/// positions only if the op lines it up with the samples, and it differs from one to the next.
Positions::Kind Positions::of_operand_beside_samples(const Node& node, std::size_t operand,
                                                     const BatchUse& use) const {
  const ValueId value = node.inputs[operand];
  if (use.indexes_batch) return operand == 1 ? kinds_[value] : Kind::none;
  if (!use.factor || !use.outer) return Kind::none;
  const std::optional<std::int64_t> axis = use.factor->operands[operand].axis;
  if (!axis) return Kind::none;
  if (batch_.size() == 1) return kinds_[value];
  if (is_same_for_all_samples(value, *axis, *use.outer)) return Kind::none;
  return kinds_[value] == Kind::none ? Kind::other : kinds_[value];
}

Positions::Kind Positions::of_indexing(const Node& node, const BatchUse& use,
                                       const std::vector<Kind>& in) const {
  const ValueId x = node.inputs[0];
  // Indices are checked by looking them up in an arange.
  if (graph_.producer(x)->is(ops::kIota)) return in[1];
  const bool only_indices =
      in[1] != Kind::none && std::ranges::count(in, Kind::none) + 1 == std::ssize(in);
  if (!only_indices || in[1] == Kind::other) return Kind::other;
  if (use.indexes_batch) return Kind::none;
  // A table that was stretched to a fixed batch size has the same entries for every sample.
  const bool is_stretched = !batch_.is_free() && batch_.size() != 1 && !depends_on_samples_[x] &&
                            is_same_for_all_samples(x, node.attrs.integer("axis"), 1);
  return is_stretched ? Kind::none : Kind::other;
}

Positions::Kind Positions::of_arithmetic(const Node& node, const std::vector<Kind>& in) const {
  // This is how a negative index is counted from the end.
  if (node.is(ops::kWhere) && in[1] != Kind::none && in[2] != Kind::none)
    return in[1] == Kind::other ? in[1] : in[2];
  if (node.is(ops::kAdd) || node.is(ops::kSub)) return of_addition(node, in);
  // If each sample has several entries, these may reduce them to one.
  if (node.is(ops::kFloorDiv) || node.is(ops::kSlice)) {
    if (elements(node.inputs[0]) == batch_.size() || in[0] == Kind::none) return Kind::other;
    return std::max(in[0], Kind::offset);
  }
  if (node.is(ops::kMul) || node.is(ops::kConcat) || node.is(ops::kSum))
    return std::max(std::ranges::max(in), Kind::offset);
  const bool keeps_values = node.op->has(ir::kView) ||
                            (node.is(ops::kCast) && graph_.type(node.output()).dtype != boolean);
  return keeps_values ? in[0] : Kind::other;
}

Positions::Kind Positions::of_addition(const Node& node, const std::vector<Kind>& in) const {
  if (node.is(ops::kSub) && in[1] != Kind::none) return Kind::other;
  const int side = in[0] == Kind::none ? 1 : 0;
  const std::optional<double> shift = ops::known_scalar(*graph_.producer(node.inputs[1 - side]));
  if (in[side] != Kind::own || !shift) return std::max({in[0], in[1], Kind::offset});
  // A step back wraps around to another sample. A step ahead would be out of range, unless it is
  // taken back later, as in `(arange(n) + 1) * length - 1`.
  const double step = node.is(ops::kSub) ? -*shift : *shift;
  if (step == 0) return Kind::own;
  return step < 0 ? Kind::other : Kind::offset;
}

bool Positions::is_same_for_all_samples(ValueId value, std::int64_t axis, const Dim& outer) const {
  const auto inner = ir::exact_quotient(graph_.type(value).shape[axis], outer * batch_.size());
  // A free `outer` is in canonical symbols, so it may not divide. Only an arange then counts.
  if (!inner) return !outer.is_known() && kinds_[value] == Kind::none;
  return repeats_along(graph_, value, {axis, outer, *inner}, batch_.size().value());
}

}  // namespace oarlock::optimizer
