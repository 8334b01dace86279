#include "ir/graph.h"
#include "ir/slot.h"
#include "module.h"
#include "oarlock/lazy.h"
#include "oarlock/nn/initializer.h"
#include "oarlock/unique_name.h"

namespace oarlock::python {

static Target from_python(nb::handle object, As<Target>) {
  if (const auto* op = held<Operation>(object)) return *op;
  if (const auto* parameter = held<Parameter>(object)) return parameter->name();
  if (nb::isinstance<nb::str>(object)) return from<std::string>(object);
  return unwrap<Variable>(object, "a variable, a name or an op");
}

namespace {

nb::object describe_ops(const Program& program) {
  nb::list ops;
  for (const Operation& op : program.ops()) {
    ops.append(to_tuple(op.type, std::string(to_string(op.role)), op.inputs, op.outputs, op.text,
                        op.location, to_handle(op)));
  }
  return ops;
}

/// The parameter or state that a variable reads; undefined if it reads none.
Parameter parameter_of(const Variable& variable) {
  const ir::Graph& graph = ir::Access::graph(variable);
  const std::lock_guard lock(graph.mutex);
  const ir::Node* node = graph.producer(ir::Access::id(variable));
  return node != nullptr && node->slot ? ir::Access::parameter(node->slot) : Parameter();
}

/// Gives an op's result `name`, or something like it if that is taken.
Variable label(const Variable& variable, const std::optional<std::string>& name) {
  if (!name || variable.is_data() || variable.persistable()) return variable;
  const ir::Graph& graph = ir::Access::graph(variable);
  const std::lock_guard lock(graph.mutex);
  variable.set_name(graph.free_name(*name));
  return variable;
}

Parameter create_buffer(const Tensor& value, const std::string& stem) {
  Parameter buffer =
      create_parameter(value.shape(), value.dtype(),
                       {.initializer = nn::initializer::Assign(value), .trainable = false}, stem);
  ir::Access::slot(buffer)->kind = ir::Slot::Kind::state;
  return buffer;
}

void bind_sizes(const Module& m) {
  m.def("size_add", [](const Dim& a, const Dim& b) { return a + b; });
  m.def("size_subtract", [](const Dim& a, const Dim& b) { return a - b; });
  m.def("size_multiply", [](const Dim& a, const Dim& b) { return a * b; });
  m.def("size_divide", [](const Dim& a, const Dim& b) { return a / b; });
  m.def("size_text", [](const Dim& size) { return to_string(size); });
}

void bind_variables(const Module& m) {
  m.def("data", data);
  m.def("to_variable", [](const Operand& x) { return x.variable(); });
  m.def("label", label);
  m.def("variable_program", &Variable::program);
  m.def("variable_dtype", &Variable::dtype);
  m.def("variable_shape", &Variable::shape);
  m.def("variable_name", &Variable::name);
  m.def("variable_set_name", &Variable::set_name);
  m.def("variable_is_data", &Variable::is_data);
  m.def("variable_stop_gradient", &Variable::stop_gradient);
  m.def("variable_set_stop_gradient", &Variable::set_stop_gradient);
  m.def("variable_text", [](const Variable& variable) { return to_string(variable); });
  m.def("variable_parameter", parameter_of);
}

void bind_parameters(const Module& m) {
  m.def("create_parameter", create_parameter);
  m.def("create_state", create_state);
  m.def("create_buffer", create_buffer);
  m.def("assign", assign);
  m.def("parameter_name", &Parameter::name);
  m.def("parameter_shape", &Parameter::shape);
  m.def("parameter_dtype", &Parameter::dtype);
  m.def("parameter_is_weight", &Parameter::is_weight);
  m.def("parameter_value", &Parameter::value);
  m.def("parameter_set_value", [](const Parameter& parameter, const Tensor& value) {
    parameter.set_value(value.converted(parameter.dtype()));
  });
  m.def("parameter_trainable", [](const Parameter& weight) { return weight.attr().trainable; });
  m.def("parameter_set_trainable",
        [](const Parameter& weight, bool trainable) { weight.attr().trainable = trainable; });
}

const LazyGuard& lazy_guard(nb::handle guard) {
  return *unwrap<std::shared_ptr<LazyGuard>>(guard, "a LazyGuard");
}

void bind_lazy(const Module& m) {
  m.def("enter_lazy", [] { return std::make_shared<LazyGuard>(); });
  m.def("lazy_close", [](nb::handle guard) { lazy_guard(guard).close(); });
  m.def("lazy_startup_program",
        [](nb::handle guard) { return lazy_guard(guard).startup_program(); });
  m.def("parameter_initialize", &Parameter::initialize);
  m.def("parameter_is_initialized", &Parameter::is_initialized);
}

}  // namespace

void bind_programs(const Module& m) {
  bind_sizes(m);
  bind_variables(m);
  bind_parameters(m);
  bind_lazy(m);
  m.def("new_program", [] { return Program(); });
  m.def("program_clone", &Program::clone);
  m.def("program_prune", &Program::prune);
  m.def("program_ops", describe_ops);
  m.def("program_list_vars", &Program::list_vars);
  m.def("program_all_parameters", &Program::all_parameters);
  m.def("program_has_var", &Program::has_var);
  m.def("program_var", &Program::var);
  m.def("program_text", [](const Program& program) { return to_string(program); });
  m.def("default_main_program", default_main_program);
  m.def("default_startup_program", default_startup_program);
  m.def("enter_program", [](const Program& main, const std::optional<Program>& startup) {
    return std::make_shared<ProgramGuard>(main, startup);
  });
  m.def("leave", [](nb::handle guard) { nb::cast<Handle&>(guard).value.reset(); });
  m.def("enable_static", enable_static);
  m.def("seed", [](std::int64_t value) { seed(static_cast<std::uint64_t>(value)); });
  m.def("unique_name", unique_name);
  m.def("enter_unique_names", [] { return std::make_shared<UniqueNameGuard>(); });
}

}  // namespace oarlock::python
