#include "runtime/worker.h"

#include <algorithm>

#include "base/error.h"
#include "base/ints.h"
#include "base/memory.h"
#include "runtime/inference.h"
#include "runtime/state_table.h"

namespace oarlock::runtime {
namespace {

std::int64_t bytes_of(const Tensor& tensor) { return static_cast<std::int64_t>(tensor.bytes()); }

std::vector<KernelTime> kernel_times(const std::vector<double>& marks) {
  std::vector<KernelTime> times;
  for (std::size_t i = 0; i + 1 < marks.size(); i += 2)
    times.push_back({marks[i] - marks.front(), marks[i + 1] - marks[i]});
  return times;
}

}  // namespace

Tensor value_by_default(const ir::Slot& slot, const Scope& scope) {
  if (slot.first_value.defined()) return first_value(slot, scope);
  if (slot.kind != ir::Slot::Kind::run_counter) {
    fail("'{}' has no value in this scope; run the startup program first", slot.name);
  }
  return Tensor(slot.shape, slot.dtype);
}

Worker::Worker(const Backend& backend, Communicator* communicator)
    : backend_(backend), device_(backend.device()), stream_(backend.make_stream()) {
  if (communicator != nullptr) collectives_ = backend.make_collectives(*stream_, *communicator);
}

void Worker::add_need(const Compilation& compilation, PreparedPlan& prepared, const Cells* cells,
                      MemoryNeed& need) const {
  // The old arena is freed first.
  const std::int64_t growth = prepared.plan.report().arena_bytes - arena_.bytes();
  need.arena = checked_add(need.arena, std::max<std::int64_t>(growth, 0));
  for (const TensorDesc& desc : prepared.plan.fetches())
    need.results = checked_add(need.results, desc.bytes());
  if (cells == nullptr) return;
  need.derived = checked_add(need.derived, prepared.prologue.missing_bytes(*cells));
  for (std::size_t i = 0; i < cells->size(); ++i) {
    if (!(*cells)[i]->is_on(device_)) need.add_state(*compilation.slots[i].slot);
  }
}

void Worker::expect_room(const Compilation& compilation, PreparedPlan& prepared,
                         const Cells& cells) const {
  MemoryNeed need;
  add_need(compilation, prepared, &cells, need);
  need.expect_available(compilation, device_);
}

std::vector<Tensor> Worker::run(const Compilation& compilation, PreparedPlan& prepared,
                                const Feed& feed, const Cells& cells, const Scope& scope,
                                std::vector<KernelTime>* times) {
  const Plan& plan = prepared.plan;
  if (!arena_.defined() || plan.report().arena_bytes > arena_.bytes())
    expect_room(compilation, prepared, cells);
  Held held;
  bind_slots(compilation, prepared, cells, scope, held);
  std::vector<Tensor> results;
  for (const TensorDesc& desc : plan.fetches())
    results.push_back(Tensor::uninitialized(desc.shape, desc.dtype));
  bind_transfers(compilation, feed, results, held);
  reserve(arena_, plan.report().arena_bytes);
  reserve(device_status_, sizeof(StepStatus));
  bindings_.arena = arena_.address();
  bindings_.status = device_status_.address();

  const auto note_writes = [&] {
    for (std::size_t i = 0; i < cells.size(); ++i) {
      if (compilation.slots[i].written && !std::ranges::binary_search(held.new_slots, i))
        cells[i]->overwritten(held.slots[i]);
    }
  };
  std::unique_lock<std::mutex> deriving;
  if (!prepared.prologue.bind(cells, held.versions, bindings_) && compilation.inference) {
    deriving = std::unique_lock(compilation.inference->deriving);
    prepared.prologue.bind(cells, held.versions, bindings_);
  }
  try {
    backend_.execute([&] { run_step(compilation, prepared, feed, results, times != nullptr); });
  } catch (...) {
    // Queued work may still use the memory that is held here, and some may have written state.
    stream_->synchronize();
    stream_->take_times();
    prepared.prologue.finish(false);
    note_writes();
    throw;
  }
  prepared.prologue.finish(!status_.failed());
  if (times != nullptr) *times = kernel_times(stream_->take_times());
  if (status_.check == StepStatus::kFailedOnAnotherReplica) throw StepRefused("");
  if (status_.failed()) throw StepRefused(plan.describe(status_));

  note_writes();
  for (const std::size_t i : held.new_slots) {
    const ir::Slot& slot = *compilation.slots[i].slot;
    cells[i]->set(held.slots[i], {slot.shape, slot.dtype});
  }
  return results;
}

void Worker::run_step(const Compilation& compilation, PreparedPlan& prepared, const Feed& feed,
                      const std::vector<Tensor>& results, bool timed) {
  static constexpr StepStatus kPassed;
  const bool copies = !device_.shares_host_memory();
  stream_->upload(bindings_.status, &kPassed, sizeof(kPassed));
  for (std::size_t i = 0; copies && i < compilation.feeds.size(); ++i) {
    if (!compilation.feeds[i].needed) continue;
    const Tensor& value = feed.at(compilation.feeds[i].name);
    stream_->upload(bindings_.feeds[i], value.data(), bytes_of(value));
  }
  prepared.prologue.launch(*stream_, bindings_, arena_.bytes(), timed);
  prepared.plan.launch(*stream_, collectives_.get(), bindings_, addresses_, timed);
  for (std::size_t i = 0; copies && i < results.size(); ++i)
    stream_->download(results[i].data(), bindings_.fetches[i], bytes_of(results[i]));
  stream_->download(&status_, bindings_.status, sizeof(status_));
  stream_->synchronize();
}

void Worker::bind_slots(const Compilation& compilation, PreparedPlan& prepared, const Cells& cells,
                        const Scope& scope, Held& held) {
  held.slots.reserve(cells.size());
  held.versions.reserve(cells.size());
  bindings_.slots.clear();
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const SlotSpec& spec = compilation.slots[i];
    const ir::Slot& slot = *spec.slot;
    Cell& cell = *cells[i];
    // A value that is only overwritten is neither collected from replicas nor moved here.
    Cell::Resident value;
    if (spec.read || (!cell.copies() && cell.is_on(device_)))
      value = cell.on(device_, slot.shape, slot.dtype);
    if (!value.buffer.defined()) {
      if (spec.read) check_state_type(slot, cell);
      if (held.new_slots.empty()) expect_room(compilation, prepared, cells);
      value = {spec.read ? device_.upload(value_by_default(slot, scope))
                         : device_.allocate(spec.bytes()),
               next_serial()};
      held.new_slots.push_back(i);
    }
    bindings_.slots.push_back(value.buffer.address());
    held.slots.push_back(std::move(value.buffer));
    held.versions.push_back(value.version);
  }
}

// Feeds and results are used where they lie if the device can. Otherwise they get places in one
// block, which stay the same from step to step.
void Worker::bind_transfers(const Compilation& compilation, const Feed& feed,
                            const std::vector<Tensor>& results, Held& held) {
  const auto for_each = [&](const auto& bind) {
    bindings_.feeds.resize(compilation.feeds.size());
    bindings_.fetches.resize(results.size());
    for (std::size_t i = 0; i < compilation.feeds.size(); ++i) {
      if (compilation.feeds[i].needed) bind(feed.at(compilation.feeds[i].name), bindings_.feeds[i]);
    }
    for (std::size_t i = 0; i < results.size(); ++i) bind(results[i], bindings_.fetches[i]);
  };
  if (device_.shares_host_memory()) {
    return for_each([&](const Tensor& tensor, DeviceAddress& address) {
      const bool aligned =
          reinterpret_cast<std::uintptr_t>(tensor.data()) % size_of(tensor.dtype()) == 0;
      address =
          device_.upload(aligned ? tensor : held.feeds.emplace_back(tensor.clone())).address();
    });
  }
  std::int64_t bytes = 0;
  for_each([&](const Tensor& tensor, DeviceAddress&) {
    bytes += round_up(bytes_of(tensor), kAlignment);
  });
  reserve(transfers_, bytes);
  DeviceAddress next = transfers_.address();
  for_each([&](const Tensor& tensor, DeviceAddress& address) {
    address = std::exchange(next, next + round_up(bytes_of(tensor), kAlignment));
  });
}

void Worker::broadcast(const Compilation& compilation, std::span<const Broadcast> slots) {
  backend_.execute([&] {
    for (const auto& [index, root] : slots) {
      const ir::Slot& slot = *compilation.slots[index].slot;
      collectives_->start({.kind = Communicator::Exchange::Kind::broadcast,
                           .data = bindings_.slots[index],
                           .count = element_count(slot.shape),
                           .dtype = slot.dtype,
                           .root = root},
                          bindings_.status);
    }
    for (const Broadcast& started : slots) collectives_->finish(bindings_.slots[started.slot]);
    stream_->synchronize();
  });
}

void Worker::reserve(DeviceBuffer& buffer, std::int64_t bytes) const {
  if (buffer.defined() && bytes <= buffer.bytes()) return;
  // The old one goes first, so that the two never exist together.
  buffer = {};
  buffer = device_.allocate(bytes);
}

}  // namespace oarlock::runtime
