#include "ir/builder.h"

#include <algorithm>

#include "base/error.h"
#include "base/guard_stack.h"
#include "base/ints.h"
#include "base/joined.h"
#include "ir/graph.h"
#include "ir/slot.h"

namespace oarlock {
namespace ir {
namespace {

struct Contexts {
  GuardStack<BuildContext> guards;
  GraphPtr main = std::make_shared<Graph>();
  GraphPtr startup = std::make_shared<Graph>();
  std::atomic<bool> always_static{false};
};

Contexts& contexts() {
  static Contexts instance;
  return instance;
}

BuildContext context_for(Graph& graph, Role role, std::uint64_t origin,
                         std::optional<Location> where) {
  BuildContext context = build_context();
  context.main = graph.shared_from_this();
  context.role = role;
  context.origin = origin;
  context.where = where;
  return context;
}

Location location_in(const BuildContext& context) {
  return context.where ? *context.where : current_location();
}

Types types_of(const Variables& variables) {
  Types types;
  for (const Variable& variable : variables) {
    if (variable.defined()) types.push_back({variable.dtype(), variable.shape()});
  }
  return types;
}

Types infer_slot_access(const Slot& slot, bool reads, Inference& op) {
  const Type type{slot.dtype, to_shape(slot.shape)};
  if (reads) return {type};
  if (op.in[0].dtype != slot.dtype || op.in[0].rank() != type.rank()) {
    fail("'{}' is {}", slot.name, describe(type));
  }
  op.unify(type.shape, op.shape(0), "the sizes of the state and its new value");
  return {};
}

Types run_shape_rule(const Node& node, Inference& op) {
  const auto count = static_cast<int>(op.in.size());
  if (count < node.op->min_inputs || count > node.op->max_inputs) {
    fail("it cannot take {} operands", count);
  }
  if (node.is(kRead) || node.is(kWrite)) {
    if (!node.slot) fail("it needs a slot");
    return infer_slot_access(*node.slot, node.is(kRead), op);
  }
  Types types = node.op->infer(op);
  for (const Type& type : types) {
    if (type.rank() > kMaxRank)
      fail("the result has {} axes; the limit is {}", type.rank(), kMaxRank);
    for (const Dim& size : type.shape) {
      if (size.is_known() && size.value() < 0) fail("{} has a negative size", describe(type));
    }
  }
  return types;
}

ValueId operand_id(const Graph& graph, const Variable& variable) {
  const ValueId id = resolve(graph, variable);
  if (graph.values[id].producer == kNone) {
    fail("the variable '{}' was pruned from this program, or fused away", graph.values[id].name);
  }
  return id;
}

Variables add_node(Node node, const Variables& inputs) {
  const BuildContext context = build_context();
  Graph& graph = *context.main;
  node.role = context.role;
  node.origin = context.origin;
  node.where = location_in(context);

  const std::lock_guard lock(graph.mutex);
  try {
    for (const Variable& input : inputs) node.inputs.push_back(operand_id(graph, input));
  } catch (const Error& error) {
    throw Error(complaint(node.op->name, types_of(inputs), error.what(), node.where));
  }
  for (Type& type : infer(graph, node)) {
    const std::string name =
        node.slot ? node.slot->name : fmt::format("{}_{}", node.op->name, graph.value_count());
    node.outputs.push_back(graph.add_value(std::move(type), name));
  }
  return Access::variables(graph, graph.nodes[graph.append(std::move(node))].outputs);
}

// Slots of one name share a value through the scope, so they must agree.
const Graph::SlotUse* matching_use(const Graph& graph, const SlotPtr& slot) {
  const Graph::SlotUse* use = graph.slot_use(slot->name);
  if (use == nullptr || use->slot == slot) return use;
  const Slot& other = *use->slot;
  if (other.cell != slot->cell || other.shape != slot->shape || other.dtype != slot->dtype) {
    refuse("parameter", {}, "this program already has a different one named '{}' ({}{})",
           slot->name, to_string(other.dtype), to_string(other.shape));
  }
  return use;
}

}  // namespace

BuildContext build_context() {
  Contexts& all = contexts();
  if (auto guarded = all.guards.top()) return *std::move(guarded);
  return {.main = all.main, .startup = all.always_static ? all.startup : nullptr};
}

std::uint64_t push_context(BuildContext context) {
  return contexts().guards.push(std::move(context));
}

void pop_context(std::uint64_t token) { contexts().guards.pop(token); }

BuildScope::BuildScope(Graph& graph, Role role) : BuildScope(context_for(graph, role, 0, {})) {}

BuildScope::BuildScope(Graph& graph, const Node& like)
    : BuildScope(context_for(graph, like.role, like.origin, like.where)) {}

Variables emit_all(const OpDef& op, const Variables& inputs, Attrs attrs) {
  Node node;
  node.op = &op;
  node.attrs = std::move(attrs);
  return add_node(std::move(node), inputs);
}

Variable emit(const OpDef& op, const Variables& inputs, Attrs attrs) {
  return emit_all(op, inputs, std::move(attrs)).front();
}

Types infer(const Graph& graph, Node& node) {
  Inference op(graph.types(node.inputs), node.attrs);
  try {
    Types types = run_shape_rule(node, op);
    node.requirements = std::move(op.requirements);
    return types;
  } catch (const InternalError&) {
    throw;
  } catch (const Error& error) {
    throw Error(complaint(node.op->name, op.in, error.what(), node.where));
  }
}

Variable read_slot(const SlotPtr& slot) {
  const GraphPtr graph = build_context().main;
  const std::lock_guard lock(graph->mutex);
  const Graph::SlotUse* use = matching_use(*graph, slot);
  if (use != nullptr && use->current != kNone) return Access::variable(*graph, use->current);
  if (use == nullptr && graph->find(slot->name) != kNone &&
      graph->producer(graph->find(slot->name)) != nullptr) {
    refuse("parameter", {}, "the program already has a variable '{}'", slot->name);
  }
  Node node;
  node.op = &kRead;
  node.slot = slot;
  Variables assigned;
  if (use != nullptr && use->written != kNone)
    assigned.push_back(Access::variable(*graph, use->written));
  return add_node(std::move(node), assigned).front();
}

void write_slot(const SlotPtr& slot, const Variable& value) {
  matching_use(*build_context().main, slot);
  Node node;
  node.op = &kWrite;
  node.slot = slot;
  add_node(std::move(node), {value});
}

std::string complaint(std::string_view op, const Types& inputs, std::string_view problem,
                      const Location& where) {
  const auto show = [](const Type& type) { return describe(type); };
  const std::string operands = inputs.empty() ? "" : "(" + joined(inputs, show) + ")";
  return fmt::format("{}{}: {}{}{}", op, operands, problem, where.file != nullptr ? "\n  at " : "",
                     describe(where));
}

void throw_refusal(std::string_view op, const Variables& inputs, fmt::string_view format,
                   fmt::format_args args) {
  throw Error(
      complaint(op, types_of(inputs), fmt::vformat(format, args), location_in(build_context())));
}

std::int64_t checked_axis(std::string_view op, const Variable& x, std::int64_t axis,
                          std::int64_t rank) {
  if (rank < 0) rank = x.rank();
  if (axis < -rank || axis >= rank) refuse(op, {x}, "there is no axis {} among {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Ints checked_axes(std::string_view op, const Variable& x, const Ints& axes, std::int64_t rank) {
  Ints result;
  for (const std::int64_t axis : axes) result.push_back(checked_axis(op, x, axis, rank));
  std::ranges::sort(result);
  if (std::ranges::adjacent_find(result) != result.end()) {
    refuse(op, {x}, "{} names an axis twice", to_string(axes));
  }
  return result;
}

}  // namespace ir

Program default_main_program() { return ir::Access::program(ir::build_context().main); }

Program default_startup_program() {
  const ir::GraphPtr guarded = ir::build_context().startup;
  return ir::Access::program(guarded ? guarded : ir::contexts().startup);
}

ProgramGuard::ProgramGuard(const Program& main, const std::optional<Program>& startup)
    : token_(ir::push_context({
          .main = ir::Access::graph(main).shared_from_this(),
          .startup =
              ir::Access::graph(startup.value_or(default_startup_program())).shared_from_this(),
      })) {}

ProgramGuard::~ProgramGuard() { ir::pop_context(token_); }

void enable_static(bool enabled) { ir::contexts().always_static = enabled; }

}  // namespace oarlock
