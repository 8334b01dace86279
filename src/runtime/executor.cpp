#include "oarlock/executor.h"

#include "base/error.h"
#include "ir/builder.h"
#include "runtime/internals.h"
#include "runtime/memory_need.h"
#include "runtime/plan_cache.h"
#include "runtime/replicas/launch.h"
#include "runtime/replicas/replicas.h"

namespace oarlock {
namespace runtime {
namespace {

constexpr std::size_t kMostPrograms = 16;

void bind_cells(PlanCache::Entry& entry, const std::shared_ptr<StateTable>& scope) {
  if (entry.scope.lock() == scope) return;
  entry.cells.clear();
  for (const SlotSpec& spec : entry.compilation.slots)
    entry.cells.push_back(scope->bind(*spec.slot));
  entry.scope = scope;
}

// That of the program whose variables it shares, if there is one.
Scope scope_for(const PlanCache& plans, const std::optional<Scope>& given) {
  if (!plans.replicas || !plans.replicas->options().share_vars_from)
    return given.value_or(global_scope());
  PlanCache& other = Internals::plans(*plans.replicas->options().share_vars_from);
  const std::lock_guard lock(other.mutex);
  const std::optional<Scope>& shared = other.replicas->first_scope;
  if (!shared) fail("share_vars_from: that program has not run, so it has no variables to share");
  if (given && *given != *shared)
    fail("share_vars_from: that program ran in another scope than the one given here");
  return *shared;
}

std::vector<Tensor> merged(const std::vector<ReplicaFetch>& fetched) {
  std::vector<Tensor> results;
  results.reserve(fetched.size());
  for (const ReplicaFetch& fetch : fetched) results.push_back(fetch.merged());
  return results;
}

}  // namespace

Tensor first_value(const ir::Slot& slot, const Scope& scope) {
  return Executor().run(slot.first_value.program(), {}, {slot.first_value}, scope).front();
}

class ExecutorState {
 public:
  explicit ExecutorState(const Place& place) : place_(place), worker_(backend_of(place)) {
    check_thread_count(place.threads);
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
    launch(*known.plans, graph, place_);
    return run_once(*known.plans, graph, feed, fetch, scope, nullptr);
  }

  std::vector<Tensor> run(const CompiledProgram& compiled, const Feed& feed, const FetchList& fetch,
                          const std::optional<Scope>& scope, std::vector<KernelTime>* times) {
    std::vector<Tensor> results;
    run_bound(compiled, scope, [&](PlanCache& plans, const ir::Graph& program, const Scope& in) {
      results = run_once(plans, program, feed, fetch, in, times);
    });
    return results;
  }

  std::vector<ReplicaFetch> run_replicas(const CompiledProgram& compiled, const ReplicaFeed& feed,
                                         const FetchList& fetch,
                                         const std::optional<Scope>& scope) {
    std::vector<ReplicaFetch> results;
    run_bound(compiled, scope, [&](PlanCache& plans, const ir::Graph& program, const Scope& in) {
      if (!plans.replicas) {
        fail("a list of feeds, or results that are not merged, need with_data_parallel");
      }
      results = plans.replicas->run(program, place_, feed, fetch, in, nullptr);
    });
    return results;
  }

  CompileReport compile(const CompiledProgram& compiled, const std::map<std::string, Ints>& shapes,
                        const FetchList& fetch) const {
    PlanCache& plans = *compiled.plans_;
    const std::lock_guard lock(plans.mutex);
    check_place(plans);
    const ir::Graph& program = ir::Access::graph(compiled.program());
    if (plans.replicas) {
      plans.replicas->compile(program, place_, shapes, fetch);
      return plans.report();
    }
    PlanCache::Entry& entry = plans.compile(program, fetch, place_);
    plans.plan(entry, entry.compilation.feed_shapes(shapes), place_);
    return plans.report();
  }

  void expect_room(const CompiledProgram& compiled, const Feed& feed, const FetchList& fetch,
                   const Scope& scope) {
    PlanCache& plans = *compiled.plans_;
    const std::scoped_lock lock(mutex_, plans.mutex);
    if (plans.replicas) return;
    PlanCache::Entry& entry = plans.compile(ir::Access::graph(compiled.program()), fetch, place_);
    Held held;
    const Plan& plan = plans.plan(entry, worker_.bind_feeds(entry.compilation, feed, held), place_);
    bind_cells(entry, Access::table(scope));
    worker_.expect_room(entry.compilation, plan, entry.cells);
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

  // A CompiledProgram belongs to the place and the scope of the first run that succeeds.
  void run_bound(const CompiledProgram& compiled, const std::optional<Scope>& given,
                 FunctionRef<void(PlanCache&, const ir::Graph&, const Scope&)> body) {
    PlanCache& plans = *compiled.plans_;
    const std::scoped_lock lock(mutex_, plans.mutex);
    const Scope scope = scope_for(plans, given);
    check_place(plans);
    if (plans.place && plans.scope.lock() != Access::table(scope)) {
      fail(
          "this CompiledProgram belongs to the scope of its first run; compile the program again "
          "for another");
    }
    if (plans.inference) plans.inference->enter(scope);
    launch(plans, ir::Access::graph(compiled.program()), place_);
    body(plans, ir::Access::graph(compiled.program()), scope);
    plans.place = place_;
    plans.scope = Access::table(scope);
  }

  std::vector<Tensor> run_once(PlanCache& plans, const ir::Graph& program, const Feed& feed,
                               const FetchList& fetch, const Scope& scope,
                               std::vector<KernelTime>* times) {
    if (plans.replicas)
      return merged(plans.replicas->run(program, place_, feed, fetch, scope, times));
    PlanCache::Entry& entry = plans.compile(program, fetch, place_);
    Held held;
    const Plan& plan = plans.plan(entry, worker_.bind_feeds(entry.compilation, feed, held), place_);
    bind_cells(entry, Access::table(scope));
    return worker_.run(entry.compilation, plan, entry.cells, scope, held, times);
  }

  Place place_;
  std::mutex mutex_;
  Recent<KnownProgram> programs_{kMostPrograms};
  Worker worker_;
};

void expect_room(const Executor& executor, const CompiledProgram& program, const Feed& feed,
                 const FetchList& fetch, const Scope& scope) {
  Internals::state(executor).expect_room(program, feed, fetch, scope);
}

}  // namespace runtime

Executor::Executor(const Place& place) : state_(std::make_shared<runtime::ExecutorState>(place)) {}

Place Executor::place() const { return state_->place(); }

std::vector<Tensor> Executor::run(const Program& program, const Feed& feed, const FetchList& fetch,
                                  const std::optional<Scope>& scope) const {
  return state_->run(program, feed, fetch, scope.value_or(global_scope()));
}

std::vector<Tensor> Executor::run(const CompiledProgram& program, const Feed& feed,
                                  const FetchList& fetch, const std::optional<Scope>& scope) const {
  return state_->run(program, feed, fetch, scope, nullptr);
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
  state_->run(program, feed, fetch, scope, &times);
  return times;
}

std::vector<ReplicaFetch> run_replicas(const Executor& executor, const CompiledProgram& program,
                                       const ReplicaFeed& feed, const FetchList& fetch,
                                       const std::optional<Scope>& scope) {
  return runtime::Internals::state(executor).run_replicas(program, feed, fetch, scope);
}

}  // namespace oarlock
