#include "oarlock/executor.h"

#include "base/error.h"
#include "base/parallel.h"
#include "ir/builder.h"
#include "runtime/compiled_state.h"
#include "runtime/inference.h"
#include "runtime/memory_need.h"
#include "runtime/place.h"
#include "runtime/replicas/launch.h"
#include "runtime/replicas/replicas.h"

namespace oarlock {
namespace runtime {
namespace {

constexpr std::size_t kMostPrograms = 16;

// That of the program whose variables it shares, if there is one.
Scope scope_for(const CompiledState& state, const std::optional<Scope>& given) {
  if (!state.replicas || !state.replicas->options().share_vars_from)
    return given.value_or(global_scope());
  CompiledState& other = Internals::state(*state.replicas->options().share_vars_from);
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
          return KnownProgram{graph.weak_from_this(),
                              std::make_unique<CompiledState>(BuildStrategy())};
        });
    launch(*known.state, graph, place_);
    return run_once(*known.state, graph, feed, fetch, scope, nullptr);
  }

  std::vector<Tensor> run(const CompiledProgram& compiled, const Feed& feed, const FetchList& fetch,
                          const std::optional<Scope>& scope, std::vector<KernelTime>* times) {
    std::vector<Tensor> results;
    run_bound(compiled, scope,
              [&](CompiledState& state, const ir::Graph& program, const Scope& in) {
                results = run_once(state, program, feed, fetch, in, times);
              });
    return results;
  }

  std::vector<ReplicaFetch> run_replicas(const CompiledProgram& compiled, const ReplicaFeed& feed,
                                         const FetchList& fetch,
                                         const std::optional<Scope>& scope) {
    std::vector<ReplicaFetch> results;
    run_bound(compiled, scope,
              [&](CompiledState& state, const ir::Graph& program, const Scope& in) {
                if (!state.replicas) {
                  fail("a list of feeds, or results that are not merged, need with_data_parallel");
                }
                results = state.replicas->run(program, place_, feed, fetch, in, nullptr);
              });
    return results;
  }

  CompileReport compile(const CompiledProgram& compiled, const std::map<std::string, Ints>& shapes,
                        const FetchList& fetch) const {
    CompiledState& state = Internals::state(compiled);
    const std::lock_guard lock(state.mutex);
    check_place(state);
    const ir::Graph& program = ir::Access::graph(compiled.program());
    if (state.replicas) {
      state.replicas->compile(program, place_, shapes, fetch);
    } else {
      PlanCache::Entry& entry =
          state.plans.compile(program, fetch, worker_.backend(), global_scope());
      plan(state.plans, entry, entry.compilation.feed_shapes(shapes));
    }
    return state.plans.report();
  }

  void expect_room(const CompiledProgram& compiled, const Feed& feed, const FetchList& fetch,
                   const Scope& scope) {
    CompiledState& state = Internals::state(compiled);
    const std::scoped_lock lock(mutex_, state.mutex);
    if (state.replicas) return;
    PlanCache::Entry& entry =
        state.plans.compile(ir::Access::graph(compiled.program()), fetch, worker_.backend(), scope);
    PreparedPlan& prepared = plan(state.plans, entry, entry.compilation.feed_shapes(feed));
    worker_.expect_room(entry.compilation, prepared, entry.cells_in(scope));
  }

 private:
  struct KnownProgram {
    std::weak_ptr<ir::Graph> graph;
    std::unique_ptr<CompiledState> state;
  };

  void check_place(const CompiledState& state) const {
    if (state.place && *state.place != place_) {
      fail(
          "this CompiledProgram belongs to the place of its first run; compile the program again "
          "for another");
    }
  }

  // A CompiledProgram belongs to the place and the scope of the first run that succeeds.
  void run_bound(const CompiledProgram& compiled, const std::optional<Scope>& given,
                 FunctionRef<void(CompiledState&, const ir::Graph&, const Scope&)> body) {
    CompiledState& state = Internals::state(compiled);
    const std::scoped_lock lock(mutex_, state.mutex);
    const Scope scope = scope_for(state, given);
    check_place(state);
    if (state.place && state.scope.lock() != Access::table(scope)) {
      fail(
          "this CompiledProgram belongs to the scope of its first run; compile the program again "
          "for another");
    }
    if (const auto& inference = state.plans.mode().inference) inference->enter(scope);
    launch(state, ir::Access::graph(compiled.program()), place_);
    body(state, ir::Access::graph(compiled.program()), scope);
    state.place = place_;
    state.scope = Access::table(scope);
  }

  std::vector<Tensor> run_once(CompiledState& state, const ir::Graph& program, const Feed& feed,
                               const FetchList& fetch, const Scope& scope,
                               std::vector<KernelTime>* times) {
    if (state.replicas)
      return merged(state.replicas->run(program, place_, feed, fetch, scope, times));
    PlanCache::Entry& entry = state.plans.compile(program, fetch, worker_.backend(), scope);
    PreparedPlan& prepared = plan(state.plans, entry, entry.compilation.feed_shapes(feed));
    return worker_.run(entry.compilation, prepared, feed, entry.cells_in(scope), scope, times);
  }

  PreparedPlan& plan(PlanCache& plans, PlanCache::Entry& entry, const FeedShapes& shapes) const {
    const auto& inference = plans.mode().inference;
    const int wanted = inference && inference->threads > 0 ? inference->threads : place_.threads;
    const Target target{&worker_.backend(), wanted > 0 ? wanted : default_thread_count()};
    return *plans.plan(entry, shapes, {&target, 1}).replicas.front();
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
