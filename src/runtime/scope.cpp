#include "oarlock/scope.h"

#include "base/error.h"
#include "base/guard_stack.h"
#include "base/ints.h"
#include "runtime/state_table.h"

namespace oarlock {
namespace runtime {
namespace {

void check_type(const std::string& name, const Cell::Type& wanted, const Cell::Type& given) {
  if (given.shape != wanted.shape || given.dtype != wanted.dtype) {
    fail("'{}' is {}{}, but its value is {}{}", name, to_string(wanted.dtype),
         to_string(wanted.shape), to_string(given.dtype), to_string(given.shape));
  }
}

}  // namespace

std::shared_ptr<Cell> StateTable::bind(const ir::Slot& slot) {
  const std::lock_guard lock(mutex_);
  if (entries_.size() >= next_sweep_) {
    std::erase_if(entries_, [](const auto& item) {
      return !item.second.kept && item.second.bound.expired();
    });
    next_sweep_ = 2 * entries_.size() + 1;
  }
  Entry& entry = entries_[slot.name];
  if (!slot.cell && !entry.kept) entry.kept = std::make_shared<Cell>();
  entry.bound = slot.cell ? slot.cell : entry.kept;
  return slot.cell ? slot.cell : entry.kept;
}

std::shared_ptr<Cell> StateTable::find(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const auto entry = entries_.find(name);
  if (entry == entries_.end()) return nullptr;
  const auto bound = entry->second.bound.lock();
  return bound ? bound : entry->second.kept;
}

std::vector<std::string> StateTable::names() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> result;
  for (const auto& item : entries_) result.push_back(item.first);
  return result;
}

void check_state_type(const std::string& name, const Ints& shape, DType dtype,
                      const Tensor& value) {
  if (!value.defined()) fail("the value for '{}' holds nothing", name);
  check_type(name, {shape, dtype}, {value.shape(), value.dtype()});
}

void check_state_type(const ir::Slot& slot, const Cell& cell) {
  if (cell.fits(slot.shape, slot.dtype)) return;
  if (const auto type = cell.type()) check_type(slot.name, {slot.shape, slot.dtype}, *type);
}

}  // namespace runtime

namespace {

GuardStack<Scope>& scope_guards() {
  static GuardStack<Scope> guards;
  return guards;
}

}  // namespace

Scope::Scope() : table_(std::make_shared<runtime::StateTable>()) {}

bool Scope::has(const std::string& name) const {
  const auto cell = table_->find(name);
  return cell && cell->has_value();
}

std::vector<std::string> Scope::names() const {
  std::vector<std::string> result = table_->names();
  std::erase_if(result, [&](const std::string& name) { return !has(name); });
  return result;
}

Tensor Scope::get(const std::string& name) const {
  const auto cell = table_->find(name);
  const Tensor value = cell ? cell->get() : Tensor();
  if (!value.defined())
    fail("'{}' has no value in this scope; run the startup program first", name);
  return value.clone();
}

void Scope::set(const std::string& name, const Tensor& value) const {
  auto cell = table_->find(name);
  const Cell::Type type =
      (cell ? cell->type() : std::nullopt).value_or(Cell::Type{value.shape(), value.dtype()});
  runtime::check_state_type(name, type.shape, type.dtype, value);
  if (!cell) cell = table_->bind({.name = name});
  cell->set(value.clone());
}

Scope global_scope() {
  static const Scope process_scope;
  return scope_guards().top().value_or(process_scope);
}

ScopeGuard::ScopeGuard(const Scope& scope) : token_(scope_guards().push(scope)) {}

ScopeGuard::~ScopeGuard() { scope_guards().pop(token_); }

}  // namespace oarlock
