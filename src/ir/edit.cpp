#include "ir/edit.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "ir/op.h"

namespace oarlock::ir {
namespace {

void for_each_distinct_read(const Graph& graph, FunctionRef<void(ValueId, NodeId)> visit) {
  std::vector<NodeId> last_reader(graph.values.size(), kNone);
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    for (const ValueId input : graph.nodes[id].inputs) {
      if (std::exchange(last_reader[input], id) != id) visit(input, id);
    }
  }
}

// Only an attribute can bring in a symbol that the node's inputs do not have.
void collect_symbols(const Node& node, std::set<std::string>& symbols) {
  node.attrs.map_dims([&](const Dim& dim) {
    if (dim.is_known()) return dim;
    return dim.substitute([&](const std::string& name) {
      symbols.insert(name);
      return Dim::symbol(name);
    });
  });
  for (const Node& inner : node.body) collect_symbols(inner, symbols);
}

void keep_feeds_that_give_sizes(const Graph& graph, std::vector<bool>& kept) {
  std::set<std::string> missing;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (kept[id]) collect_symbols(graph.nodes[id], missing);
  }
  for (const bool among_kept : {true, false}) {
    for (NodeId id = 0; id < graph.node_count(); ++id) {
      if (!graph.nodes[id].is(kInput) || kept[id] != among_kept) continue;
      for (const Dim& size : graph.nodes[id].attrs.dims("shape")) {
        if (missing.erase(size.symbol_name()) > 0) kept[id] = true;
      }
    }
  }
}

void reorder(Graph& graph, const std::vector<NodeId>& order) {
  std::deque<Node> nodes;
  for (const NodeId id : order) nodes.push_back(std::move(graph.nodes[id]));
  graph.nodes = std::move(nodes);
  graph.reindex();
}

}  // namespace

Readers::Readers(const Graph& graph) : starts_(graph.values.size() + 1) {
  for_each_distinct_read(graph, [&](ValueId value, NodeId) { ++starts_[value + 1]; });
  for (std::size_t i = 1; i < starts_.size(); ++i) starts_[i] += starts_[i - 1];
  readers_.resize(starts_.back());
  std::vector<std::int32_t> next = starts_;
  for_each_distinct_read(graph, [&](ValueId value, NodeId id) { readers_[next[value]++] = id; });
}

std::span<const NodeId> Readers::of(ValueId value) const {
  if (value + 1 >= std::ssize(starts_)) return {};
  return {readers_.begin() + starts_[value], readers_.begin() + starts_[value + 1]};
}

NodeId Readers::only(ValueId value) const {
  const auto readers = of(value);
  return readers.size() == 1 ? readers.front() : kNone;
}

void erase(Graph& graph, NodeId node) {
  for (const ValueId output : graph.nodes[node].outputs) {
    if (graph.values[output].producer == node) graph.values[output].producer = kNone;
  }
  graph.nodes[node] = Node();
}

void replace_input(Node& node, ValueId value, ValueId by) {
  std::ranges::replace(node.inputs, value, by);
  for (Node& inner : node.body) replace_input(inner, value, by);
}

void redefine(Graph& graph, ValueId value, ValueId source) {
  const NodeId old = graph.values[value].producer;
  const Node* like = old != kNone ? &graph.nodes[old] : graph.producer(source);
  ensure(like != nullptr, "a value is redefined from one that has no producer");
  Node alias;
  alias.op = &kIdentity;
  alias.inputs = {source};
  alias.outputs = {value};
  alias.role = like->role;
  alias.origin = like->origin;
  alias.where = like->where;
  if (old != kNone) {
    ensure(like->body.empty(), "an output of a fused node is redefined");
    const ValueId spare = graph.add_value(graph.type(value), graph.values[value].name + ".old");
    graph.values[spare].producer = old;
    *std::ranges::find(graph.nodes[old].outputs, value) = spare;
  }
  graph.append(std::move(alias));
}

void fuse(Graph& graph, std::vector<NodeId> members, NodeId at, Node fused) {
  fused.role = graph.nodes[at].role;
  fused.where = graph.nodes[at].where;
  fused.serial = next_serial();
  std::ranges::sort(members);
  for (const NodeId id : members) {
    Node& member = graph.nodes[id];
    if (member.body.empty()) fused.body.push_back(member);
    std::ranges::move(member.body, std::back_inserter(fused.body));
    erase(graph, id);
  }
  ensure(graph.nodes[at].op == nullptr, "a fused node must stand where a member stood");
  for (const ValueId output : fused.outputs) graph.values[output].producer = at;
  graph.nodes[at] = std::move(fused);
}

void unfuse(Graph& graph, FunctionRef<bool(const Node&)> chosen) {
  std::vector<bool> dissolve;
  for (const Node& node : graph.nodes) dissolve.push_back(!node.body.empty() && chosen(node));
  if (std::ranges::find(dissolve, true) == dissolve.end()) return;
  std::deque<Node> nodes;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (dissolve[id]) {
      std::ranges::move(graph.nodes[id].body, std::back_inserter(nodes));
    } else {
      nodes.push_back(std::move(graph.nodes[id]));
    }
  }
  graph.nodes = std::move(nodes);
  normalize(graph);
}

void unfuse_all(Graph& graph) {
  unfuse(graph, [](const Node&) { return true; });
}

void normalize(Graph& graph) {
  graph.reindex();
  enum class Mark : std::uint8_t { unseen, open, placed };
  std::vector<Mark> marks(graph.nodes.size(), Mark::unseen);
  std::vector<NodeId> order;
  struct Visit {
    NodeId node;
    std::size_t next_input;
  };
  std::vector<Visit> path;
  const auto enter = [&](NodeId id) {
    ensure(id != kNone, "a node reads a value that nothing defines");
    ensure(marks[id] != Mark::open, "a pass made a cycle");
    if (marks[id] == Mark::placed) return;
    marks[id] = Mark::open;
    path.push_back({id, 0});
  };
  for (NodeId root = 0; root < graph.node_count(); ++root) {
    if (graph.nodes[root].op != nullptr) enter(root);
    while (!path.empty()) {
      const NodeId id = path.back().node;
      const ValueIds& inputs = graph.nodes[id].inputs;
      if (path.back().next_input < inputs.size()) {
        enter(graph.values[inputs[path.back().next_input++]].producer);
      } else {
        marks[id] = Mark::placed;
        order.push_back(id);
        path.pop_back();
      }
    }
  }
  if (order.size() != graph.nodes.size() || !std::ranges::is_sorted(order)) reorder(graph, order);
}

std::int64_t keep_reachable(Graph& graph, FunctionRef<bool(const Node&)> is_root) {
  normalize(graph);
  std::vector<bool> kept(graph.nodes.size());
  for (NodeId id = graph.node_count() - 1; id >= 0; --id) {
    if (!kept[id] && !is_root(graph.nodes[id])) continue;
    kept[id] = true;
    for (const ValueId input : graph.nodes[id].inputs) kept[graph.values[input].producer] = true;
  }
  keep_feeds_that_give_sizes(graph, kept);
  std::vector<NodeId> order;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (kept[id]) order.push_back(id);
  }
  const std::int64_t dropped = graph.node_count() - std::ssize(order);
  if (dropped > 0) reorder(graph, order);
  return dropped;
}

std::int64_t remove_dead_nodes(Graph& graph) {
  return keep_reachable(graph, [](const Node& node) { return node.op->has(kEffect); });
}

}  // namespace oarlock::ir
