// Recognises matmul, scales and masks, softmax, dropout and matmul as the `attention` op, which
// never stores the scores of all queries and keys.
//
// One result differs on purpose: a row whose scores are all -inf is NaN as written, and zeros here.

#include <algorithm>
#include <cmath>

#include "ir/builder.h"
#include "oarlock/ops.h"
#include "ops/attention.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/random.h"
#include "ops/softmax.h"
#include "ops/source.h"
#include "passes/recognition/attention_masks.h"
#include "passes/recognition/known_values.h"
#include "passes/recognition/recognition.h"

namespace oarlock::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::ValueId;

constexpr std::size_t kMostSteps = 8;

// A node between the product and the softmax, and which of its inputs carries the scores.
struct Step {
  const Node* node;
  std::size_t scores;

  ValueId operand() const { return node->inputs[node->is(ops::kWhere) ? 3 - scores : 1 - scores]; }
  bool scales() const { return node->is(ops::kMul) || node->is(ops::kDiv); }
};

bool is_step(const Graph& graph, const Step& step) {
  const Node& node = *step.node;
  if (node.role != Role::forward) return false;
  if (node.is(ops::kWhere)) return step.scores > 0 && known_number(graph, step.operand());
  if ((node.is(ops::kSub) || node.is(ops::kDiv)) && step.scores > 0) return false;
  if (step.scales()) return element_count(graph.type(step.operand()).shape) == 1;
  return node.is(ops::kAdd) || node.is(ops::kSub);
}

// Extends `steps` from `value` back to a product, which it returns.
const Node* find_product(const Graph& graph, ValueId value, std::vector<Step>& steps) {
  if (const Node* product = written_as(graph, value, ops::kMatmul)) return product;
  const Node* node = graph.producer(value);
  for (std::size_t i = 0; i < node->inputs.size() && steps.size() < kMostSteps; ++i) {
    if (!is_step(graph, {node, i})) continue;
    steps.push_back({node, i});
    if (const Node* product = find_product(graph, node->inputs[i], steps)) return product;
    steps.pop_back();
  }
  return nullptr;
}

// What the step multiplies by, if that is a positive number.
std::optional<double> known_factor(const Graph& graph, const Step& step) {
  const std::optional<double> number = known_number(graph, step.operand());
  if (!number || *number <= 0 || std::isinf(*number)) return std::nullopt;
  return step.node->is(ops::kDiv) ? 1 / *number : *number;
}

// PyTorch's exporters write where(p != p, 0, p), for the zeros that the op gives by itself. Returns
// those two nodes, or none.
std::vector<const Node*> guard_against_nan(const Graph& graph, ValueId value) {
  const Node* choice = written_as(graph, value, ops::kWhere);
  if (choice == nullptr || known_number(graph, choice->inputs[1]) != 0) return {};
  const ValueId weights = choice->inputs[2];
  const Node* test = written_as(graph, choice->inputs[0], ops::kNotEqual);
  if (test == nullptr || test->inputs != ir::ValueIds{weights, weights} ||
      graph.type(weights) != graph.type(value)) {
    return {};
  }
  return {choice, test};
}

Variable with_four_axes(const Variable& x) {
  Shape shape = x.shape();
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  return ops::reshape_to(x, shape);
}

class Attention {
 public:
  Attention(Graph& graph, const Node& last, const Node* dropout, const Node& softmax,
            const Node& product)
      : graph_(&graph),
        dropout_(dropout),
        scores_(graph.type(softmax.output())),
        result_(graph.type(last.output())),
        queries_(product.inputs[0]),
        keys_(product.inputs[1]),
        values_(last.inputs[1]),
        masks_(graph) {
    for (const Node* node : {&last, dropout, &softmax, &product}) {
      if (node != nullptr) include(*node);
    }
  }

  void include(const Node& node) { members_.push_back(graph_->values[node.output()].producer); }

  /// Takes the next step after the product. Returns why it cannot, or null.
  const char* take(const Step& step) {
    const Node& node = *step.node;
    include(node);
    if (node.is(ops::kWhere)) {
      masks_.select(node.inputs[0], step.scores == 1,
                    known_number(*graph_, step.operand()).value_or(0));
    } else if (!step.scales()) {
      masks_.add(step.operand(), node.is(ops::kSub) ? -1 : 1);
    } else if (const std::optional<double> factor = known_factor(*graph_, step)) {
      scale_ *= *factor;
      masks_.scale(*factor);
    } else if (masks_.empty()) {
      query_scales_.push_back(step);
    } else {
      return "masked scores are scaled by something other than a positive number";
    }
    return nullptr;
  }

  const char* objection() const {
    if (result_.rank() > 4) return "it has more than four axes";
    const auto same_kind = [](const Dim& a, const Dim& b) { return (a == 1) == (b == 1); };
    if (result_.rank() != scores_.rank() ||
        !std::equal(result_.shape.begin(), result_.shape.end() - 2, scores_.shape.begin(),
                    same_kind)) {
      return "the weights are shared among batches of values";
    }
    return masks_.objection();
  }

  /// Takes in known factors of the queries and the keys. False if there are none.
  bool absorb_operand_scales() {
    const bool from_queries = absorb_scale(queries_);
    if (absorb_scale(keys_)) return true;
    const Node* turn = written_as(*graph_, keys_, ops::kTranspose);
    ValueId unturned = turn == nullptr ? ir::kNone : turn->inputs[0];
    if (turn == nullptr || !absorb_scale(unturned)) return from_queries;
    include(*turn);
    keys_ = unturned;
    key_order_ = turn->attrs.ints("permutation");
    return true;
  }

  Region region() const {
    return {members_, inputs(), [*this] { return emit(); }, masks_.values()};
  }

 private:
  Variable variable(ValueId value) const { return ir::Access::variable(*graph_, value); }

  ir::ValueIds inputs() const {
    ir::ValueIds ids = {queries_, keys_, values_};
    for (const Step& step : query_scales_) ids.push_back(step.operand());
    return ids;
  }

  bool absorb_scale(ValueId& operand) {
    const Node* node = graph_->producer(operand);
    for (const Step step : {Step{node, 0}, Step{node, 1}}) {
      if (!step.scales() || !is_step(*graph_, step)) continue;
      const ValueId unscaled = node->inputs[step.scores];
      const std::optional<double> factor = known_factor(*graph_, step);
      if (!factor || graph_->type(unscaled) != graph_->type(operand)) continue;
      include(*node);
      scale_ *= *factor;
      operand = unscaled;
      return true;
    }
    return false;
  }

  // Gives `x` the batch axes of the scores, and as many rows as their axis `rows`.
  Variable as_heads(const Variable& x, std::int64_t rows) const {
    Shape shape(scores_.shape.begin(), scores_.shape.end() - 2);
    shape.push_back(scores_.shape[scores_.rank() + rows]);
    shape.push_back(x.dim(-1));
    return with_four_axes(ops::expand_to(x, shape));
  }

  Variable emit() const {
    const AttentionMasks::Operands masks = masks_.emit(scores_.dtype);
    Variable q = variable(queries_);
    for (const Step& step : query_scales_)
      q = ir::emit(*step.node->op, {q, variable(step.operand())});
    if (masks.rows_with_scores.defined()) q = where(masks.rows_with_scores, q, 0);
    const Variable k =
        key_order_.empty() ? variable(keys_) : transpose(variable(keys_), key_order_);

    Variables operands = {
        as_heads(q, -2), as_heads(swap_axes(k, -1, -2), -1), as_heads(variable(values_), -1),
        dropout_ != nullptr ? variable(dropout_->inputs[1]) : ops::scalar(0, int64)};
    if (masks.additive.defined()) operands.push_back(with_four_axes(masks.additive));
    ir::Attrs attrs = {{"seed", 0}, {"stream", 0}, {"rate", 0.0}, {"training", false}};
    if (dropout_ != nullptr) attrs = dropout_->attrs;
    attrs.set({"scale", scale_});
    attrs.set({"causal", masks.causal});
    return ops::reshape_to(ir::emit(ops::kAttention, operands, attrs), result_.shape);
  }

  Graph* graph_;
  const Node* dropout_;
  ir::Type scores_;
  ir::Type result_;
  ValueId queries_;
  /// [..., depth, keys], once transposed by `key_order_` if there is one.
  ValueId keys_;
  ValueId values_;
  Ints key_order_;
  double scale_ = 1;
  /// Factors that are learned or depend on a size. They move to the queries.
  std::vector<Step> query_scales_;
  AttentionMasks masks_;
  std::vector<NodeId> members_;
};

Alternatives match(const Context& pass, const Node& last) {
  Graph& graph = pass.graph;
  if (!last.is(ops::kMatmul)) return {};
  const Node* dropout = written_as(graph, last.inputs[0], ops::kDropout);
  const ValueId weights = (dropout != nullptr ? *dropout : last).inputs[0];
  const std::vector<const Node*> guard = guard_against_nan(graph, weights);
  const Node* softmax =
      written_as(graph, guard.empty() ? weights : guard.back()->inputs[0], ops::kSoftmax);
  if (softmax == nullptr || softmax->attrs.flag("log")) return {};
  std::vector<Step> steps;
  const Node* product = find_product(graph, softmax->inputs[0], steps);
  if (product == nullptr) return {};

  Attention attention(graph, last, dropout, *softmax, *product);
  for (const Node* node : guard) attention.include(*node);
  const char* objection = nullptr;
  for (; !steps.empty() && objection == nullptr; steps.pop_back())
    objection = attention.take(steps.back());
  if (objection == nullptr) objection = attention.objection();
  if (objection != nullptr) {
    pass.decline(objection);
    return {};
  }
  Alternatives regions = {attention.region()};
  if (attention.absorb_operand_scales()) regions.insert(regions.begin(), attention.region());
  return regions;
}

}  // namespace

void fuse_dot_product_attention(const Context& pass) {
  recognize(pass, [&](const ir::Readers&, NodeId id) { return match(pass, pass.graph.nodes[id]); });
}

}  // namespace oarlock::passes
