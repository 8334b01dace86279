// Makes each op work on one replica's samples. A value is replicated, sharded along one axis, or a
// partial sum. If no sharding rule of an op fits its operands, they are first replicated. That is
// always right, so a missing rule costs time but never changes a result.

#include <algorithm>

#include "ir/builder.h"
#include "ir/edit.h"
#include "ir/slot.h"
#include "oarlock/ops.h"
#include "ops/attention.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/norm.h"
#include "ops/random.h"
#include "ops/source.h"
#include "passes/sharding/sharded_values.h"
#include "passes/sharding/sharding_rule.h"

namespace oarlock::passes {
namespace {

using ir::along;
using ir::kNone;
using ir::Node;
using ir::ValueId;

bool is_attention(const Node& node) {
  return node.is(ops::kAttention) || node.is(ops::kAttentionGrad);
}

bool draws(const Node& node) {
  if (node.is(ops::kUniform)) return true;
  return (node.is(ops::kDropout) || is_attention(node)) && node.attrs.flag("training");
}

class Sharder {
 public:
  Sharder(const Context& pass, Sharding& sharding)
      : pass_(pass), graph_(pass.graph), sharding_(sharding), values_(pass.graph) {
    for (const auto& feed : sharding.feeds) symbols_.insert(feed.second.symbol);
  }

  void place(Node node) {
    const ir::BuildScope scope(graph_, node);
    const auto is_running = [&](ValueId input) { return running_statistics_.contains(input); };
    if (node.role == Role::backward || std::ranges::any_of(node.inputs, is_running))
      average_running_statistics();
    const std::string_view op = node.op->name;
    const std::int64_t gathers = values_.gather_count();
    place_by_kind(std::move(node));
    if (values_.gather_count() > gathers)
      pass_.decline(fmt::format("gathered: {} needs other replicas' samples", op));
  }

 private:
  void place_by_kind(Node node) {
    if (node.is(ir::kInput)) return place_feed(std::move(node));
    if (node.slot) return place_slot_access(std::move(node));
    if (node.is(ir::kFetch)) return place_fetch(std::move(node));
    if (node.is(ops::kCheckIndices)) return place_check(std::move(node));
    const std::vector<std::size_t> sharded = sharded_inputs(node);
    if (sharded.empty() ? try_on_partials(node) : try_on_shards(node, sharded))
      return pass_.rewrote();
    place_replicated(std::move(node));
  }

  Variable variable(ValueId value) const { return ir::Access::variable(graph_, value); }
  const Shape& shape(ValueId value) const { return values_.type(value).shape; }

  // Splits a value that has no sharded operand along its first axis that grows with the batch.
  std::optional<BatchSplit> split_by_shape(const Shape& sizes) const {
    for (std::int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
      for (const std::string& symbol : symbols_) {
        if (const auto each = per_sample(sizes[axis], symbol))
          return BatchSplit{axis, symbol, 1, *each};
      }
    }
    return std::nullopt;
  }

  void place_feed(Node node) {
    const auto feed = sharding_.feeds.find(node.attrs.text("name"));
    if (feed == sharding_.feeds.end()) return place_replicated(std::move(node));
    append(std::move(node), {.results = {along(feed->second.axis)}},
           {.symbol = feed->second.symbol});
  }

  void place_slot_access(Node node) {
    const bool is_partial = sharding_.slots_in_parts.contains(node.slot->name);
    const ShardingRule rule = uniform_rule(node, is_partial ? ir::kSummed : ir::kShared);
    append(std::move(node), rule, {});
  }

  void place_fetch(Node node) {
    const ValueId value = node.inputs[0];
    if (!node.attrs.has("position")) {
      graph_.append(std::move(node));
      return;
    }
    std::optional<BatchSplit> split =
        values_[value].is_sharded ? values_[value].split() : split_by_shape(shape(value));
    if (!split) return place_replicated(std::move(node));
    // The replicas' results are joined end to end.
    const BatchSplit joinable{split->axis, split->symbol, 1, split->outer * split->inner};
    sharding_.fetch_axes[node.attrs.integer("position")] = split->axis;
    append(std::move(node), {.operands = {along(split->axis)}}, joinable);
  }

  void place_check(Node node) {
    node.attrs.set({"agreed", true});
    const ShardedValue& indices = values_[node.inputs[0]];
    const std::optional<Dim> first =
        indices.is_sharded ? indices.split().first_position(shape(node.inputs[0])) : std::nullopt;
    if (!first || indices.replicated != kNone) return place_replicated(std::move(node));
    node.attrs.set({"first", *first});
    append(std::move(node), {.operands = {along(indices.split().axis)}}, indices.split());
  }

  void place_replicated(Node node) {
    const ShardingRule rule = uniform_rule(node, ir::kShared);
    if (node.is(ops::kBroadcast) || node.is(ops::kUniform)) add_own_shard(node);
    append(std::move(node), rule, {});
  }

  // A replica can compute both the whole and its shard of a value that is broadcast or drawn at the
  // batch's size. Later ops then use the shard, and whichever form nothing reads is dropped.
  void add_own_shard(Node node) {
    const ValueId value = node.output();
    const std::optional<BatchSplit> split = split_by_shape(shape(value));
    if (!split) return;
    if (node.is(ops::kUniform)) {
      if (!offset_draws(node, *split)) return;
    } else if (axis_rule(node).of_result(0, split->axis)->operands[0] != ir::kShared) {
      return;
    }
    node.attrs.set({"shape", split->local(shape(value))});
    const Variable shard =
        ir::emit(*node.op, {variable(values_.as_replicated(node.inputs[0]))}, node.attrs);
    values_.set_shard(value, *split, ir::Access::id(shard));
  }

  // The inputs that it would cost most to gather come first.
  std::vector<std::size_t> sharded_inputs(const Node& node) {
    std::vector<std::size_t> sharded;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (values_[node.inputs[i]].is_sharded) sharded.push_back(i);
    }
    std::ranges::stable_sort(sharded, {}, [&](std::size_t i) {
      return std::pair(values_[node.inputs[i]].replicated != kNone,
                       -values_.type(node.inputs[i]).rank());
    });
    return sharded;
  }

  // With the types of the whole step, since the graph already has those of the shards.
  ir::Signature signature(const Node& node) const {
    return {values_.types(node.inputs), values_.types(node.outputs), node.attrs};
  }

  ir::AxisRule axis_rule(const Node& node) const {
    return ir::axis_rule(*node.op, signature(node));
  }

  bool try_on_shards(Node& node, const std::vector<std::size_t>& sharded) {
    const std::vector<ShardingRule> rules = rules_for_shards(node, signature(node));
    for (const std::size_t input : sharded) {
      // A gradient must divide the batch as the statistics did.
      if (node.is(ops::kBatchNormGrad) && input != 1) continue;
      const BatchSplit split = values_[node.inputs[input]].split();
      for (const ShardingRule& rule : rules) {
        if (rule.operands[input].axis == split.axis && try_rule(node, rule, split)) return true;
      }
    }
    if (node.is(ops::kDropout)) return drop_by_whole_mask(node);
    if (node.op->has(ir::kReduction)) return reduce_own_axes_first(node);
    const ir::AxisRule axes = axis_rule(node);
    if (axes.reshapes) return try_reshape(node);
    return axes.concatenated && try_stacked_batches(node, *axes.concatenated);
  }

  bool try_rule(Node& node, const ShardingRule& rule, const BatchSplit& split) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (rule.operands[i] == ir::kStatistic && values_[node.inputs[i]].per_replica == kNone)
        return false;
    }
    if (draws(node) && !offset_draws(node, split.on(rule.results[0].axis.value()))) return false;
    const ir::ValueIds outputs = node.outputs;
    const bool moves_statistics = node.is(ops::kBatchNorm) && node.attrs.flag("training");
    append(std::move(node), rule, split);
    if (moves_statistics) {
      for (const std::size_t running : {3, 4}) running_statistics_[outputs[running]] = split;
    }
    return true;
  }

  // A random number depends on its element's position in the whole batch, not in the shard.
  bool offset_draws(Node& node, const BatchSplit& split) const {
    Shape drawn = shape(node.output());
    if (is_attention(node)) {
      const std::size_t keys = node.is(ops::kAttention) ? 1 : 4;
      drawn.back() = shape(node.inputs[keys])[2];
    }
    const std::optional<Dim> first = split.first_position(drawn);
    if (first) node.attrs.set({"first", *first});
    return first.has_value();
  }

  // Weights each replica's running statistics by its share of the samples. In an empty batch all
  // have the same value, and the first replica's is taken. This waits for the end of the forward
  // pass, because a reader straight after a batch norm would keep the batch norm from fusing.
  void average_running_statistics() {
    for (const auto& [value, split] : running_statistics_) {
      const Dim share =
          split.local_batch() + Dim::symbol(kIsFirstSymbol) * (1 - min(split.batch(), 1));
      Variable& weight = weights_[{split.symbol, values_.type(value).dtype}];
      if (!weight.defined())
        weight = ops::scalar(share, values_.type(value).dtype) / max(split.batch(), 1);
      values_[value].partial = ir::Access::id(variable(value) * weight);
    }
    running_statistics_.clear();
  }

  bool try_reshape(Node& node) {
    const ValueId input = node.inputs[0];
    const std::optional<BatchSplit> split =
        values_[input].split().reshaped(shape(input), shape(node.output()));
    if (!split) return false;
    node.inputs[0] = values_[input].shards.front().second;
    append_results(std::move(node), {along(split->axis)}, *split);
    return true;
  }

  // A shard that is not contiguous, as in a time-major layout, takes its slice of the whole mask.
  bool drop_by_whole_mask(const Node& node) {
    const ValueId x = node.inputs[0];
    const BatchSplit split = values_[x].split();
    const Variable ones_of_x = ones(shape(x), values_.type(x).dtype);
    const Variable step = variable(values_.as_replicated(node.inputs[1]));
    const Variable mask = sliced(ir::emit(ops::kDropout, {ones_of_x, step}, node.attrs), split);
    const Variable y = where(equal(mask, 0), 0, variable(values_.as_shard(x, split)) * mask);
    values_.set_shard(node.output(), split, node.output());
    ir::redefine(graph_, node.output(), ir::Access::id(y));
    return true;
  }

  // A maximum over the batch reduces each sample first, so that less has to be gathered.
  bool reduce_own_axes_first(const Node& node) {
    const BatchSplit split = values_[node.inputs[0]].split();
    Ints axes = node.attrs.ints("axes");
    std::erase(axes, split.axis);
    Variable reduced = variable(values_.as_shard(node.inputs[0], split));
    if (!axes.empty()) reduced = ir::emit(*node.op, {reduced}, {{"axes", axes}});
    Shape sizes = shape(node.output());
    sizes[split.axis] = shape(node.inputs[0])[split.axis];
    const Variable all = gathered(reduced, split, sizes);
    const Variable result = ir::emit(*node.op, {all}, {{"axes", Ints{split.axis}}});
    ir::redefine(graph_, node.output(), ir::Access::id(result));
    values_[node.output()].replicated = node.output();
    return true;
  }

  // Several views of one batch stay sharded when they are joined along it, or taken apart again.
  bool try_stacked_batches(Node& node, std::int64_t axis) {
    if (!values_[node.inputs[0]].is_sharded) return false;
    const BatchSplit split = values_[node.inputs[0]].split();
    if (split.axis != axis) return false;
    const auto split_of = [&](ValueId value) -> std::optional<BatchSplit> {
      const std::optional<Dim> each = per_sample(shape(value)[split.axis], split.symbol);
      const std::optional<Dim> outer = each ? ir::exact_quotient(*each, split.inner) : each;
      return outer ? std::optional(BatchSplit{split.axis, split.symbol, *outer, split.inner})
                   : std::nullopt;
    };
    const auto has_split = [&](ValueId value) { return split_of(value).has_value(); };
    if (!std::ranges::all_of(node.inputs, has_split) ||
        !std::ranges::all_of(node.outputs, has_split))
      return false;
    for (ValueId& input : node.inputs) input = values_.as_shard(input, split_of(input).value());
    Shape sizes;
    for (const ValueId output : node.outputs) {
      values_.set_shard(output, split_of(output).value(), output);
      sizes.push_back(graph_.type(output).shape[split.axis]);
    }
    if (node.is(ops::kSplit)) node.attrs.set({"sizes", sizes});
    graph_.append(std::move(node));
    return true;
  }

  // A gradient stays a partial sum until it is complete, and is then exchanged once. That happens
  // before the optimizer, so that the exchange overlaps with the backward pass. Only gradient merge
  // carries partial sums further, into its accumulators.
  bool try_on_partials(Node& node) {
    const bool waits = node.role == Role::backward ||
                       (node.role == Role::optimize && !sharding_.slots_in_parts.empty());
    if (!waits) return false;
    for (const ShardingRule& rule : rules_for_partial_sums(node, signature(node))) {
      if (!saves_an_exchange(node, rule)) continue;
      append(std::move(node), rule, {});
      return true;
    }
    return false;
  }

  bool saves_an_exchange(const Node& node, const ShardingRule& rule) {
    bool saves = false;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (!values_[node.inputs[i]].is_only_partial()) continue;
      const bool is_stretched =
          node.op->has(ir::kElementwise) && shape(node.inputs[i]) != shape(node.output());
      if (rule.operands[i] != ir::kSummed && !is_stretched) return false;
      saves = saves || (rule.operands[i] == ir::kSummed && !is_stretched);
    }
    return saves;
  }

  ValueId operand(ValueId value, const ir::AxisUse& use, const BatchSplit& split) {
    if (use.axis) return values_.as_shard(value, split.on(*use.axis));
    if (use == ir::kSummed) return values_.as_partial(value);
    return use == ir::kStatistic ? values_[value].per_replica : values_.as_replicated(value);
  }

  void append(Node node, const ShardingRule& rule, BatchSplit split) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i)
      node.inputs[i] = operand(node.inputs[i], rule.operands[i], split);
    append_results(std::move(node), rule.results, split);
  }

  void append_results(Node node, const std::vector<ir::AxisUse>& uses, const BatchSplit& split) {
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const ValueId output = node.outputs[i];
      if (uses[i] == ir::kShared) values_[output].replicated = output;
      if (uses[i] == ir::kSummed) values_[output].partial = output;
      if (uses[i] == ir::kStatistic) values_[output].per_replica = output;
      if (!uses[i].axis) continue;
      values_.set_shard(output, split.on(*uses[i].axis), output);
      if (node.attrs.has("shape")) node.attrs.set({"shape", graph_.type(output).shape});
    }
    graph_.append(std::move(node));
  }

  const Context& pass_;
  ir::Graph& graph_;
  Sharding& sharding_;
  ShardedValues values_;
  std::set<std::string> symbols_;
  /// New running statistics that are not averaged over the replicas yet.
  std::map<ValueId, BatchSplit> running_statistics_;
  std::map<std::pair<std::string, DType>, Variable> weights_;
};

}  // namespace

void shard_batch(const Context& pass, Sharding& sharding) {
  sharding.slots_in_parts = gradient_accumulators(pass.graph);
  Sharder sharder(pass, sharding);
  std::vector<Node> writes;
  const ir::NodeId count = pass.graph.node_count();
  for (ir::NodeId id = 0; id < count; ++id) {
    Node node = pass.graph.nodes[id];
    ir::erase(pass.graph, id);
    if (node.is(ir::kWrite)) {
      writes.push_back(std::move(node));
    } else {
      sharder.place(std::move(node));
    }
  }
  for (Node& write : writes) sharder.place(std::move(write));
  ir::remove_dead_nodes(pass.graph);
}

}  // namespace oarlock::passes
