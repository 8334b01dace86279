#include "runtime/compilation.h"

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "base/atomic_file.h"
#include "base/error.h"
#include "ir/builder.h"
#include "ir/edit.h"
#include "ir/text.h"
#include "ops/exchange.h"
#include "ops/launch.h"
#include "ops/source.h"
#include "ops/stored_cast.h"
#include "passes/pipeline.h"
#include "passes/read_narrow_weights.h"
#include "passes/sharding/sharding.h"
#include "runtime/inference.h"

namespace oarlock::runtime {
namespace {

using ir::Graph;
using ir::Node;

// State is fetched as the run leaves it, whichever of its values names it.
FetchTarget value_or_slot(const Graph& program, ir::ValueId value) {
  const Node* producer = program.producer(value);
  if (producer != nullptr && producer->is(ir::kRead)) return producer->slot;
  return value;
}

FetchTarget resolve_fetch(const Graph&, const Parameter& parameter) {
  return ir::Access::slot(parameter);
}

FetchTarget resolve_fetch(const Graph& program, const Variable& variable) {
  if (&ir::Access::graph(variable) != &program && variable.persistable()) {
    return value_or_slot(ir::Access::graph(variable), ir::Access::id(variable));
  }
  return value_or_slot(program, ir::resolve(program, variable));
}

FetchTarget resolve_fetch(const Graph& program, const std::string& name) {
  if (const Graph::SlotUse* use = program.slot_use(name)) return use->slot;
  const ir::ValueId value = program.find(name);
  if (value == ir::kNone) fail("cannot fetch '{}': the program has no such variable", name);
  return value_or_slot(program, value);
}

void unfuse_around(Graph& graph, const std::vector<FetchTarget>& fetches) {
  std::unordered_set<ir::ValueId> hidden;
  for (const FetchTarget& fetch : fetches) {
    const auto* value = std::get_if<ir::ValueId>(&fetch);
    if (value != nullptr && graph.producer(*value) == nullptr) hidden.insert(*value);
  }
  ir::unfuse(graph, [&](const Node& node) {
    return std::ranges::any_of(node.body, [&](const Node& inner) {
      return std::ranges::any_of(inner.outputs,
                                 [&](ir::ValueId value) { return hidden.contains(value); });
    });
  });
}

void append_fetches(Graph& graph, const std::vector<FetchTarget>& fetches) {
  unfuse_around(graph, fetches);
  const ir::BuildScope scope(graph, Role::forward);
  for (std::size_t position = 0; position < fetches.size(); ++position) {
    const auto* value = std::get_if<ir::ValueId>(&fetches[position]);
    if (value != nullptr && graph.producer(*value) == nullptr) {
      fail("cannot fetch '{}': prune or clone(for_test) dropped it from this program",
           graph.values[*value].name);
    }
    const Variable fetched = value != nullptr
                                 ? ir::Access::variable(graph, *value)
                                 : ir::read_slot(std::get<ir::SlotPtr>(fetches[position]));
    ir::emit_all(ir::kFetch, {fetched}, {{"position", position}});
  }
}

// A skipped variable is kept where the run computes it, but is no reason to compute it.
std::int64_t prune_to_fetches(Graph& graph) {
  const auto only_keeps = [](const Node& node) {
    return node.is(ir::kFetch) && !node.attrs.has("position");
  };
  std::vector<Node> keepers;
  std::ranges::copy_if(graph.nodes, std::back_inserter(keepers), only_keeps);
  std::int64_t pruned = ir::keep_reachable(graph, [&](const Node& node) {
    // The executor carries out a comm_init before the plan runs.
    return node.op->has(ir::kEffect) && !only_keeps(node) && !node.is(ops::kCommInit);
  });
  for (Node& keeper : keepers) {
    if (graph.producer(keeper.inputs.front()) == nullptr) continue;
    graph.append(std::move(keeper));
    --pruned;
  }
  return pruned;
}

std::vector<FeedSpec> declared_feeds(const Graph& graph) {
  std::vector<FeedSpec> feeds;
  for (const Node& node : graph.nodes) {
    if (node.is(ir::kInput))
      feeds.push_back({node.attrs.text("name"), graph.type(node.output()), node.where});
  }
  std::ranges::sort(feeds, {}, &FeedSpec::name);
  return feeds;
}

std::vector<SlotSpec> used_slots(const Graph& graph) {
  std::map<std::string, SlotSpec> by_name;
  for (const Node& node : graph.nodes) {
    if (!node.slot) continue;
    SlotSpec& spec = by_name[node.slot->name];
    spec = {node.slot, spec.read || node.is(ir::kRead), spec.written || node.is(ir::kWrite)};
  }
  std::vector<SlotSpec> slots;
  for (const auto& item : by_name) slots.push_back(item.second);
  return slots;
}

std::int64_t drop_writes(Graph& graph) {
  return ir::keep_reachable(
      graph, [](const Node& node) { return node.op->has(ir::kEffect) && !node.is(ir::kWrite); });
}

std::size_t fingerprint_of(const Graph& graph, const BuildStrategy& strategy,
                           const Backend& backend) {
  std::string text = ir::print(graph);
  // The text leaves out the elements of a large constant.
  for (const Node& node : graph.nodes) {
    if (!node.is(ops::kConstant)) continue;
    const Tensor& value = node.attrs.tensor("value");
    const std::string_view bytes(static_cast<const char*>(value.data()), value.bytes());
    text += std::to_string(std::hash<std::string_view>()(bytes));
  }
  for (const BuildStrategy::Switch& item : BuildStrategy::switches())
    text += strategy.*item.member ? '1' : '0';
  text += fmt::format("{} {} {} {}", backend.name(), static_cast<int>(strategy.reduce_strategy),
                      strategy.fuse_all_reduce_ops, strategy.sync_batch_norm);
  return std::hash<std::string>()(text);
}

}  // namespace

std::vector<FetchTarget> resolve_fetches(const Graph& program, const FetchList& fetches) {
  const std::lock_guard lock(program.mutex);
  std::vector<FetchTarget> targets;
  targets.reserve(fetches.size());
  for (const Fetch& fetch : fetches) {
    targets.push_back(
        std::visit([&](const auto& item) { return resolve_fetch(program, item); }, fetch));
  }
  return targets;
}

Compilation::Compilation(const Graph& program, const std::vector<FetchTarget>& fetches,
                         const BuildStrategy& strategy, const Backend& backend,
                         const CompileMode& mode,
                         FunctionRef<WeightFormat(const ir::Slot&)> format_of)
    : graph(program.clone()),
      assumptions(*graph),
      fetch_count(fetches.size()),
      inference(mode.inference) {
  if (mode.replicas) {
    sharding = std::make_shared<passes::Sharding>(
        passes::Sharding{.replicas = mode.replicas->total, .loss_name = mode.replicas->loss_name});
    passes::scale_loss_gradient(*graph, strategy, *sharding);
  }
  feeds = declared_feeds(*graph);
  append_fetches(*graph, fetches);
  passes.push_back({.name = "prune_to_fetches", .rewrites = prune_to_fetches(*graph)});
  if (inference) {
    passes.push_back(
        {.name = passes::kPruneForInference, .rewrites = inference->pruned + drop_writes(*graph)});
    inference->freeze(*graph);
  }
  for (const Node& node : graph->nodes) {
    if (node.is(ir::kInput)) feeds[feed_index(node.attrs.text("name"))].needed = true;
  }
  if (sharding) {
    fingerprint = fingerprint_of(*graph, strategy, backend);
    sharding->fetch_axes.resize(fetch_count);
  }
  if (format_of) passes::read_narrow_weights(*graph, format_of);
  const auto supports = [&](const Graph& in, const Node& node) {
    return ops::is_exchange(*node.op) || node.is(ops::kStoredCast) || backend.supports(in, node);
  };
  const passes::Mode pipeline{.sharding = sharding.get(),
                              .inference = inference ? &inference->switches : nullptr};
  std::ranges::move(passes::optimize(*graph, strategy, supports, pipeline),
                    std::back_inserter(passes));
  if (sharding) fetch_count = sharding->fetch_axes.size();
  slots = used_slots(*graph);
  if (!strategy.debug_graphviz_path.empty())
    write_text(strategy.debug_graphviz_path, ir::to_dot(*graph));
}

Compilation Compilation::for_replica(int rank) const {
  Compilation own = *this;
  if (sharding->owners.empty()) return own;
  const auto foreign_owner = [&](const ir::Slot& slot) -> const passes::Sharding::Owner* {
    const auto found = sharding->owners.find(slot.name);
    return found == sharding->owners.end() || found->second.rank == rank ? nullptr : &found->second;
  };
  own.graph = graph->clone();
  ir::keep_reachable(*own.graph, [&](const Node& node) {
    if (node.is(ir::kWrite)) return foreign_owner(*node.slot) == nullptr;
    return node.op->has(ir::kEffect) || ops::is_exchange(*node.op);
  });
  std::erase_if(own.slots, [&](const SlotSpec& spec) {
    const passes::Sharding::Owner* owner = foreign_owner(*spec.slot);
    if (owner == nullptr || owner->publishes) return false;
    ensure(own.graph->slot_use(spec.slot->name) == nullptr, "a replica needs another's state");
    return true;
  });
  return own;
}

std::size_t Compilation::feed_index(const std::string& name) const {
  const auto feed = std::ranges::lower_bound(feeds, name, {}, &FeedSpec::name);
  if (feed != feeds.end() && feed->name == name) return feed - feeds.begin();
  std::string known;
  for (const FeedSpec& spec : feeds) known += (known.empty() ? "'" : ", '") + spec.name + "'";
  fail("the program has no feed '{}'; it takes {}", name, known.empty() ? "none" : known);
}

FeedShapes Compilation::feed_shapes(const std::map<std::string, Ints>& by_name) const {
  FeedShapes shapes(feeds.size());
  for (const auto& [name, shape] : by_name) shapes[feed_index(name)] = &shape;
  return shapes;
}

FeedShapes Compilation::feed_shapes(const Feed& feed) const {
  FeedShapes shapes(feeds.size());
  for (const auto& [name, tensor] : feed) {
    const std::size_t index = feed_index(name);
    check_feed(feeds[index], tensor);
    shapes[index] = &tensor.shape();
  }
  return shapes;
}

Sizes Compilation::sizes_of(const FeedShapes& shapes, const SampleCounts& samples, int rank) const {
  Sizes sizes(feeds, shapes);
  if (sharding) sizes.define(passes::kIsFirstSymbol, rank == 0 ? 1 : 0);
  for (const auto& [symbol, counts] : samples) {
    sizes.define(passes::local_symbol(symbol), counts[rank]);
    sizes.define(passes::offset_symbol(symbol), std::reduce(counts.begin(), counts.begin() + rank));
  }
  return sizes;
}

std::size_t Compilation::slot_index(const std::string& name) const {
  const auto name_of = [](const SlotSpec& spec) -> const std::string& { return spec.slot->name; };
  return std::ranges::lower_bound(slots, name, {}, name_of) - slots.begin();
}

}  // namespace oarlock::runtime
