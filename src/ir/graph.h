#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "ir/node.h"

namespace oarlock::ir {

/// A position in `Graph::nodes`. It holds until the graph is next normalised.
using NodeId = std::int32_t;
inline constexpr std::int32_t kNone = -1;

struct Value {
  Type type;
  std::string name;
  /// Unique in the process; clones keep it, which is how a Variable is recognised in them.
  std::uint64_t serial = 0;
  /// kNone once the value has been pruned, or lives only inside a fused node.
  NodeId producer = kNone;
  bool stop_gradient = false;
};

/// One use of a gradient rule, so that a pass that replaces forward nodes can replace their
/// gradients too. kNone stands where there was no gradient.
struct GradientRecord {
  /// The forward node's serial, and the origin of the nodes that the rule made.
  std::uint64_t forward = 0;
  ValueIds output_gradients;
  /// What this node alone adds to the gradient of each input.
  ValueIds input_gradients;
};

/// A program: SSA nodes in topological order. Adding to it never moves a node or a value.
/// Always owned by a shared_ptr, since Variables hold one.
class Graph : public std::enable_shared_from_this<Graph> {
 public:
  Graph();
  ~Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  std::shared_ptr<Graph> clone() const;

  const Type& type(ValueId value) const { return values[value].type; }
  Types types(const ValueIds& ids) const;
  /// Null if no node defines the value.
  const Node* producer(ValueId value) const;
  NodeId node_count() const { return static_cast<NodeId>(nodes.size()); }
  ValueId value_count() const { return static_cast<ValueId>(values.size()); }

  /// A value that no node defines yet, named `name` or, if that is taken, something like it.
  ValueId add_value(Type type, const std::string& name);
  /// Adds a node at the end, and makes it its outputs' producer.
  NodeId append(Node node);

  /// kNone if no value has the name.
  ValueId find(const std::string& name) const;
  /// `name` if it is free, or else `name` with a number.
  std::string free_name(const std::string& name) const;
  void rename(ValueId value, const std::string& name);

  /// What the builder needs to know of a slot that the program uses.
  struct SlotUse {
    std::shared_ptr<Slot> slot;
    /// The latest `read`, if no `write` has come since.
    ValueId current = kNone;
    ValueId written = kNone;
  };
  /// Null if the program does not use the slot.
  const SlotUse* slot_use(const std::string& name) const;

  /// Rebuilds producers and slot uses, after `nodes` was changed by other means than `append`.
  void reindex();

  std::deque<Node> nodes;
  std::deque<Value> values;
  std::vector<GradientRecord> gradient_records;
  /// The slot that counts this program's runs, once a random op needs it.
  std::shared_ptr<Slot> run_counter;
  /// Goes up with each change, so that plans of an older graph are not reused.
  std::atomic<std::uint64_t> version{0};
  /// Lets one thread add ops while another compiles.
  mutable std::recursive_mutex mutex;

 private:
  void index(NodeId id);

  std::unordered_map<std::string, ValueId> names_;
  std::unordered_map<std::string, SlotUse> slot_uses_;
};

using GraphPtr = std::shared_ptr<Graph>;

/// Opens the public handles to the library.
struct Access {
  static Variable variable(Graph& graph, ValueId id);
  static Variables variables(Graph& graph, const ValueIds& ids);
  /// An error if the variable is undefined.
  static Graph& graph(const Variable& variable);
  static ValueId id(const Variable& variable) { return variable.id_; }

  static const Operand::Content& content(const Operand& operand) { return operand.content_; }

  static Program program(GraphPtr graph) { return Program(std::move(graph)); }
  static Graph& graph(const Program& program) { return *program.graph_; }

  static Parameter parameter(std::shared_ptr<Slot> slot);
  /// An error if the parameter is undefined.
  static const std::shared_ptr<Slot>& slot(const Parameter& parameter);
};

/// The id of `variable`, which must come from `graph` or share it through a clone. The value may
/// have no producer there.
ValueId resolve(const Graph& graph, const Variable& variable);

}  // namespace oarlock::ir
