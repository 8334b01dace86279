#include "module.h"

#include "base/error.h"
#include "ir/builder.h"
#include "ir/graph.h"
#include "ir/location.h"
#include "oarlock/version.h"

namespace oarlock::python {
namespace {

bool is_ours(PyFrameObject* frame) {
  static PyObject* const key = PyUnicode_InternFromString("__name__");
  const nb::object globals = nb::steal(PyFrame_GetGlobals(frame));
  const nb::handle name = PyDict_GetItem(globals.ptr(), key);
  const char* text = name && PyUnicode_Check(name.ptr()) ? PyUnicode_AsUTF8(name.ptr()) : nullptr;
  return text != nullptr && std::string_view(text).starts_with("oarlock.");
}

ir::Location innermost_line_of_user() {
  nb::object current = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (current.is_valid()) {
    auto* frame = reinterpret_cast<PyFrameObject*>(current.ptr());
    if (!is_ours(frame)) {
      PyCodeObject* code = PyFrame_GetCode(frame);
      const nb::object owner = nb::steal(reinterpret_cast<PyObject*>(code));
      const char* file = PyUnicode_AsUTF8(code->co_filename);
      if (file != nullptr) return ir::Location::interned(file, PyFrame_GetLineNumber(frame));
      break;
    }
    current = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(frame)));
  }
  return {};
}

/// The caller may hold a program's mutex, so this must never let go of the GIL: another thread
/// could take it and then wait for that mutex. A garbage collection could, by running finalizers.
ir::Location python_location() {
  if (!Py_IsInitialized() || !PyGILState_Check()) return {};
  const bool collecting = PyGC_Disable() != 0;
  const ir::Location location = innermost_line_of_user();
  PyErr_Clear();  // from a name that is not valid Unicode
  if (collecting) PyGC_Enable();
  return location;
}

ir::ValueId next_value() {
  const ir::GraphPtr graph = ir::build_context().main;
  const std::lock_guard lock(graph->mutex);
  return graph->value_count();
}

nb::object call_for_distinct_result(const std::function<nb::object(const nb::args&)>& call,
                                    const nb::args& args) {
  const ir::ValueId first_new = next_value();
  nb::object result = call(args);
  const auto* variable = held<Variable>(result);
  if (variable == nullptr || (ir::Access::id(*variable) >= first_new && !variable->persistable()))
    return result;
  return to_python(ir::emit(ir::kIdentity, {*variable}));
}

}  // namespace

void Module::add(const char* name, std::size_t count,
                 std::function<nb::object(const nb::args&)> function) const {
  const bool distinct = results_ == Results::distinct;
  nb::module_(module_).def(name, [=, call = std::move(function)](const nb::args& args) {
    try {
      if (args.size() != count) throw WrongType(fmt::format("{} arguments", count), args);
      return distinct ? call_for_distinct_result(call, args) : call(args);
    } catch (const WrongType& error) {
      throw nb::type_error(fmt::format("{}: {}", name, error.what()).c_str());
    }
  });
}

}  // namespace oarlock::python

NB_MODULE(_core, core) {
  using namespace oarlock;
  using namespace oarlock::python;

  // Programs and layers in a script's globals are still alive when the interpreter ends.
  nb::set_leak_warnings(false);
  const nb::exception<Error> error(core, "Error", PyExc_RuntimeError);
  const nb::exception<InternalError> internal_error(core, "InternalError", error);
  const nb::class_<Handle> handle(core, "Handle");
  core.attr("version") = oarlock::version();
  ir::set_location_provider(python_location);

  const Module module(core);
  bind_programs(module);
  const Module builders(core, Module::Results::distinct);
  bind_ops(builders);
  bind_functional(builders);
  bind_layers(module);
  bind_recurrent(module);
  bind_onnx_load(module);
  bind_language(module);
  bind_optimizers(module);
  bind_checkpoint(module);
  bind_amp(module);
  bind_runtime(module);
  bind_data_parallel(module);
  bind_inference(module);
  bind_training(module);
  bind_model(module);
  bind_data(module);
  bind_readers(module);
  bind_text(module);
  bind_chat(module);
  bind_fine_tune(module);
  bind_job(module);
  bind_profiling(module);
  bind_distributed(module);
}
