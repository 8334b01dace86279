#include "oarlock/executor.h"

#include "base/error.h"
#include "ir/builder.h"
#include "runtime/plan_cache.h"

namespace oarlock {
namespace runtime {
namespace {

constexpr std::size_t kMostPrograms = 16;
constexpr int kMostThreads = 4096;

Tensor allocate_tensor(const Backend& backend, const TensorDesc& desc) {
  const auto memory = backend.allocate(desc.bytes());
  return Tensor::borrow(memory.get(), desc.shape, desc.dtype, memory);
}

void check_feed(const FeedSpec& spec, const Tensor& tensor) {
  if (tensor.defined() && tensor.dtype() == spec.type.dtype) return;
  const std::string problem = fmt::format("it holds {}, but was declared as {}",
                                          tensor.defined() ? to_string(tensor.dtype()) : "nothing",
                                          ir::describe(spec.type));
  throw Error(ir::complaint("feed '" + spec.name + "'", {}, problem, spec.where));
}

void bind_cells(PlanCache::Entry& entry, const std::shared_ptr<StateTable>& scope) {
  if (entry.scope.lock() == scope) return;
  entry.cells.clear();
  for (const SlotSpec& spec : entry.compilation.slots)
    entry.cells.push_back(scope->bind(spec.slot->master ? *spec.slot->master : *spec.slot));
  entry.scope = scope;
}

// A run that changes a weight either refreshes its 16-bit copy or leaves it without one.
void settle_narrowed_weights(const PlanCache::Entry& entry, std::span<const Tensor> values) {
  for (std::size_t i = 0; i < entry.cells.size(); ++i) {
    const SlotSpec& spec = entry.compilation.slots[i];
    if (spec.slot->master) {
      entry.cells[i]->set_narrowed(values[i], values[spec.master]);
    } else if (spec.written) {
      entry.cells[i]->overwritten(values[i]);
    }
  }
}

}  // namespace

Tensor first_value(const ir::Slot& slot, const Scope& scope) {
  return Executor().run(slot.first_value.program(), {}, {slot.first_value}, scope).front();
}

class ExecutorState {
 public:
  explicit ExecutorState(const Place& place) : place_(place), backend_(backend_of(place)) {
    if (place.threads < 0 || place.threads > kMostThreads) {
      fail("the thread count must lie in [0, {}], not {}", kMostThreads, place.threads);
    }
  }

  const Place& place() const { return place_; }

  std::vector<Tensor> run(const Program& program, const Feed& feed, const FetchList& fetch,
                          const Scope& scope) {
    const std::lock_guard lock(mutex_);
    ir::Graph& graph = ir::Access::graph(program);
    programs_.forget([](const KnownProgram& known) { return known.graph.expired(); });
    const KnownProgram& known = programs_.find_or_make(
        [&](const KnownProgram& other) { return other.graph.lock().get() == &graph; },
        [&] {
          return KnownProgram{graph.weak_from_this(), std::make_unique<PlanCache>(BuildStrategy())};
        });
    return step(*known.plans, graph, feed, fetch, scope, nullptr);
  }

  std::vector<Tensor> run(const CompiledProgram& compiled, const Feed& feed, const FetchList& fetch,
                          const Scope& scope, std::vector<KernelTime>* times) {
    PlanCache& plans = *compiled.plans_;
    const std::scoped_lock lock(mutex_, plans.mutex);
    check_place(plans);
    if (plans.place && plans.scope.lock() != Access::table(scope)) {
      fail(
          "this CompiledProgram belongs to the scope of its first run; compile the program again "
          "for another");
    }
    if (plans.inference) plans.inference->enter(scope);
    std::vector<Tensor> results =
        step(plans, ir::Access::graph(compiled.program()), feed, fetch, scope, times);
    plans.place = place_;
    plans.scope = Access::table(scope);
    return results;
  }

  CompileReport compile(const CompiledProgram& compiled, const std::map<std::string, Ints>& shapes,
                        const FetchList& fetch) const {
    PlanCache& plans = *compiled.plans_;
    const std::lock_guard lock(plans.mutex);
    check_place(plans);
    PlanCache::Entry& entry = plans.compile(ir::Access::graph(compiled.program()), fetch, place_);
    FeedShapes given(entry.compilation.feeds.size());
    for (const auto& [name, shape] : shapes) given[entry.compilation.feed_index(name)] = &shape;
    plans.plan(entry, given, place_);
    return plans.report();
  }

 private:
  struct KnownProgram {
    std::weak_ptr<ir::Graph> graph;
    std::unique_ptr<PlanCache> plans;
  };

  void check_place(const PlanCache& plans) const {
    if (plans.place && *plans.place != place_) {
      fail(
          "this CompiledProgram belongs to the place of its first run; compile the program again "
          "for another");
    }
  }

  std::vector<Tensor> step(PlanCache& plans, const ir::Graph& program, const Feed& feed,
                           const FetchList& fetch, const Scope& scope,
                           std::vector<KernelTime>* times) {
    PlanCache::Entry& entry = plans.compile(program, fetch, place_);
    // Keeps what the step works on alive, whatever other threads do to the scope meanwhile.
    std::vector<Tensor> held;
    held.reserve(entry.compilation.slots.size() + feed.size());
    const Plan& plan = plans.plan(entry, bind_feeds(entry.compilation, feed, held), place_);
    bind_cells(entry, Access::table(scope));
    const std::vector<std::pair<ir::Cell*, Tensor>> first_values = bind_slots(entry, scope, held);

    std::vector<Tensor> results;
    bindings_.fetches.clear();
    for (const TensorDesc& desc : plan.fetches()) {
      bindings_.fetches.push_back(results.emplace_back(allocate_tensor(backend_, desc)).data());
    }
    reserve_arena(plan.report().arena_bytes);
    plan.run(bindings_, addresses_, times);
    for (const auto& [cell, value] : first_values) cell->set(value);
    settle_narrowed_weights(entry, std::span(held).last(entry.cells.size()));
    return results;
  }

  FeedShapes bind_feeds(const Compilation& compilation, const Feed& feed,
                        std::vector<Tensor>& held) {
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

  // Returns the buffers of slots that had none. They enter the scope only if the step succeeds.
  std::vector<std::pair<ir::Cell*, Tensor>> bind_slots(const PlanCache::Entry& entry,
                                                       const Scope& scope,
                                                       std::vector<Tensor>& held) {
    std::vector<std::pair<ir::Cell*, Tensor>> first_values;
    const std::size_t first = held.size();
    bindings_.slots.clear();
    for (std::size_t i = 0; i < entry.cells.size(); ++i) {
      const SlotSpec& spec = entry.compilation.slots[i];
      const ir::Slot& slot = *spec.slot;
      Tensor& value =
          held.emplace_back(slot.master ? entry.cells[i]->narrowed() : entry.cells[i]->get());
      if (slot.master) {
        if (value.dtype() != slot.dtype) value = held[first + spec.master].converted(slot.dtype);
      } else if (!value.defined() && spec.read && slot.first_value.defined()) {
        value = first_value(slot, scope);
        first_values.emplace_back(entry.cells[i].get(), value);
      } else if (!value.defined() || value.shape() != slot.shape || value.dtype() != slot.dtype) {
        if (spec.read && value.defined())
          check_state_type(slot.name, slot.shape, slot.dtype, value);
        if (spec.read && slot.kind != ir::Slot::Kind::run_counter) {
          fail("'{}' has no value in this scope; run the startup program first", slot.name);
        }
        value = allocate_tensor(backend_, TensorDesc::row_major(slot.dtype, slot.shape));
        if (spec.read) backend_.fill(value.data(), 0, static_cast<std::int64_t>(value.bytes()));
        first_values.emplace_back(entry.cells[i].get(), value);
      }
      bindings_.slots.push_back(value.data());
    }
    return first_values;
  }

  void reserve_arena(std::int64_t bytes) {
    if (arena_ && bytes <= arena_bytes_) return;
    arena_.reset();  // first, so that the two never exist together
    arena_ = backend_.allocate(bytes);
    arena_bytes_ = bytes;
    bindings_.arena = arena_.get();
  }

  Place place_;
  const Backend& backend_;
  std::mutex mutex_;
  Recent<KnownProgram> programs_{kMostPrograms};
  std::shared_ptr<void> arena_;
  std::int64_t arena_bytes_ = 0;
  Bindings bindings_;
  std::vector<void*> addresses_;
};

}  // namespace runtime

Place CPUPlace(int threads) { return {Place::Backend::cpu, threads}; }

Place ReferencePlace() { return {Place::Backend::reference, 1}; }

Place CUDAPlace(int device) {
  fail("CUDAPlace({}): Oarlock has no CUDA backend; use CPUPlace()", device);
}

Executor::Executor(const Place& place) : state_(std::make_shared<runtime::ExecutorState>(place)) {}

Place Executor::place() const { return state_->place(); }

std::vector<Tensor> Executor::run(const Program& program, const Feed& feed, const FetchList& fetch,
                                  const std::optional<Scope>& scope) const {
  return state_->run(program, feed, fetch, scope.value_or(global_scope()));
}

std::vector<Tensor> Executor::run(const CompiledProgram& program, const Feed& feed,
                                  const FetchList& fetch, const std::optional<Scope>& scope) const {
  return state_->run(program, feed, fetch, scope.value_or(global_scope()), nullptr);
}

CompileReport Executor::compile(const CompiledProgram& program,
                                const std::map<std::string, Ints>& shapes,
                                const FetchList& fetch) const {
  return state_->compile(program, shapes, fetch);
}

std::vector<KernelTime> Executor::profile(const CompiledProgram& program, const Feed& feed,
                                          const FetchList& fetch,
                                          const std::optional<Scope>& scope) const {
  std::vector<KernelTime> times;
  state_->run(program, feed, fetch, scope.value_or(global_scope()), &times);
  return times;
}

}  // namespace oarlock
