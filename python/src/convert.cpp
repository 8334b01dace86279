#include "convert.h"

#include "base/error.h"
#include "ir/graph.h"

namespace oarlock::python {
namespace {

/// The one Python object for `key`, so that `is`, sets and dicts work on variables and programs.
nb::object wrap(const char* kind, std::any value, const void* owner, std::int64_t id = 0) {
  return bridge("wrap")(kind, to_handle(std::move(value)), reinterpret_cast<std::uintptr_t>(owner),
                        id);
}

bool is_instance(nb::handle object, const char* numpy_class) {
  return nb::isinstance(object, nb::module_::import_("numpy").attr(numpy_class));
}

bool is_bool(nb::handle object) {
  return PyBool_Check(object.ptr()) || is_instance(object, "bool_");
}

bool is_int(nb::handle object) {
  return PyLong_Check(object.ptr()) || is_instance(object, "integer");
}

bool is_float(nb::handle object) {
  return PyFloat_Check(object.ptr()) || is_instance(object, "floating");
}

void refuse_free_size(nb::handle object) {
  if (const Dim* size = held<Dim>(object)) {
    fail("it needs a fixed number, but the size {} depends on a feed", to_string(*size));
  }
}

}  // namespace

WrongType::WrongType(const std::string& expected, nb::handle given)
    : std::runtime_error(
          fmt::format("expected {}, not {}", expected, Py_TYPE(given.ptr())->tp_name)) {}

nb::object bridge(const char* name) { return nb::module_::import_("oarlock._bridge").attr(name); }

const Handle* handle_of(nb::handle object) {
  static PyObject* const name = PyUnicode_InternFromString("_handle");
  const nb::object found = nb::getattr(object, name, object);
  return nb::isinstance<Handle>(found) && nb::inst_ready(found) ? nb::inst_ptr<Handle>(found)
                                                                : nullptr;
}

nb::object to_handle(std::any value) { return nb::cast(Handle{std::move(value)}); }

WeakFunction::WeakFunction(nb::handle function) {
  if (!PyCallable_Check(function.ptr())) throw WrongType("a function", function);
  PyObject* reference = PyWeakref_NewRef(function.ptr(), nullptr);
  if (reference == nullptr) throw nb::python_error();
  // A program may die during a step, or after the interpreter. These few bytes then leak.
  reference_.reset(reference, [](PyObject* object) {
    if (Py_IsInitialized() && PyGILState_Check()) Py_DECREF(object);
  });
}

nb::object WeakFunction::function() const {
  nb::object function = nb::handle(reference_.get())();
  if (function.is_none()) fail("a Python function that this object calls no longer exists");
  return function;
}

nb::tuple items_of(nb::handle object) {
  if (object.is_none()) return {};
  const bool sequence = nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object) ||
                        from<bool>(bridge("is_sequence")(object));
  return sequence ? nb::tuple(object) : nb::make_tuple(object);
}

bool from_python(nb::handle object, As<bool>) {
  if (!is_bool(object) && !is_int(object)) throw WrongType("True or False", object);
  return static_cast<bool>(nb::bool_(object));
}

std::int64_t from_python(nb::handle object, As<std::int64_t>) {
  refuse_free_size(object);
  if (!is_int(object)) throw WrongType("an integer", object);
  const std::int64_t value = PyLong_AsLongLong(object.ptr());
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

int from_python(nb::handle object, As<int>) {
  const auto value = from<std::int64_t>(object);
  if (!std::in_range<int>(value)) fail("{} is out of range", value);
  return static_cast<int>(value);
}

double from_python(nb::handle object, As<double>) {
  refuse_free_size(object);
  if (!is_float(object) && !is_int(object)) throw WrongType("a number", object);
  return static_cast<double>(nb::float_(object));
}

std::string from_python(nb::handle object, As<std::string>) {
  if (!nb::isinstance<nb::str>(object)) throw WrongType("a string", object);
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(object.ptr(), &size);
  if (text == nullptr) throw nb::python_error();
  return {text, static_cast<std::size_t>(size)};
}

DType from_python(nb::handle object, As<DType>) {
  return parse_dtype(from<std::string>(bridge("dtype_name")(object)));
}

Dim from_python(nb::handle object, As<Dim>) {
  if (const Dim* size = held<Dim>(object)) return *size;
  if (object.is_none()) return -1;
  if (nb::isinstance<nb::str>(object)) return Dim::symbol(from<std::string>(object));
  if (handle_of(object) != nullptr) {
    fail("a size cannot depend on computed data; take it from a variable's shape");
  }
  return from<std::int64_t>(object);
}

Operand from_python(nb::handle object, As<Operand>) {
  if (object.is_none()) return {};
  if (const auto* variable = held<Variable>(object)) return *variable;
  if (const auto* parameter = held<Parameter>(object)) return *parameter;
  if (is_bool(object)) return from<bool>(object);
  if (is_int(object)) return from<Dim>(object);
  if (is_float(object)) return from<double>(object);
  return unwrap<Variable>(bridge("to_constant")(object), "a variable");
}

Variable from_python(nb::handle object, As<Variable>) {
  const auto operand = from<Operand>(object);
  return operand.defined() ? operand.variable() : Variable();
}

Parameter from_python(nb::handle object, As<Parameter>) {
  return unwrap<Parameter>(object, "a parameter");
}

Program from_python(nb::handle object, As<Program>) { return unwrap<Program>(object, "a Program"); }

Regularizer from_python(nb::handle object, As<Regularizer>) {
  if (is_float(object) || is_int(object)) return {.l2 = from<double>(object)};
  if (!nb::hasattr(object, "l1")) throw WrongType("a number, L1Decay or L2Decay", object);
  return {.l1 = from<double>(object.attr("l1")), .l2 = from<double>(object.attr("l2"))};
}

ParamAttr from_python(nb::handle object, As<ParamAttr>) {
  ParamAttr attr;
  std::optional<std::string> name;
  const Fields read(object.attr("__dict__"));
  read("name", name)("initializer", attr.initializer)("learning_rate", attr.learning_rate);
  read("regularizer", attr.regularizer)("trainable", attr.trainable)("need_clip", attr.need_clip);
  attr.name = name.value_or("");
  return attr;
}

InputSpec from_python(nb::handle object, As<InputSpec>) {
  InputSpec spec;
  const Fields read(object);
  read("name", spec.name)("shape", spec.shape)("dtype", spec.dtype);
  return spec;
}

nb::object to_python(bool value) { return nb::bool_(value); }
nb::object to_python(std::int64_t value) { return nb::int_(value); }
nb::object to_python(double value) { return nb::float_(value); }
nb::object to_python(const std::string& text) { return nb::str(text.data(), text.size()); }

nb::object to_python(DType dtype) {
  if (dtype == bfloat16) return nb::str("bfloat16");  // NumPy has no such dtype
  return nb::module_::import_("numpy").attr("dtype")(to_python(std::string(to_string(dtype))));
}

nb::object to_python(const Dim& size) {
  return size.is_known() ? to_python(size.value()) : bridge("wrap_size")(to_handle(size));
}

nb::object to_python(const Variable& variable) {
  if (!variable.defined()) return nb::none();
  return wrap("Variable", variable, &ir::Access::graph(variable), ir::Access::id(variable));
}

nb::object to_python(const Parameter& parameter) {
  if (!parameter.defined()) return nb::none();
  return wrap("Parameter", parameter, ir::Access::slot(parameter).get());
}

nb::object to_python(const Program& program) {
  return wrap("Program", program, &ir::Access::graph(program));
}

nb::object to_python(const InputSpec& spec) {
  Ints shape;
  for (const Dim& size : spec.shape) shape.push_back(size.is_known() ? size.value() : -1);
  return to_tuple(shape, spec.dtype, spec.name);
}

}  // namespace oarlock::python
