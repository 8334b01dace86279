#include "fine_tune/logits.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/function_ref.h"
#include "ir/builder.h"
#include "ir/graph.h"
#include "oarlock/nn/activation.h"
#include "oarlock/ops.h"
#include "ops/activation.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/softmax.h"
#include "ops/source.h"

namespace oarlock::fine_tune {
namespace {

using nn::functional::log_sigmoid;

/// Stands in for a probability of 0. Its reciprocal, the gradient of its logarithm, is far from
/// overflowing.
constexpr double kTiny = 1e-30;
/// Stands in for the logarithm of 0, where two of those are subtracted.
constexpr double kLogOfZero = -1e30;
/// No activation is written with a longer chain of ops, and the stack must last.
constexpr int kDeepest = 200;

/// A value with the op that computes it.
struct Step {
  explicit Step(const Variable& result) : shape(result.shape()) {
    ir::Graph& graph = ir::Access::graph(result);
    const std::lock_guard lock(graph.mutex);
    node = *graph.producer(ir::Access::id(result));
    in = ir::Access::variables(graph, node.inputs);
    position = std::ranges::find(node.outputs, ir::Access::id(result)) - node.outputs.begin();
  }

  /// Whether each element of the result is an element of the first operand.
  bool moves_elements() const {
    return node.op->has(ir::kView) || node.is(ir::kIdentity) || node.is(ops::kGather) ||
           (node.is(ops::kCast) && is_floating(in[0].dtype()));
  }
  /// The same op on other operands.
  Variable on(const Variables& operands) const {
    return ir::emit_all(*node.op, operands, node.attrs)[position];
  }
  Variable on_first(const Variable& first) const {
    Variables operands = in;
    operands[0] = first;
    return on(operands);
  }

  Shape shape;
  ir::Node node;
  Variables in;
  std::ptrdiff_t position = 0;
};

/// What `change` makes of the op behind the rearrangements that end in `x`, arranged as `x` is.
/// Undefined if `change` gives that.
Variable behind_moves(const Variable& x, FunctionRef<Variable(const Step&)> change) {
  std::vector<Step> steps = {Step(x)};
  while (steps.back().moves_elements()) steps.push_back(Step(steps.back().in[0]));
  Variable result = change(steps.back());
  for (steps.pop_back(); result.defined() && !steps.empty(); steps.pop_back()) {
    result = steps.back().on_first(result);
  }
  return result;
}

/// What a final op of this kind took, if there is one.
Variable operand_of(const ir::OpDef& op, const Variable& x) {
  return behind_moves(x,
                      [&](const Step& step) { return step.node.is(op) ? step.in[0] : Variable(); });
}

Variable floored(const Variable& logarithm) { return maximum(logarithm, kLogOfZero); }

/// log(exp(a) + exp(b)).
Variable log_of_sum(const Variable& a, const Variable& b) {
  const Variable lead = floored(a) - floored(b);
  return where(lead >= 0, floored(a) - log_sigmoid(lead), floored(b) - log_sigmoid(-lead));
}

/// log(1 - exp(x)). The difference itself would round to 0 near x = 0.
Variable log_of_rest(const Variable& x) {
  return log(maximum(tanh(x * -0.5), kTiny)) - log_sigmoid(-x);
}

/// Moves a logarithm back through the ops that compute a value, up to the exponentials that cancel
/// it.
class Logarithms {
 public:
  /// log(p), for a `p` that is not negative.
  Variable of(const Variable& p) {
    const Variable result = exact(p, 0);
    return result.defined() ? result : log(maximum(p, kTiny));
  }

 private:
  /// Undefined unless the ops show that `x` is not negative.
  Variable exact(const Variable& x, int depth) {
    if (depth > kDeepest || !is_floating(x.dtype())) return {};
    const ir::ValueId id = ir::Access::id(x);
    if (const auto found = known_.find(id); found != known_.end()) return found->second;
    const Step step(x);
    const Variable result = of_source(x, step);
    return known_[id] = result.defined() ? result : of_combination(step, depth + 1);
  }

  static Variable of_source(const Variable& x, const Step& step) {
    const ir::Node& node = step.node;
    if (node.is(ops::kExp)) return step.in[0];
    if (node.is(ops::kSigmoid)) return log_sigmoid(step.in[0]);
    if (node.is(ops::kSoftmax) && !node.attrs.flag("log")) {
      return ir::emit(ops::kSoftmax, step.in, {{"log", true}});
    }
    bool is_natural = node.is(ops::kScalar) && ops::known_scalar(node).value_or(0) >= 0;
    if (node.is(ops::kConstant)) {
      const Tensor numbers = node.attrs.tensor("value").converted(float64);
      is_natural =
          std::ranges::all_of(numbers.span<const double>(), [](double n) { return n >= 0; });
    }
    return is_natural ? floored(log(x)) : Variable();
  }

  Variable of_combination(const Step& step, int depth) {
    const ir::Node& node = step.node;
    if (node.is(ops::kSub)) return of_complement(step, depth);
    const bool rearranges = step.moves_elements();
    // The logarithm rises with its argument, so it commutes with these.
    const bool chooses = node.is(ops::kConcat) || node.is(ops::kWhere) || node.is(ops::kMaximum) ||
                         node.is(ops::kMinimum) || node.is(ops::kMax);
    const bool computes = node.is(ops::kAdd) || node.is(ops::kMul) || node.is(ops::kDiv) ||
                          node.is(ops::kSum) || node.is(ops::kAbs) || node.is(ops::kClip);
    if (!rearranges && !chooses && !computes) return {};
    Variables logs = step.in;
    for (Variable& operand : logs) {
      // The others are conditions and indices.
      if (is_floating(operand.dtype())) operand = exact(operand, depth);
      if (!operand.defined()) return {};
    }
    if (!computes) return step.on(logs);
    if (node.is(ops::kAdd)) return log_of_sum(logs[0], logs[1]);
    if (node.is(ops::kMul)) return logs[0] + logs[1];
    if (node.is(ops::kDiv)) return logs[0] - logs[1];
    if (node.is(ops::kSum)) return logsumexp(floored(logs[0]), node.attrs.ints("axes"), true);
    if (node.is(ops::kAbs)) return logs[0];
    const auto bound = [&](const char* key) {
      return std::log(std::max(node.attrs.number(key), 0.0));
    };
    return clip(logs[0], bound("low"), bound("high"));
  }

  /// log(1 - p). Undefined for any other difference.
  Variable of_complement(const Step& difference, int depth) {
    const Variable& one = difference.in[0];
    const Variable& p = difference.in[1];
    if (!ops::is_filled_with(ir::Access::graph(one), ir::Access::id(one), 1)) return {};
    const Variable logarithm = exact(p, depth);
    if (!logarithm.defined()) return {};
    const Variable logits = operand_of(ops::kSigmoid, p);
    return ops::expand_to(logits.defined() ? log_sigmoid(-logits) : log_of_rest(logarithm),
                          difference.shape);
  }

  std::map<ir::ValueId, Variable> known_;
};

}  // namespace

Variable logits_of(const Variable& output, const Scores& scores, bool binary) {
  if (scores.scale == Scores::Scale::logits) return output;
  Variable probabilities = output;
  if (scores.scale == Scores::Scale::log_probabilities)
    probabilities = operand_of(ops::kLog, output);

  // Mostly the graph holds the very logits.
  const Variable& activated = probabilities.defined() ? probabilities : output;
  if (binary || scores.class_axis) {
    const Variable logits = operand_of(binary ? ops::kSigmoid : ops::kSoftmax, activated);
    if (logits.defined()) return logits;
  }
  const Variable logarithm = probabilities.defined() ? Logarithms().of(probabilities) : output;
  return binary ? logarithm - log_of_rest(logarithm) : logarithm;
}

}  // namespace oarlock::fine_tune
