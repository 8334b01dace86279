#include "base/error.h"
#include "module.h"
#include "oarlock/executor.h"
#include "shared_parts.h"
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

/// Calls `visit(name, field)` for each field.
template <class Strategy, class Visit>
static void for_each_field(Strategy& strategy, Visit visit) {
  for (const auto& [name, member] : BuildStrategy::switches()) visit(name, strategy.*member);
  visit("recompute_budget_bytes", strategy.recompute_budget_bytes);
  visit("debug_graphviz_path", strategy.debug_graphviz_path);
  visit("debug_checks", strategy.debug_checks);
}

BuildStrategy from_python(nb::handle object, As<BuildStrategy>) {
  BuildStrategy strategy;
  for_each_field(strategy, Fields(object));
  return strategy;
}

static nb::object fields_of(const BuildStrategy& strategy) {
  nb::dict fields;
  for_each_field(strategy,
                 [&](const char* name, const auto& field) { fields[name] = to_python(field); });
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
                  report.state_bytes, report.compile_ms, to_string(report));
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

CompileReport latest_report(const CompiledProgram& program) {
  const WithoutGil unlocked;  // It waits for a step that another thread is in.
  return program.report();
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
  m.def("report", [](const CompiledProgram& program) { return fields_of(latest_report(program)); });
  m.def("default_strategy", [] { return fields_of(BuildStrategy()); });
  m.def("empty_strategy", [] { return fields_of(BuildStrategy::none()); });
  m.def("apply_build_strategy", apply_strategy);
}

}  // namespace oarlock::python
