#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "ir/attrs.h"
#include "ir/location.h"
#include "oarlock/program.h"

namespace oarlock::ir {

struct OpDef;
struct Slot;

/// A value keeps its id through every clone and pass.
using ValueId = std::int32_t;
using ValueIds = std::vector<ValueId>;

/// What an op assumed of symbolic sizes. It is checked when the feeds' shapes are known.
struct Requirement {
  enum class Relation : std::uint8_t { equal, at_least };
  Dim left;
  Relation relation = Relation::equal;
  Dim right;
  /// What the two sizes are, such as "the inner sizes". A literal.
  const char* what = "";
};

struct Node {
  Node();
  Node(const Node&);
  Node(Node&&) noexcept;
  Node& operator=(const Node&);
  Node& operator=(Node&&) noexcept;
  ~Node();

  bool is(const OpDef& def) const { return op == &def; }
  ValueId output() const { return outputs.front(); }

  /// Null once a pass has erased the node.
  const OpDef* op = nullptr;
  ValueIds inputs;
  ValueIds outputs;
  Attrs attrs;
  Role role = Role::forward;
  Location where;
  /// Unique in the process; clones keep it.
  std::uint64_t serial = 0;
  /// For a backward node, the serial of the node whose gradient rule made it; otherwise 0.
  std::uint64_t origin = 0;
  std::vector<Requirement> requirements;
  /// For `read` and `write`.
  std::shared_ptr<Slot> slot;
  /// For a fused node, the nodes that it replaced, which are its meaning. They read its inputs and
  /// define its outputs under the same ids, and are never fused nodes themselves.
  std::vector<Node> body;
};

std::uint64_t next_serial();

}  // namespace oarlock::ir
