#include "oarlock/variable.h"

#include "base/error.h"
#include "ir/builder.h"
#include "ir/graph.h"
#include "ir/slot.h"

namespace oarlock {
namespace {

using ir::Access;

// Reads a variable's entry while no other thread adds to its program.
template <class Read>
auto inspect(const Variable& variable, Read read) {
  ir::Graph& graph = Access::graph(variable);
  const std::lock_guard lock(graph.mutex);
  return read(graph.values[Access::id(variable)], graph.producer(Access::id(variable)));
}

ir::SlotPtr slot_of(const Variable& variable) {
  return inspect(variable, [](const ir::Value&, const ir::Node* node) {
    return node != nullptr ? node->slot : nullptr;
  });
}

}  // namespace

Program Variable::program() const {
  return Access::program(Access::graph(*this).shared_from_this());
}

DType Variable::dtype() const {
  return inspect(*this, [](const ir::Value& value, auto) { return value.type.dtype; });
}

Shape Variable::shape() const {
  return inspect(*this, [](const ir::Value& value, auto) { return value.type.shape; });
}

std::int64_t Variable::rank() const {
  return inspect(*this, [](const ir::Value& value, auto) { return value.type.rank(); });
}

Dim Variable::dim(std::int64_t axis) const { return shape()[ir::checked_axis("dim", *this, axis)]; }

std::string Variable::name() const {
  return inspect(*this, [](const ir::Value& value, auto) { return value.name; });
}

void Variable::set_name(const std::string& name) const {
  if (name == this->name()) return;
  if (name.empty()) fail("a variable's name cannot be empty");
  if (is_data() || persistable()) fail("'{}' is a feed or state, and keeps its name", this->name());
  const std::lock_guard lock(graph_->mutex);
  graph_->rename(id_, name);
}

bool Variable::persistable() const { return slot_of(*this) != nullptr; }

bool Variable::is_data() const {
  return inspect(*this, [](const ir::Value&, const ir::Node* node) {
    return node != nullptr && node->is(ir::kInput);
  });
}

bool Variable::stop_gradient() const {
  if (const ir::SlotPtr slot = slot_of(*this)) return !slot->attr.trainable;
  return inspect(*this, [](const ir::Value& value, auto) { return value.stop_gradient; });
}

void Variable::set_stop_gradient(bool stop) const {
  if (const ir::SlotPtr slot = slot_of(*this)) {
    slot->attr.trainable = !stop;
  } else {
    inspect(*this, [&](ir::Value& value, auto) { value.stop_gradient = stop; });
  }
}

std::string to_string(const Variable& variable) {
  if (!variable.defined()) return "undefined";
  return variable.name() + ": " + ir::describe(ir::Type{variable.dtype(), variable.shape()});
}

Operand::Operand(const Variable& variable, Where where) {
  const CallSite note(where);
  if (variable.defined()) content_ = variable;
}

Operand::Operand(const Parameter& parameter, Where where) {
  const CallSite note(where);
  if (parameter.defined()) content_ = parameter.variable();
}

const std::string& Parameter::name() const { return Access::slot(*this)->name; }
const Ints& Parameter::shape() const { return Access::slot(*this)->shape; }
DType Parameter::dtype() const { return Access::slot(*this)->dtype; }
ParamAttr& Parameter::attr() const { return Access::slot(*this)->attr; }
bool Parameter::is_weight() const { return Access::slot(*this)->kind == ir::Slot::Kind::weight; }

Variable Parameter::variable() const {
  const ir::SlotPtr& slot = Access::slot(*this);
  const Variable stored = ir::read_slot(slot);
  // An optimizer updates the stored value.
  const bool is_overlaid = slot->overlay && ir::build_context().role == Role::forward;
  return is_overlaid ? slot->overlay->over(stored) : stored;
}

Variable data(const std::string& name, const Shape& shape, DType dtype, CallSite) {
  const ir::GraphPtr graph = ir::build_context().main;
  const std::lock_guard lock(graph->mutex);
  if (name.empty()) ir::refuse("data", {}, "a feed needs a name");
  if (graph->find(name) != ir::kNone) {
    ir::refuse("data", {}, "the program already has a variable '{}'", name);
  }
  Shape sizes = shape;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == -1) sizes[axis] = Dim::symbol(fmt::format("{}.{}", name, axis));
  }
  Variable feed = ir::emit(ir::kInput, {}, {{"name", name}, {"dtype", dtype}, {"shape", sizes}});
  graph->rename(Access::id(feed), name);
  feed.set_stop_gradient(true);
  return feed;
}

}  // namespace oarlock
