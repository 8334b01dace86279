#include "runtime/worker.h"

#include <algorithm>
#include <span>

#include "base/error.h"
#include "base/ints.h"
#include "runtime/state_table.h"

namespace oarlock::runtime {
namespace {

Tensor allocate_tensor(const Backend& backend, const TensorDesc& desc) {
  const auto memory = backend.allocate(desc.bytes());
  return Tensor::borrow(memory.get(), desc.shape, desc.dtype, memory);
}

// A run that changes a weight either refreshes its 16-bit copy or leaves it without one.
void settle_written_cells(const Compilation& compilation, const Cells& cells,
                          std::span<const Tensor> values) {
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const SlotSpec& spec = compilation.slots[i];
    if (spec.slot->master) {
      cells[i]->set_narrowed(values[i], values[spec.master]);
    } else if (spec.written) {
      cells[i]->overwritten(values[i]);
    }
  }
}

}  // namespace

Tensor value_by_default(const ir::Slot& slot, const Scope& scope) {
  if (slot.first_value.defined()) return first_value(slot, scope);
  if (slot.kind != ir::Slot::Kind::run_counter) {
    fail("'{}' has no value in this scope; run the startup program first", slot.name);
  }
  return Tensor(slot.shape, slot.dtype);
}

FeedShapes Worker::bind_feeds(const Compilation& compilation, const Feed& feed, Held& held) {
  FeedShapes shapes(compilation.feeds.size());
  bindings_.feeds.assign(shapes.size(), nullptr);
  for (const auto& [name, tensor] : feed) {
    const std::size_t index = compilation.feed_index(name);
    check_feed(compilation.feeds[index], tensor);
    const bool aligned =
        reinterpret_cast<std::uintptr_t>(tensor.data()) % size_of(tensor.dtype()) == 0;
    bindings_.feeds[index] = aligned ? tensor.data() : held.emplace_back(tensor.clone()).data();
    shapes[index] = &tensor.shape();
  }
  return shapes;
}

void Worker::add_need(const Compilation& compilation, const Plan& plan, const Cells& cells,
                      MemoryNeed& need) const {
  // The old arena is freed first.
  const std::int64_t growth = std::max<std::int64_t>(plan.report().arena_bytes - arena_bytes_, 0);
  need.arena = checked_add(need.arena, growth);
  for (const TensorDesc& desc : plan.fetches())
    need.results = checked_add(need.results, desc.bytes());
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const ir::Slot& slot = *compilation.slots[i].slot;
    if (slot.master ? !cells[i]->narrowed().defined() : !cells[i]->has_value())
      need.add_state(slot);
  }
}

void Worker::expect_room(const Compilation& compilation, const Plan& plan,
                         const Cells& cells) const {
  MemoryNeed need;
  add_need(compilation, plan, cells, need);
  need.expect_available(compilation);
}

std::vector<Tensor> Worker::run(const Compilation& compilation, const Plan& plan,
                                const Cells& cells, const Scope& scope, Held& held,
                                std::vector<KernelTime>* times) {
  if (plan.report().arena_bytes > arena_bytes_) expect_room(compilation, plan, cells);
  const auto first_values = bind_slots(compilation, plan, cells, scope, held);
  std::vector<Tensor> results;
  bindings_.fetches.clear();
  for (const TensorDesc& desc : plan.fetches()) {
    bindings_.fetches.push_back(results.emplace_back(allocate_tensor(backend_, desc)).data());
  }
  reserve_arena(plan.report().arena_bytes);
  plan.run(bindings_, addresses_, times);
  for (const auto& [cell, value] : first_values) cell->set(value);
  settle_written_cells(compilation, cells, std::span(held).last(cells.size()));
  return results;
}

// Returns the buffers of slots that had none. They enter the scope only if the step succeeds.
std::vector<std::pair<ir::Cell*, Tensor>> Worker::bind_slots(const Compilation& compilation,
                                                             const Plan& plan, const Cells& cells,
                                                             const Scope& scope, Held& held) {
  std::vector<std::pair<ir::Cell*, Tensor>> first_values;
  const std::size_t first = held.size();
  held.reserve(first + cells.size());
  bindings_.slots.clear();
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const SlotSpec& spec = compilation.slots[i];
    const ir::Slot& slot = *spec.slot;
    Tensor& value = held.emplace_back();
    if (slot.master) {
      value = cells[i]->narrowed();
      if (value.dtype() != slot.dtype) value = held[first + spec.master].converted(slot.dtype);
    } else {
      value = spec.read ? cells[i]->get() : cells[i]->own();
    }
    if (!value.defined() || value.shape() != slot.shape || value.dtype() != slot.dtype) {
      if (spec.read && value.defined()) check_state_type(slot.name, slot.shape, slot.dtype, value);
      if (first_values.empty()) expect_room(compilation, plan, cells);
      value = spec.read ? value_by_default(slot, scope)
                        : allocate_tensor(backend_, TensorDesc::row_major(slot.dtype, slot.shape));
      first_values.emplace_back(cells[i].get(), value);
    }
    bindings_.slots.push_back(value.data());
  }
  return first_values;
}

void Worker::reserve_arena(std::int64_t bytes) {
  if (arena_ && bytes <= arena_bytes_) return;
  arena_.reset();  // first, so that the two never exist together
  arena_bytes_ = 0;
  arena_ = backend_.allocate(bytes);
  arena_bytes_ = bytes;
  bindings_.arena = arena_.get();
}

}  // namespace oarlock::runtime
