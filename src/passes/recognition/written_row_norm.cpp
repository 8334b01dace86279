// A norm over the last axis is d / sqrt(mean(d²) + epsilon) * scale + bias, where d is x for RMS
// norm and x - mean(x) for layer norm. The match goes from the square root back to x, and then
// forward for as long as the nodes fit.

#include <algorithm>

#include "ir/builder.h"
#include "oarlock/ops.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/norm.h"
#include "ops/reduce.h"
#include "ops/source.h"
#include "passes/recognition/known_values.h"
#include "passes/recognition/written_composites.h"

namespace oarlock::passes {
namespace {

using ir::Graph;
using ir::kNone;
using ir::Node;
using ir::NodeId;
using ir::ValueId;

constexpr int kMostReshapes = 2;
constexpr int kMostForwardSteps = 6;

// A match in progress. A step that fails leaves it spoilt, so steps are tried on copies.
class RowNorm {
 public:
  RowNorm(Graph& graph, NodeId root, bool centered)
      : graph_(&graph),
        centered_(centered),
        inverted_(graph.nodes[root].is(ops::kRsqrt)),
        latest_(graph.nodes[root].output()),
        members_{root} {}

  ValueId latest() const { return latest_; }
  bool is_complete() const { return applied_; }

  /// Matches mean(d²) + epsilon.
  bool take_variance(ValueId value) {
    if (const Node* add = take(without_reshapes(value), ops::kAdd)) {
      const bool epsilon_first = number(add->inputs[0]).has_value();
      epsilon_ = number(add->inputs[epsilon_first ? 0 : 1]).value_or(-1);
      value = add->inputs[epsilon_first ? 1 : 0];
    }
    const ValueId squares = averaged(value);
    if (squares == kNone || epsilon_ < 0) return false;
    if (const Node* power = take(squares, ops::kPow))
      return number(power->inputs[1]) == 2 && take_deviation(power->inputs[0]);
    const Node* square = take(squares, ops::kMul);
    return square != nullptr && take_deviation(square->inputs[0]) &&
           take_deviation(square->inputs[1]);
  }

  /// Goes on through a reader of the latest value.
  bool take_reader(NodeId id) {
    const Node& node = graph_->nodes[id];
    if (node.role != Role::forward || bias_ != kNone || !fits(node)) return false;
    members_.push_back(id);
    latest_ = node.output();
    return graph_->type(latest_).rank() <= graph_->type(x_).rank();
  }

  Region region() const {
    ir::ValueIds inputs = {x_, scale_, bias_};
    std::erase(inputs, kNone);
    return {members_, inputs, [*this] { return emit(); }};
  }

 private:
  const Node* take(ValueId value, const ir::OpDef& op) {
    const Node* node = written_as(*graph_, value, op);
    if (node != nullptr) members_.push_back(graph_->values[value].producer);
    return node;
  }

  std::optional<double> number(ValueId value) const {
    if (element_count(graph_->type(value).shape) != 1) return std::nullopt;
    return known_number(*graph_, value);
  }

  // Statistics may lose their last axis and get it back; their shape is checked where they are
  // used.
  ValueId without_reshapes(ValueId value) {
    for (int i = 0; i < kMostReshapes; ++i) {
      if (const Node* reshape = take(value, ops::kReshape)) value = reshape->inputs[0];
    }
    return value;
  }

  // The value whose rows `value` is the mean of, or kNone.
  ValueId averaged(ValueId value) {
    const ValueId mean = without_reshapes(value);
    const Node* scaling = take(mean, ops::kDiv);
    if (scaling == nullptr) scaling = take(mean, ops::kMul);
    if (scaling == nullptr) return kNone;
    const bool factor_first = scaling->is(ops::kMul) && number(scaling->inputs[0]);
    const Node* sum = take(without_reshapes(scaling->inputs[factor_first ? 1 : 0]), ops::kSum);
    if (sum == nullptr) return kNone;
    const ir::Type& rows = graph_->type(sum->inputs[0]);
    const bool is_mean = sum->attrs.ints("axes") == Ints{rows.rank() - 1} &&
                         divides_by_length(*scaling, scaling->inputs[factor_first ? 0 : 1], rows);
    return is_mean ? sum->inputs[0] : kNone;
  }

  bool divides_by_length(const Node& scaling, ValueId operand, const ir::Type& rows) const {
    const Dim& length = rows.shape.back();
    const std::optional<double> known = number(operand);
    if (length.is_known()) {
      return known && length != 1 &&
             rounds_to(scaling.is(ops::kDiv) ? *known : 1 / *known,
                       static_cast<double>(length.value()), rows.dtype);
    }
    const Node* size = written_as(*graph_, operand, ops::kScalar);
    return scaling.is(ops::kDiv) && size != nullptr && !ops::known_scalar(*size) &&
           size->attrs.dim("value") == length;
  }

  bool is_statistic(ValueId value) const {
    Shape shape = graph_->type(x_).shape;
    shape.back() = 1;
    return graph_->type(value).shape == shape;
  }

  bool is_row_vector(ValueId value) const {
    const Shape& shape = graph_->type(value).shape;
    return !shape.empty() && shape.back() != 1 && element_count(shape) == shape.back();
  }

  // The first deviation settles x. It may be written out anew at each use.
  bool take_deviation(ValueId value) {
    const Node* difference = centered_ ? take(value, ops::kSub) : nullptr;
    if (centered_ && difference == nullptr) return false;
    const ValueId x = centered_ ? difference->inputs[0] : value;
    if (x_ == kNone) x_ = x;
    if (x != x_ || graph_->type(x).rank() == 0) return false;
    return !centered_ ||
           (averaged(difference->inputs[1]) == x && is_statistic(difference->inputs[1]));
  }

  bool try_deviation(ValueId value) {
    RowNorm attempt = *this;
    if (applied_ || !attempt.take_deviation(value)) return false;
    *this = attempt;
    applied_ = true;
    return true;
  }

  // What the inverse deviation is multiplied by: 1, d, the scale, or d times the scale.
  bool take_factor(ValueId factor) {
    if (number(factor) == 1) return true;
    if (!applied_ && scale_ == kNone && !is_statistic(latest_)) return false;
    if (try_deviation(factor)) return true;
    if (scale_ != kNone) return false;
    if (const Node* product = written_as(*graph_, factor, ops::kMul)) {
      for (const ValueId operand : product->inputs) {
        if (!is_row_vector(operand) || !try_deviation(other_operand(*product, operand))) continue;
        scale_ = operand;
        return take(factor, ops::kMul) != nullptr;
      }
    }
    scale_ = factor;
    return is_row_vector(factor);
  }

  bool fits(const Node& node) {
    if (node.is(ops::kReshape)) return !applied_ && scale_ == kNone;
    if (node.inputs.size() != 2 || node.inputs[0] == node.inputs[1]) return false;
    const ValueId other = other_operand(node, latest_);
    if (node.is(ops::kAdd)) {
      bias_ = other;
      return applied_ && is_row_vector(other);
    }
    if (inverted_) return node.is(ops::kMul) && take_factor(other);
    inverted_ = true;
    return node.is(ops::kDiv) && node.inputs[1] == latest_ && take_factor(other);
  }

  Variable emit() const {
    const Variable x = ir::Access::variable(*graph_, x_);
    const auto vector_or = [&](ValueId value, int fallback) {
      return value == kNone ? full({x.dim(-1)}, fallback, x.dtype())
                            : flatten(ir::Access::variable(*graph_, value));
    };
    return ir::emit(ops::kLayerNorm, {x, vector_or(scale_, 1), vector_or(bias_, 0)},
                    {{"epsilon", epsilon_}, {"centered", centered_}});
  }

  Graph* graph_;
  bool centered_;
  /// Whether the latest value holds the inverse of the square root, and whether it holds d.
  bool inverted_;
  bool applied_ = false;
  ValueId latest_;
  ValueId x_ = kNone;
  ValueId scale_ = kNone;
  ValueId bias_ = kNone;
  double epsilon_ = 0;
  std::vector<NodeId> members_;
};

bool advance(RowNorm& norm, const ir::Readers& readers) {
  for (const NodeId reader : readers.of(norm.latest())) {
    RowNorm attempt = norm;
    if (!attempt.take_reader(reader)) continue;
    norm = attempt;
    return true;
  }
  return false;
}

}  // namespace

Alternatives match_row_norm(Graph& graph, const ir::Readers& readers, NodeId root) {
  const Node& node = graph.nodes[root];
  if (!node.is(ops::kSqrt) && !node.is(ops::kRsqrt)) return {};
  // A layer norm whose mean is needed outside is still an RMS norm of the deviations.
  Alternatives regions;
  for (const bool centered : {false, true}) {
    RowNorm norm(graph, root, centered);
    if (!norm.take_variance(node.inputs[0])) continue;
    for (int step = 0; step < kMostForwardSteps && advance(norm, readers); ++step) {
      if (norm.is_complete()) regions.push_back(norm.region());
    }
  }
  std::ranges::reverse(regions);
  return regions;
}

}  // namespace oarlock::passes
