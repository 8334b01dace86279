#include "onnx/import/stable_forms.h"

#include <algorithm>
#include <limits>

#include "ir/builder.h"
#include "ir/graph.h"
#include "oarlock/nn/activation.h"
#include "oarlock/ops.h"
#include "ops/activation.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/root.h"
#include "ops/source.h"

namespace oarlock::onnx {
namespace {

/// Finds what stands under the root of a norm: powers or absolute values that are summed, scaled
/// and rearranged. With an epsilon added it is never zero, and is left for the passes to fuse.
class NormMatcher {
 public:
  explicit NormMatcher(const ir::Graph& graph) : graph_(graph) {}

  bool matches(ir::ValueId value) {
    if (--nodes_left_ < 0) return false;
    const ir::Node& node = *graph_.producer(value);
    const ir::ValueIds& in = node.inputs;
    if (node.is(ops::kPow) || node.is(ops::kAbs) || is_clamped_at_zero(node)) return true;
    if (node.is(ops::kMul)) return in[0] == in[1] || matches(in[0]) || matches(in[1]);
    if (node.is(ops::kAdd)) return matches(in[0]) && matches(in[1]);
    const bool keeps_zeros =
        node.op->has(ir::kView) || node.is(ops::kSum) || node.is(ops::kDiv) || node.is(ops::kCast);
    return keeps_zeros && matches(in[0]);
  }

 private:
  /// `cdist` gets squared distances from a matrix product, and clamps its rounding errors.
  bool is_clamped_at_zero(const ir::Node& node) const {
    if (node.is(ops::kClip)) return node.attrs.number("low") == 0;
    return node.is(ops::kMaximum) && std::ranges::any_of(node.inputs, [&](ir::ValueId input) {
             return is_zero(*graph_.producer(input));
           });
  }

  bool is_zero(const ir::Node& node) const {
    if (!node.is(ops::kConstant)) return ops::is_filled_with(graph_, node.output(), 0);
    const Tensor& value = node.attrs.tensor("value");
    return value.size() == 1 && value.item() == 0;
  }

  const ir::Graph& graph_;
  /// Bounds the time and the depth of the search.
  int nodes_left_ = 64;
};

/// The operands of `op`, if that is what computes `x`.
Variables operands_of(const Variable& x, const ir::OpDef& op) {
  ir::Graph& graph = ir::Access::graph(x);
  const std::lock_guard lock(graph.mutex);
  const ir::Node& node = *graph.producer(ir::Access::id(x));
  return node.is(op) ? ir::Access::variables(graph, node.inputs) : Variables();
}

bool is_under_a_norm(const Variable& x) {
  const ir::Graph& graph = ir::Access::graph(x);
  const std::lock_guard lock(graph.mutex);
  return NormMatcher(graph).matches(ir::Access::id(x));
}

}  // namespace

Variable stable_pow(const Variable& base, double exponent) {
  const bool is_norm = exponent > 0 && exponent < 1 && is_under_a_norm(base);
  return is_norm ? ops::norm_root(base, exponent) : pow(base, exponent);
}

Variable stable_sqrt(const Operand& x) { return stable_pow(x.variable(), 0.5); }

Variable stable_log(const Operand& x) {
  const Variable value = x.variable();
  if (const Variables logit = operands_of(value, ops::kSigmoid); !logit.empty()) {
    return nn::functional::log_sigmoid(logit[0]);
  }
  const Variables terms = operands_of(value, ops::kAdd);
  if (terms.empty()) return log(value);
  const Variables first = operands_of(terms[0], ops::kExp);
  const Variables second = operands_of(terms[1], ops::kExp);
  if (first.empty() || second.empty()) return log(value);
  const Variable top = detach(maximum(first[0], second[0]));
  const Variable shift = where(abs(top) < std::numeric_limits<double>::infinity(), top, 0);
  return log(exp(first[0] - shift) + exp(second[0] - shift)) + shift;
}

}  // namespace oarlock::onnx
