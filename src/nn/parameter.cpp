#include "oarlock/parameter.h"

#include "base/ints.h"
#include "ir/builder.h"
#include "ir/graph.h"
#include "oarlock/executor.h"
#include "oarlock/nn/initializer.h"
#include "oarlock/ops.h"
#include "runtime/state_table.h"

namespace oarlock {
namespace {

using ir::Access;

std::shared_ptr<ir::Cell> cell_of(const ir::Slot& slot) {
  return runtime::Access::table(global_scope())->bind(slot);
}

void build_initializer(ir::Graph& startup, const ir::SlotPtr& slot) {
  const ir::BuildScope scope({.main = startup.shared_from_this(), .initializing = true});
  ir::write_slot(slot, slot->attr.initializer(slot->shape, slot->dtype));
}

Parameter create(ir::Slot description) {
  for (const std::int64_t size : description.shape) {
    if (size < 0) {
      ir::refuse("parameter '" + description.name + "'", {}, "its shape {} has a negative size",
                 to_string(description.shape));
    }
  }
  const auto slot = std::make_shared<ir::Slot>(std::move(description));
  if (const ir::GraphPtr startup = ir::build_context().startup) {
    // Reading it now lists it among the program's variables, and finds a clash of names.
    ir::read_slot(slot);
    if (startup->slot_use(slot->name) == nullptr) build_initializer(*startup, slot);
  } else {
    slot->cell = std::make_shared<ir::Cell>();
    const Program own_startup;
    build_initializer(Access::graph(own_startup), slot);
    Executor().run(own_startup);
  }
  // The initializer may hold a large tensor, or an object of a language binding.
  slot->attr.initializer = nullptr;
  return Access::parameter(slot);
}

}  // namespace

Parameter create_parameter(const Ints& shape, DType dtype, const ParamAttr& attr,
                           const std::string& stem, CallSite) {
  ir::Slot slot{attr.name.empty() ? unique_name(stem) : attr.name, shape, dtype,
                ir::Slot::Kind::weight, attr};
  if (!attr.initializer) slot.attr.initializer = nn::initializer::XavierUniform();
  return create(std::move(slot));
}

Parameter create_state(const Ints& shape, DType dtype, double value, const std::string& name,
                       CallSite) {
  const auto fill = [value](const Ints& sizes, DType type) {
    return full(ir::to_shape(sizes), value, type);
  };
  return create({name.empty() ? unique_name("state") : name,
                 shape,
                 dtype,
                 ir::Slot::Kind::state,
                 {.initializer = fill, .trainable = false}});
}

void assign(const Operand& value, const Parameter& state) {
  const bool is_variable = std::holds_alternative<Variable>(value.content());
  ir::write_slot(
      Access::slot(state),
      is_variable ? value.variable() : full(ir::to_shape(state.shape()), value, state.dtype()));
}

Tensor Parameter::value() const {
  const Tensor stored = cell_of(*Access::slot(*this))->get();
  if (!stored.defined())
    ir::refuse("parameter '" + name() + "'", {},
               "it has no value in this scope; run the startup program first");
  return stored.clone();
}

void Parameter::set_value(const Tensor& value) const {
  runtime::check_state_type(name(), shape(), dtype(), value);
  cell_of(*Access::slot(*this))->set(value.clone());
}

}  // namespace oarlock
