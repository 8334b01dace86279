#include "runtime.h"

#include "base/error.h"
#include "module.h"
#include "oarlock/data_parallel.h"
#include "oarlock/out_of_memory.h"
#include "without_gil.h"

namespace oarlock::python {

static Scope from_python(nb::handle object, As<Scope>) { return unwrap<Scope>(object, "a Scope"); }

static Executor from_python(nb::handle object, As<Executor>) {
  return unwrap<Executor>(object, "an Executor");
}

static CompiledProgram from_python(nb::handle object, As<CompiledProgram>) {
  return unwrap<CompiledProgram>(object, "a Program or a CompiledProgram");
}

static Fetch from_python(nb::handle object, As<Fetch>) {
  if (nb::isinstance<nb::str>(object)) return from<std::string>(object);
  if (const auto* variable = held<Variable>(object)) return *variable;
  return unwrap<Parameter>(object, "a variable or a name to fetch");
}

using ReduceStrategy = BuildStrategy::ReduceStrategy;
using GradientScaleStrategy = BuildStrategy::GradientScaleStrategy;

/// Calls `visit(name, field)` for each field.
template <class Strategy, class Visit>
static void for_each_field(Strategy& strategy, Visit visit) {
  for (const auto& [name, member] : BuildStrategy::switches()) visit(name, strategy.*member);
  visit("recompute_budget_bytes", strategy.recompute_budget_bytes);
  visit("debug_graphviz_path", strategy.debug_graphviz_path);
  visit("debug_checks", strategy.debug_checks);
  visit("fuse_all_reduce_ops", strategy.fuse_all_reduce_ops);
  visit("sync_batch_norm", strategy.sync_batch_norm);
  visit("trainers_endpoints", strategy.trainers_endpoints);
}

BuildStrategy from_python(nb::handle object, As<BuildStrategy>) {
  BuildStrategy strategy;
  const Fields read(object);
  for_each_field(strategy, read);
  read("num_trainers", strategy.num_trainers)("trainer_id", strategy.trainer_id);
  int reduce = 0;
  int scale = 0;
  read("reduce_strategy", reduce)("gradient_scale_strategy", scale);
  strategy.reduce_strategy = static_cast<ReduceStrategy>(reduce);
  strategy.gradient_scale_strategy = static_cast<GradientScaleStrategy>(scale);
  return strategy;
}

static nb::object fields_of(const BuildStrategy& strategy) {
  nb::dict fields;
  for_each_field(strategy,
                 [&](const char* name, const auto& field) { fields[name] = to_python(field); });
  fields["num_trainers"] = strategy.num_trainers ? to_python(*strategy.num_trainers) : nb::none();
  fields["trainer_id"] = strategy.trainer_id ? to_python(*strategy.trainer_id) : nb::none();
  fields["reduce_strategy"] = static_cast<int>(strategy.reduce_strategy);
  fields["gradient_scale_strategy"] = static_cast<int>(strategy.gradient_scale_strategy);
  return fields;
}

nb::object fields_of(const CompileReport& report) {
  nb::list passes;
  for (const PassReport& pass : report.passes) {
    passes.append(to_tuple(pass.name, pass.enabled, pass.rewrites, to_python(pass.declined)));
  }
  nb::list kernels;
  for (const KernelReport& kernel : report.kernels) {
    kernels.append(
        to_tuple(kernel.name, kernel.value, kernel.flops, kernel.fallback, kernel.live_bytes));
  }
  return to_tuple(nb::object(passes), nb::object(kernels), report.arena_bytes, report.live_bytes,
                  report.state_bytes, report.compile_ms, report.replicas, report.notes,
                  to_string(report));
}

namespace {

Feed convert_feed(const Program& program, nb::handle given,
                  std::vector<std::shared_ptr<void>>& keep) {
  Feed feed;
  if (given.is_none()) return feed;
  if (!nb::isinstance<nb::dict>(given)) throw WrongType("a dict of feeds by name", given);
  // A copy, since converting a value can run code that changes the dict.
  const auto items = nb::steal<nb::dict>(PyDict_Copy(given.ptr()));
  if (!items.is_valid()) throw nb::python_error();
  for (const auto [key, value] : items) {
    const auto name = from<std::string>(key);
    try {
      const Tensor tensor = view_array(value, keep);
      // The executor has the better words for an unknown name.
      feed[name] = program.has_var(name) ? tensor.converted(program.var(name).dtype()) : tensor;
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      fail("feed '{}': {}", name, error.what());
    } catch (const WrongType& error) {
      fail("feed '{}': {}", name, error.what());
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) throw;  // such as Ctrl-C
      fail("feed '{}': {}", name, nb::str(error.value()).c_str());
    }
  }
  return feed;
}

std::vector<Tensor> run(const Executor& executor, nb::handle runnable, nb::handle given,
                        const FetchList& fetch, const std::optional<Scope>& scope) {
  std::optional<CompiledProgram> compiled;
  if (held<Program>(runnable) == nullptr) compiled = from<CompiledProgram>(runnable);
  const Program program = compiled ? compiled->program() : from<Program>(runnable);
  std::vector<std::shared_ptr<void>> keep;
  const Feed feed = convert_feed(program, given, keep);
  const WithoutGil unlocked;
  return compiled ? executor.run(*compiled, feed, fetch, scope)
                  : executor.run(program, feed, fetch, scope);
}

nb::object run_on_replicas(const Executor& executor, const CompiledProgram& program,
                           nb::handle given, const FetchList& fetch,
                           const std::optional<Scope>& scope, bool merges) {
  std::vector<std::shared_ptr<void>> keep;
  ReplicaFeed feed;
  if (nb::isinstance<nb::list>(given) || nb::isinstance<nb::tuple>(given)) {
    std::vector<Feed> each;
    const nb::tuple items = items_of(given);
    for (const nb::handle item : items) each.push_back(convert_feed(program.program(), item, keep));
    feed = std::move(each);
  } else {
    feed = convert_feed(program.program(), given, keep);
  }
  const std::vector<ReplicaFetch> fetched =
      without_gil([&] { return run_replicas(executor, program, feed, fetch, scope); });
  nb::list results;
  for (const ReplicaFetch& one : fetched)
    results.append(merges ? to_python(one.merged()) : to_python(one.parts));
  return results;
}

/// A place is its thread count, or None for the reference backend.
void make_data_parallel(const CompiledProgram& program, nb::handle given,
                        const std::vector<std::optional<int>>& places) {
  DataParallelOptions options;
  ExecutionStrategy& execution = options.exec_strategy;
  const Fields read(given);
  read("loss_name", options.loss_name)("build_strategy", options.build_strategy);
  read("share_vars_from", options.share_vars_from)("use_cuda", execution.use_cuda);
  read("num_threads", execution.num_threads);
  read("num_iteration_per_run", execution.num_iteration_per_run);
  read("num_iteration_per_drop_scope", execution.num_iteration_per_drop_scope);
  for (const std::optional<int>& threads : places)
    options.places.push_back(threads ? CPUPlace(*threads) : ReferencePlace());
  const WithoutGil unlocked;
  program.with_data_parallel(options);
}

nb::object apply_strategy(const Program& main, const Program& startup,
                          const BuildStrategy& strategy, nb::handle given) {
  PassAttrs attrs;
  const Fields read(given);
  read("nranks", attrs.nranks)("use_cuda", attrs.use_cuda);
  read("mem_opt_skip_vars", attrs.mem_opt_skip_vars);
  return fields_of(apply_build_strategy(main, startup, strategy, attrs));
}

void bind_scopes(const Module& m) {
  m.def("new_scope", [] { return Scope(); });
  m.def("global_scope", global_scope);
  m.def("enter_scope", [](const Scope& scope) { return std::make_shared<ScopeGuard>(scope); });
  m.def("scope_equal", [](const Scope& a, const Scope& b) { return a == b; });
  m.def("scope_has", &Scope::has);
  m.def("scope_names", &Scope::names);
  m.def("scope_get", &Scope::get);
  m.def("scope_set", [](const Scope& scope, const std::string& name, const Tensor& value) {
    scope.set(name, scope.has(name) ? value.converted(scope.get(name).dtype()) : value);
  });
}

}  // namespace

void bind_runtime(const Module& m) {
  bind_scopes(m);
  m.def("new_executor", [](bool reference, int threads) {
    return Executor(reference ? ReferencePlace() : CPUPlace(threads));
  });
  m.def("cuda_place", CUDAPlace);
  m.def("run", run);
  m.def("new_compiled_program", [](const Program& program, const BuildStrategy& strategy) {
    return CompiledProgram(program, strategy);
  });
  m.def("report", [](const CompiledProgram& program) {
    // It waits for a step that another thread is in.
    return fields_of(without_gil([&] { return program.report(); }));
  });
  m.def("default_strategy", [] { return fields_of(BuildStrategy()); });
  m.def("empty_strategy", [] { return fields_of(BuildStrategy::none()); });
  m.def("apply_build_strategy", apply_strategy);
}

void bind_data_parallel(const Module& m) {
  m.def("with_data_parallel", make_data_parallel);
  m.def("run_replicas", run_on_replicas);
  m.def("count_places",
        [](std::optional<int> count) -> std::int64_t { return std::ssize(cpu_places(count)); });
  m.def("gather_state", [](const std::optional<Scope>& scope) {
    const WithoutGil unlocked;
    gather_state(scope);
  });
}

}  // namespace oarlock::python
