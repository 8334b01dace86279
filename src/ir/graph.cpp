#include "ir/graph.h"

#include "base/error.h"
#include "ir/op.h"
#include "ir/slot.h"

namespace oarlock::ir {

Node::Node() = default;
Node::Node(const Node&) = default;
Node::Node(Node&&) noexcept = default;
Node& Node::operator=(const Node&) = default;
Node& Node::operator=(Node&&) noexcept = default;
Node::~Node() = default;

std::uint64_t next_serial() {
  static std::atomic<std::uint64_t> last{0};
  return ++last;
}

Graph::Graph() = default;
Graph::~Graph() = default;

GraphPtr Graph::clone() const {
  const std::lock_guard lock(mutex);
  auto copy = std::make_shared<Graph>();
  copy->nodes = nodes;
  copy->values = values;
  copy->gradient_records = gradient_records;
  copy->run_counter = run_counter;
  copy->names_ = names_;
  copy->slot_uses_ = slot_uses_;
  return copy;
}

Types Graph::types(const ValueIds& ids) const {
  Types result;
  result.reserve(ids.size());
  for (const ValueId id : ids) result.push_back(type(id));
  return result;
}

const Node* Graph::producer(ValueId value) const {
  const NodeId id = values[value].producer;
  return id == kNone ? nullptr : &nodes[id];
}

ValueId Graph::add_value(Type type, const std::string& name) {
  const ValueId id = value_count();
  values.push_back({.type = std::move(type), .name = free_name(name), .serial = next_serial()});
  names_[values.back().name] = id;
  return id;
}

NodeId Graph::append(Node node) {
  if (node.serial == 0) node.serial = next_serial();
  nodes.push_back(std::move(node));
  index(node_count() - 1);
  ++version;
  return node_count() - 1;
}

ValueId Graph::find(const std::string& name) const {
  const auto entry = names_.find(name);
  return entry == names_.end() ? kNone : entry->second;
}

std::string Graph::free_name(const std::string& name) const {
  std::string candidate = name;
  for (ValueId number = value_count(); names_.contains(candidate); ++number) {
    candidate = name + "_" + std::to_string(number);
  }
  return candidate;
}

void Graph::rename(ValueId value, const std::string& name) {
  if (values[value].name == name) return;
  if (!names_.emplace(name, value).second) fail("the program already has a variable '{}'", name);
  names_.erase(values[value].name);
  values[value].name = name;
  ++version;
}

const Graph::SlotUse* Graph::slot_use(const std::string& name) const {
  const auto entry = slot_uses_.find(name);
  return entry == slot_uses_.end() ? nullptr : &entry->second;
}

void Graph::reindex() {
  for (Value& value : values) value.producer = kNone;
  slot_uses_.clear();
  for (NodeId id = 0; id < node_count(); ++id) index(id);
  ++version;
}

void Graph::index(NodeId id) {
  const Node& node = nodes[id];
  for (const ValueId output : node.outputs) values[output].producer = id;
  if (!node.slot) return;
  SlotUse& use = slot_uses_[node.slot->name];
  use.slot = node.slot;
  if (node.is(kWrite)) {
    use.current = kNone;
    use.written = node.inputs.front();
  } else if (node.inputs.empty() || node.inputs.front() == use.written) {
    // Any other read follows a write that was pruned, and so differs from the slot.
    use.current = node.output();
  }
}

Variable Access::variable(Graph& graph, ValueId id) {
  Variable result;
  result.graph_ = graph.shared_from_this();
  result.id_ = id;
  return result;
}

Variables Access::variables(Graph& graph, const ValueIds& ids) {
  Variables result;
  result.reserve(ids.size());
  for (const ValueId id : ids) result.push_back(variable(graph, id));
  return result;
}

Graph& Access::graph(const Variable& variable) {
  if (!variable.defined()) fail("the variable is undefined: nothing was assigned to it");
  return *variable.graph_;
}

Parameter Access::parameter(SlotPtr slot) {
  Parameter result;
  result.slot_ = std::move(slot);
  return result;
}

const SlotPtr& Access::slot(const Parameter& parameter) {
  if (!parameter.defined()) fail("the parameter is undefined: nothing was assigned to it");
  return parameter.slot_;
}

ValueId resolve(const Graph& graph, const Variable& variable) {
  const Graph& home = Access::graph(variable);
  const ValueId id = Access::id(variable);
  if (&home == &graph) return id;
  const Value* original = nullptr;
  {
    const std::lock_guard lock(home.mutex);
    original = &home.values[id];
  }
  if (id >= graph.value_count() || graph.values[id].serial != original->serial) {
    fail("the variable '{}' belongs to another program; build and fetch it in its own",
         original->name);
  }
  return id;
}

}  // namespace oarlock::ir
