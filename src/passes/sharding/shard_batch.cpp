// Makes each op work on one replica's samples. A value is held whole, split along one axis, or as
// a term of a sum. An op that cannot work on what its operands are held as gets them whole, which
// is always right: so a missing rule costs time, and never changes a result.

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
#include "ops/reduce.h"
#include "ops/source.h"
#include "passes/sharding/holdings.h"
#include "passes/sharding/ways.h"

namespace oarlock::passes {
namespace {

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
      : pass_(pass), graph_(pass.graph), sharding_(sharding), held_(pass.graph) {
    for (const auto& feed : sharding.feeds) symbols_.insert(feed.second.symbol);
  }

  void place(Node node) {
    const ir::BuildScope scope(graph_, node);
    const auto is_running = [&](ValueId input) { return running_statistics_.contains(input); };
    if (node.role == Role::backward || std::ranges::any_of(node.inputs, is_running))
      average_running_statistics();
    const std::string_view op = node.op->name;
    const std::int64_t gathers = held_.gather_count();
    place_by_kind(std::move(node));
    if (held_.gather_count() > gathers)
      pass_.decline(fmt::format("gathered: {} needs other replicas' samples", op));
  }

 private:
  void place_by_kind(Node node) {
    if (node.is(ir::kInput)) return place_feed(std::move(node));
    if (node.slot) return place_slot_access(std::move(node));
    if (node.is(ir::kFetch)) return place_fetch(std::move(node));
    if (node.is(ops::kCheckIndices)) return place_check(std::move(node));
    const std::vector<std::size_t> split = split_inputs(node);
    if (split.empty() ? try_on_parts(node) : try_on_shards(node, split)) return pass_.rewrote();
    place_whole(std::move(node));
  }

  Variable variable(ValueId value) const { return ir::Access::variable(graph_, value); }
  const Shape& shape(ValueId value) const { return held_.type(value).shape; }

  // A cut for a value that no operand gives one.
  std::optional<Cut> natural_cut(const Shape& sizes) const {
    for (std::int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
      for (const std::string& symbol : symbols_) {
        if (const auto each = per_sample(sizes[axis], symbol)) return Cut{axis, symbol, 1, *each};
      }
    }
    return std::nullopt;
  }

  void place_feed(Node node) {
    const auto feed = sharding_.feeds.find(node.attrs.text("name"));
    if (feed == sharding_.feeds.end()) return place_whole(std::move(node));
    append(std::move(node), {{}, {feed->second.axis}}, {.symbol = feed->second.symbol});
  }

  void place_slot_access(Node node) {
    const std::int64_t way = sharding_.slots_in_parts.contains(node.slot->name) ? kPart : kWhole;
    const Way all = {Ints(node.inputs.size(), way), Ints(node.outputs.size(), way)};
    append(std::move(node), all, {});
  }

  void place_fetch(Node node) {
    const ValueId value = node.inputs[0];
    if (!node.attrs.has("position")) {
      graph_.append(std::move(node));
      return;
    }
    std::optional<Cut> cut = held_[value].is_split ? held_[value].cut() : natural_cut(shape(value));
    if (!cut) return place_whole(std::move(node));
    // The replicas' results are joined end to end.
    const Cut joinable{cut->axis, cut->symbol, 1, cut->outer * cut->inner};
    sharding_.fetch_axes[node.attrs.integer("position")] = cut->axis;
    append(std::move(node), {{cut->axis}, {}}, joinable);
  }

  void place_check(Node node) {
    node.attrs.set({"agreed", true});
    const Holding& indices = held_[node.inputs[0]];
    const std::optional<Dim> first =
        indices.is_split ? indices.cut().first_position(shape(node.inputs[0])) : std::nullopt;
    if (!first || indices.whole != kNone) return place_whole(std::move(node));
    node.attrs.set({"first", *first});
    append(std::move(node), {{indices.cut().axis}, {}}, indices.cut());
  }

  void place_whole(Node node) {
    const Way way = {Ints(node.inputs.size(), kWhole), Ints(node.outputs.size(), kWhole)};
    if (node.is(ops::kBroadcast) || node.is(ops::kUniform)) add_own_shard(node);
    append(std::move(node), way, {});
  }

  // A value that is stretched or drawn to the batch's size is there in both ways without an
  // exchange. What follows it then works on the shard, and the way that nothing reads is dropped.
  void add_own_shard(Node node) {
    const ValueId value = node.output();
    const std::optional<Cut> cut = natural_cut(shape(value));
    if (!cut) return;
    if (node.is(ops::kUniform)) {
      if (!offset_draws(node, *cut)) return;
    } else if (ways(node)[cut->axis].inputs[0] != kWhole) {
      return;
    }
    node.attrs.set({"shape", cut->local(shape(value))});
    const Variable shard =
        ir::emit(*node.op, {variable(held_.as_whole(node.inputs[0]))}, node.attrs);
    held_.set_shard(value, *cut, ir::Access::id(shard));
  }

  // Those that it would cost most to gather come first.
  std::vector<std::size_t> split_inputs(const Node& node) {
    std::vector<std::size_t> split;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (held_[node.inputs[i]].is_split) split.push_back(i);
    }
    std::ranges::stable_sort(split, {}, [&](std::size_t i) {
      return std::pair(held_[node.inputs[i]].whole != kNone, -held_.type(node.inputs[i]).rank());
    });
    return split;
  }

  std::vector<Way> ways(const Node& node) const {
    return ways_to_split(node, held_.types(node.inputs), held_.types(node.outputs));
  }

  bool try_on_shards(Node& node, const std::vector<std::size_t>& split) {
    if (node.is(ops::kReshape)) return try_reshape(node);
    const std::vector<Way> candidates = ways(node);
    for (const std::size_t input : split) {
      // A gradient must divide the batch as the statistics did.
      if (node.is(ops::kBatchNormGrad) && input != 1) continue;
      const Cut cut = held_[node.inputs[input]].cut();
      for (const Way& way : candidates) {
        if (way.inputs[input] == cut.axis && try_way(node, way, cut)) return true;
      }
    }
    if (node.is(ops::kDropout)) return drop_by_whole_mask(node);
    if (node.is(ops::kMax) || node.is(ops::kMin)) return reduce_own_axes_first(node);
    return (node.is(ops::kConcat) || node.is(ops::kSplit)) && try_stacked_batches(node);
  }

  bool try_way(Node& node, const Way& way, const Cut& cut) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (way.inputs[i] == kOwn && held_[node.inputs[i]].own == kNone) return false;
    }
    if (draws(node) && !offset_draws(node, cut.on(way.outputs[0]))) return false;
    const ir::ValueIds outputs = node.outputs;
    const bool moves_statistics = node.is(ops::kBatchNorm) && node.attrs.flag("training");
    append(std::move(node), way, cut);
    if (moves_statistics) {
      for (const std::size_t running : {3, 4}) running_statistics_[outputs[running]] = cut;
    }
    return true;
  }

  // A draw belongs to an element's position in the whole batch.
  bool offset_draws(Node& node, const Cut& cut) const {
    Shape drawn = shape(node.output());
    if (is_attention(node)) {
      const std::size_t keys = node.is(ops::kAttention) ? 1 : 4;
      drawn.back() = shape(node.inputs[keys])[2];
    }
    const std::optional<Dim> first = cut.first_position(drawn);
    if (first) node.attrs.set({"first", *first});
    return first.has_value();
  }

  // By the replicas' shares of the samples. If there are none, all have the same value. It waits
  // for the end of forward, since a reader straight after a batch norm would keep that from fusing.
  void average_running_statistics() {
    for (const auto& [value, cut] : running_statistics_) {
      const Dim share = cut.local_batch() + Dim::symbol(kIsFirstSymbol) * (1 - min(cut.batch(), 1));
      Variable& weight = weights_[{cut.symbol, held_.type(value).dtype}];
      if (!weight.defined())
        weight = ops::scalar(share, held_.type(value).dtype) / max(cut.batch(), 1);
      held_[value].part = ir::Access::id(variable(value) * weight);
    }
    running_statistics_.clear();
  }

  bool try_reshape(Node& node) {
    const ValueId input = node.inputs[0];
    const std::optional<Cut> cut = reshaped(held_[input].cut(), shape(input), shape(node.output()));
    if (!cut) return false;
    node.inputs[0] = held_[input].shards.front().second;
    append_results(std::move(node), {cut->axis}, *cut);
    return true;
  }

  // For samples that do not follow each other, as in a time-major layout.
  bool drop_by_whole_mask(const Node& node) {
    const ValueId x = node.inputs[0];
    const Cut cut = held_[x].cut();
    const Variable ones_of_x = ones(shape(x), held_.type(x).dtype);
    const Variable step = variable(held_.as_whole(node.inputs[1]));
    const Variable mask = sliced(ir::emit(ops::kDropout, {ones_of_x, step}, node.attrs), cut);
    const Variable y = where(equal(mask, 0), 0, variable(held_.as_shard(x, cut)) * mask);
    held_.set_shard(node.output(), cut, node.output());
    ir::redefine(graph_, node.output(), ir::Access::id(y));
    return true;
  }

  // So that only one number for each sample is gathered.
  bool reduce_own_axes_first(const Node& node) {
    const Cut cut = held_[node.inputs[0]].cut();
    Ints axes = node.attrs.ints("axes");
    std::erase(axes, cut.axis);
    Variable reduced = variable(held_.as_shard(node.inputs[0], cut));
    if (!axes.empty()) reduced = ir::emit(*node.op, {reduced}, {{"axes", axes}});
    Shape sizes = shape(node.output());
    sizes[cut.axis] = shape(node.inputs[0])[cut.axis];
    const Variable all = gathered(reduced, cut, sizes);
    const Variable result = ir::emit(*node.op, {all}, {{"axes", Ints{cut.axis}}});
    ir::redefine(graph_, node.output(), ir::Access::id(result));
    held_[node.output()].whole = node.output();
    return true;
  }

  // Several views of one batch that are joined along it, or taken apart again.
  bool try_stacked_batches(Node& node) {
    if (!held_[node.inputs[0]].is_split) return false;
    const Cut cut = held_[node.inputs[0]].cut();
    if (cut.axis != node.attrs.integer("axis")) return false;
    const auto cut_of = [&](ValueId value) -> std::optional<Cut> {
      const std::optional<Dim> each = per_sample(shape(value)[cut.axis], cut.symbol);
      const std::optional<Dim> outer = each ? exact_quotient(*each, cut.inner) : each;
      return outer ? std::optional(Cut{cut.axis, cut.symbol, *outer, cut.inner}) : std::nullopt;
    };
    const auto has_cut = [&](ValueId value) { return cut_of(value).has_value(); };
    if (!std::ranges::all_of(node.inputs, has_cut) || !std::ranges::all_of(node.outputs, has_cut))
      return false;
    for (ValueId& input : node.inputs) input = held_.as_shard(input, cut_of(input).value());
    Shape sizes;
    for (const ValueId output : node.outputs) {
      held_.set_shard(output, cut_of(output).value(), output);
      sizes.push_back(graph_.type(output).shape[cut.axis]);
    }
    if (node.is(ops::kSplit)) node.attrs.set({"sizes", sizes});
    graph_.append(std::move(node));
    return true;
  }

  // The terms of a gradient are exchanged once, when it is complete. Without accumulators to
  // reach, that is before the optimizer, so that they can travel while backward goes on.
  bool try_on_parts(Node& node) {
    const bool waits = node.role == Role::backward ||
                       (node.role == Role::optimize && !sharding_.slots_in_parts.empty());
    if (!waits) return false;
    for (const Way& way :
         ways_to_add_up(node, held_.types(node.inputs), held_.types(node.outputs))) {
      if (!saves_an_exchange(node, way)) continue;
      append(std::move(node), way, {});
      return true;
    }
    return false;
  }

  bool saves_an_exchange(const Node& node, const Way& way) {
    bool saves = false;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (!held_[node.inputs[i]].is_only_part()) continue;
      const bool is_stretched =
          node.op->has(ir::kElementwise) && shape(node.inputs[i]) != shape(node.output());
      if (way.inputs[i] != kPart && !is_stretched) return false;
      saves = saves || (way.inputs[i] == kPart && !is_stretched);
    }
    return saves;
  }

  ValueId operand(ValueId value, std::int64_t way, const Cut& cut) {
    if (way == kWhole) return held_.as_whole(value);
    if (way == kPart) return held_.as_part(value);
    return way == kOwn ? held_[value].own : held_.as_shard(value, cut.on(way));
  }

  void append(Node node, const Way& way, Cut cut) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i)
      node.inputs[i] = operand(node.inputs[i], way.inputs[i], cut);
    append_results(std::move(node), way.outputs, cut);
  }

  void append_results(Node node, const Ints& axes, const Cut& cut) {
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const ValueId output = node.outputs[i];
      if (axes[i] == kWhole) held_[output].whole = output;
      if (axes[i] == kPart) held_[output].part = output;
      if (axes[i] == kOwn) held_[output].own = output;
      if (axes[i] < 0) continue;
      held_.set_shard(output, cut.on(axes[i]), output);
      if (node.attrs.has("shape")) node.attrs.set({"shape", graph_.type(output).shape});
    }
    graph_.append(std::move(node));
  }

  const Context& pass_;
  ir::Graph& graph_;
  Sharding& sharding_;
  Holdings held_;
  std::set<std::string> symbols_;
  /// New values that are not averaged yet.
  std::map<ValueId, Cut> running_statistics_;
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
