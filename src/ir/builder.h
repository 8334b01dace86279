#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "ir/op.h"

namespace oarlock::ir {

class Graph;

/// Where this thread's new nodes go, and how they are labelled.
struct BuildContext {
  std::shared_ptr<Graph> main;
  /// Null outside any program guard, where parameters get their values at once.
  std::shared_ptr<Graph> startup;
  Role role = Role::forward;
  std::uint64_t origin = 0;
  /// Replaces the user's current line.
  std::optional<Location> where;
  /// Draws then ignore the run counter, so a first value does not depend on when it is made.
  bool initializing = false;
};

BuildContext build_context();

/// Guards may end in any order, and on any thread, as Python's generators make them do.
std::uint64_t push_context(BuildContext context);
void pop_context(std::uint64_t token);

class BuildScope {
 public:
  explicit BuildScope(BuildContext context) : token_(push_context(std::move(context))) {}
  /// Builds into `graph` in the given role.
  BuildScope(Graph& graph, Role role);
  /// Builds into `graph` with the role, origin and line of `like`.
  BuildScope(Graph& graph, const Node& like);
  ~BuildScope() { pop_context(token_); }
  BuildScope(const BuildScope&) = delete;
  BuildScope& operator=(const BuildScope&) = delete;

 private:
  std::uint64_t token_;
};

/// Adds a node to the current program, with the types that its shape rule gives.
Variables emit_all(const OpDef& op, const Variables& inputs, Attrs attrs = {});
/// The same, returning the first output.
Variable emit(const OpDef& op, const Variables& inputs, Attrs attrs = {});

/// Runs the node's shape rule, and records its requirements on it.
Types infer(const Graph& graph, Node& node);

Variable read_slot(const std::shared_ptr<Slot>& slot);
void write_slot(const std::shared_ptr<Slot>& slot, const Variable& value);

/// "op(float32[B, 3], float32[4]): problem", and the user's line.
std::string complaint(std::string_view op, const Types& inputs, std::string_view problem,
                      const Location& where);

[[noreturn]] void throw_refusal(std::string_view op, const Variables& inputs,
                                fmt::string_view format, fmt::format_args args);

/// Refuses a call of a builder function, in the same form as a shape rule's refusal.
template <class... Args>
[[noreturn]] void refuse(std::string_view op, const Variables& inputs,
                         fmt::format_string<Args...> format, Args&&... args) {
  throw_refusal(op, inputs, format, fmt::make_format_args(args...));
}

/// Makes a negative axis count from the end of `rank` axes (by default those of `x`), or refuses
/// it.
std::int64_t checked_axis(std::string_view op, const Variable& x, std::int64_t axis,
                          std::int64_t rank = -1);
/// The same for a list, which comes back sorted and may not repeat an axis.
Ints checked_axes(std::string_view op, const Variable& x, const Ints& axes, std::int64_t rank = -1);

}  // namespace oarlock::ir
