#include "oarlock/lazy.h"

#include "base/guard_stack.h"
#include "ir/builder.h"
#include "nn/lazy.h"
#include "oarlock/ops.h"

namespace oarlock {

/// The slots that were made under one guard, or under the guards inside it.
struct LazySlots {
  std::shared_ptr<LazySlots> outer;
  std::mutex mutex;
  std::vector<std::weak_ptr<ir::Slot>> slots;
};

namespace {

using ir::Access;

GuardStack<std::shared_ptr<LazySlots>>& lazy_guards() {
  static GuardStack<std::shared_ptr<LazySlots>> guards;
  return guards;
}

std::shared_ptr<LazySlots> innermost() { return lazy_guards().top().value_or(nullptr); }

/// Repeats a node in the current program. `copies` has the copy of each value before it.
Variables repeat(const ir::Node& node, const Variables& copies) {
  Variables inputs;
  for (const ir::ValueId input : node.inputs) inputs.push_back(copies[input]);
  if (node.is(ir::kRead)) return {ir::read_slot(node.slot)};
  if (!node.is(ir::kWrite)) return ir::emit_all(*node.op, inputs, node.attrs);
  ir::write_slot(node.slot, inputs.front());
  return {};
}

}  // namespace

bool under_lazy_guard() { return innermost() != nullptr; }

void defer_initializer(const ir::SlotPtr& slot) {
  const ir::BuildScope scope({.main = std::make_shared<ir::Graph>(), .initializing = true});
  const Variable value =
      ir::emit(ir::kIdentity, {slot->attr.initializer(slot->shape, slot->dtype)});
  const ir::Type type{slot->dtype, ir::to_shape(slot->shape)};
  if (value.dtype() != type.dtype || value.shape() != type.shape) {
    ir::refuse("initializer", {value}, "'{}' is {}", slot->name, ir::describe(type));
  }
  slot->first_value = value;
  for (auto guard = innermost(); guard; guard = guard->outer) {
    const std::lock_guard lock(guard->mutex);
    guard->slots.push_back(slot);
  }
}

void copy_initializer(const ir::SlotPtr& slot, ir::Graph& startup) {
  const ir::Graph& source = Access::graph(slot->first_value);
  const ir::BuildScope scope({.main = startup.shared_from_this(), .initializing = true});
  Variables copies(source.value_count());
  for (const ir::Node& node : source.nodes) {
    const Variables outputs = repeat(node, copies);
    for (std::size_t i = 0; i < outputs.size(); ++i) copies[node.outputs[i]] = outputs[i];
  }
  ir::write_slot(slot, cast(copies[Access::id(slot->first_value)], slot->dtype));
}

LazyGuard::LazyGuard() : made_(std::make_shared<LazySlots>()) {
  made_->outer = innermost();
  token_ = lazy_guards().push(made_);
}

LazyGuard::~LazyGuard() { close(); }

void LazyGuard::close() const { lazy_guards().pop(token_); }

Program LazyGuard::startup_program() const {
  const Program startup;
  const std::lock_guard lock(made_->mutex);
  for (const auto& known : made_->slots) {
    if (const ir::SlotPtr slot = known.lock()) copy_initializer(slot, Access::graph(startup));
  }
  return startup;
}

}  // namespace oarlock
