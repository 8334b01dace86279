#include "oarlock/parameter.h"

#include "base/host_tensors.h"
#include "base/ints.h"
#include "device/cell.h"
#include "ir/builder.h"
#include "ir/graph.h"
#include "nn/lazy.h"
#include "nn/state.h"
#include "oarlock/executor.h"
#include "oarlock/nn/initializer.h"
#include "oarlock/ops.h"
#include "runtime/state_table.h"

namespace oarlock {
namespace {

using ir::Access;

std::shared_ptr<Cell> cell_of(const ir::Slot& slot) {
  return runtime::Access::table(global_scope())->bind(slot);
}

void build_initializer(ir::Graph& startup, const ir::SlotPtr& slot) {
  if (slot->first_value.defined()) return copy_initializer(slot, startup);
  const ir::BuildScope scope({.main = startup.shared_from_this(), .initializing = true});
  ir::write_slot(slot, slot->attr.initializer(slot->shape, slot->dtype));
}

Parameter create(ir::Slot description, bool lazy) {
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
    slot->startup = startup;
    if (const auto* namesake = startup->slot_use(slot->name)) {
      slot->first_value = namesake->slot->first_value;
    } else {
      if (lazy) defer_initializer(slot);
      build_initializer(*startup, slot);
    }
  } else {
    slot->cell = std::make_shared<Cell>();
    if (lazy) {
      defer_initializer(slot);
    } else {
      const Program own_startup;
      build_initializer(Access::graph(own_startup), slot);
      Executor().run(own_startup);
    }
  }
  // The initializer may hold a large tensor, or an object of a language binding.
  slot->attr.initializer = nullptr;
  return Access::parameter(slot);
}

ir::Slot describe_state(const std::string& name, const Ints& shape, DType dtype,
                        const Initializer& initializer) {
  return {
      name, shape, dtype, ir::Slot::Kind::state, {.initializer = initializer, .trainable = false}};
}

[[noreturn]] void refuse_missing_value(const ir::Slot& slot) {
  ir::refuse("parameter '" + slot.name + "'", {}, "{}",
             slot.first_value.defined()
                 ? "it was made under a LazyGuard and has no value yet; call initialize(), load a "
                   "value, or run a program that uses it"
                 : "it has no value in this scope; run the startup program first");
}

}  // namespace

Parameter create_parameter(const Ints& shape, DType dtype, const ParamAttr& attr,
                           const std::string& stem, CallSite) {
  ir::Slot slot{attr.name.empty() ? unique_name(stem) : attr.name, shape, dtype,
                ir::Slot::Kind::weight, attr};
  if (!attr.initializer) slot.attr.initializer = nn::initializer::XavierUniform();
  return create(std::move(slot), under_lazy_guard());
}

Parameter create_state(const Ints& shape, DType dtype, double value, const std::string& name,
                       CallSite) {
  return create(describe_state(name.empty() ? unique_name("state") : name, shape, dtype,
                               nn::initializer::Constant(value)),
                under_lazy_guard());
}

Parameter create_state_beside(const Parameter& owner, const std::string& name, const Ints& shape,
                              DType dtype, const Initializer& initializer) {
  const ir::Slot& slot = *Access::slot(owner);
  ir::BuildContext context = ir::build_context();
  if (slot.cell) context.startup = nullptr;
  const ir::BuildScope scope(context);
  const bool waits = slot.first_value.defined() && !(slot.cell && owner.is_initialized());
  return create(describe_state(unique_name(slot.name + "_" + name), shape, dtype,
                               initializer ? initializer : nn::initializer::Constant(0)),
                waits || under_lazy_guard());
}

void assign(const Operand& value, const Parameter& state) {
  const bool is_variable = std::holds_alternative<Variable>(ir::Access::content(value));
  ir::write_slot(
      Access::slot(state),
      is_variable ? value.variable() : full(ir::to_shape(state.shape()), value, state.dtype()));
}

Tensor Parameter::value() const {
  const Tensor stored = cell_of(*Access::slot(*this))->get();
  if (!stored.defined()) refuse_missing_value(*slot_);
  return stored.clone();
}

bool Parameter::is_initialized() const { return cell_of(*Access::slot(*this))->has_value(); }

void Parameter::initialize() const {
  if (is_initialized()) return;
  if (!slot_->first_value.defined()) refuse_missing_value(*slot_);
  cell_of(*slot_)->set(runtime::first_value(*slot_, global_scope()));
}

void Parameter::set_value(const Tensor& value) const { adopt_value(*this, value.clone()); }

void adopt_value(const Parameter& parameter, const Tensor& value) {
  runtime::check_state_type(parameter.name(), parameter.shape(), parameter.dtype(), value);
  cell_of(*Access::slot(parameter))->set(value);
}

Tensor stored_value(const Parameter& parameter) {
  return cell_of(*Access::slot(parameter))->stored();
}

bool stays_narrow(const Parameter& parameter, DType loaded) {
  return is_half(loaded) && parameter.dtype() == float32 && parameter.is_weight() &&
         parameter.shape().size() > 1;
}

void adopt_loaded_value(const Parameter& parameter, const Tensor& value) {
  const auto cell = cell_of(*Access::slot(parameter));
  if (stays_narrow(parameter, value.dtype())) return cell->set_narrow(value);
  // A checkpoint holds a narrow weight in float32. Resuming must not widen it, or the run would go
  // on with other kernels.
  if (cell->format().is_narrow() && same_bytes(cell->get(), value)) return;
  adopt_value(parameter, value);
}

}  // namespace oarlock
