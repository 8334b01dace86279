#pragma once

#include <nanobind/nanobind.h>

#include <any>
#include <functional>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "oarlock/input_spec.h"
#include "oarlock/program.h"
#include "oarlock/tensor.h"

/// Conversions between Python's objects and the library's. Unlike nanobind's casters they may
/// throw, so a wrong argument gets a message of its own.
namespace oarlock::python {

namespace nb = nanobind;

/// Any object of the library. A Python class that stands for one keeps it in `_handle`.
struct Handle {
  std::any value;
};

/// Becomes a TypeError.
class WrongType : public std::runtime_error {
 public:
  WrongType(const std::string& expected, nb::handle given);
};

/// A function of `oarlock._bridge`.
nb::object bridge(const char* name);

/// Null unless `object` is a Handle or has one.
const Handle* handle_of(nb::handle object);

template <class T>
const T* held(nb::handle object) {
  const Handle* handle = handle_of(object);
  return handle != nullptr ? std::any_cast<T>(&handle->value) : nullptr;
}

template <class T>
T unwrap(nb::handle object, const char* expected) {
  if (const T* value = held<T>(object)) return *value;
  throw WrongType(expected, object);
}

nb::object to_handle(std::any value);

/// A weak reference to a Python function. The library owns no Python object, so no reference cycle
/// runs through it: the Python object that passes a function in keeps it alive.
class WeakFunction {
 public:
  explicit WeakFunction(nb::handle function);
  nb::object function() const;

 private:
  std::shared_ptr<PyObject> reference_;
};

/// Shares the array's memory where it can. `keep` must outlive the tensor.
Tensor view_array(nb::handle object, std::vector<std::shared_ptr<void>>& keep);

template <class T>
struct As {};

template <class T>
T from(nb::handle object) {
  return from_python(object, As<T>{});
}

inline nb::handle from_python(nb::handle object, As<nb::handle>) { return object; }
bool from_python(nb::handle object, As<bool>);
std::int64_t from_python(nb::handle object, As<std::int64_t>);
int from_python(nb::handle object, As<int>);
double from_python(nb::handle object, As<double>);
std::string from_python(nb::handle object, As<std::string>);
DType from_python(nb::handle object, As<DType>);
Dim from_python(nb::handle object, As<Dim>);
/// A copy.
Tensor from_python(nb::handle object, As<Tensor>);
Operand from_python(nb::handle object, As<Operand>);
Variable from_python(nb::handle object, As<Variable>);
Parameter from_python(nb::handle object, As<Parameter>);
Program from_python(nb::handle object, As<Program>);
Regularizer from_python(nb::handle object, As<Regularizer>);
ParamAttr from_python(nb::handle object, As<ParamAttr>);
InputSpec from_python(nb::handle object, As<InputSpec>);

inline nb::object to_python(nb::object object) { return object; }
nb::object to_python(bool value);
nb::object to_python(std::int64_t value);
nb::object to_python(double value);
nb::object to_python(const std::string& text);
nb::object to_python(DType dtype);
nb::object to_python(const Dim& size);
/// A NumPy array that shares the tensor's storage.
nb::object to_python(const Tensor& tensor);
nb::object to_python(const Variable& variable);
nb::object to_python(const Parameter& parameter);
nb::object to_python(const Program& program);
/// The arguments of Python's `InputSpec`.
nb::object to_python(const InputSpec& spec);

template <class T>
nb::object to_python(const std::vector<T>& items);

template <class... Items>
nb::object to_tuple(const Items&... items) {
  return nb::make_tuple(to_python(items)...);
}

template <class First, class Second>
nb::object to_python(const std::pair<First, Second>& pair) {
  return to_tuple(pair.first, pair.second);
}

template <class T>
nb::object to_python(const std::vector<T>& items) {
  nb::list list;
  for (const T& item : items) list.append(to_python(item));
  return list;
}

template <class T>
nb::object to_python(const std::map<std::string, T>& items) {
  nb::dict dict;
  for (const auto& [key, item] : items) dict[to_python(key)] = to_python(item);
  return dict;
}

template <class T>
std::optional<T> from_python(nb::handle object, As<std::optional<T>>) {
  if (object.is_none()) return std::nullopt;
  return from<T>(object);
}

/// The items of a sequence; nothing for None; or else the object alone.
nb::tuple items_of(nb::handle object);

template <class T>
std::vector<T> from_python(nb::handle object, As<std::vector<T>>) {
  std::vector<T> items;
  const nb::tuple given = items_of(object);
  for (const nb::handle item : given) items.push_back(from<T>(item));
  return items;
}

template <class T>
std::map<std::string, T> from_python(nb::handle object, As<std::map<std::string, T>>) {
  if (!nb::isinstance<nb::dict>(object)) throw WrongType("a dict", object);
  std::map<std::string, T> items;
  for (const auto [key, item] : nb::borrow<nb::dict>(object)) {
    items.emplace(from<std::string>(key), from<T>(item));
  }
  return items;
}

template <class Result, class... Args>
std::function<Result(Args...)> from_python(nb::handle object, As<std::function<Result(Args...)>>) {
  if (object.is_none()) return {};
  return [weak = WeakFunction(object)](Args... args) {
    const nb::gil_scoped_acquire gil;  // Model builds and steps without it.
    return from<Result>(weak.function()(to_python(args)...));
  };
}

/// Reads the fields of an options struct from a dict. A field that the dict lacks is left alone.
class Fields {
 public:
  explicit Fields(nb::handle dict) : dict_(nb::cast<nb::dict>(dict)) {}

  template <class T>
  const Fields& operator()(const char* name, T& field) const {
    if (dict_.contains(name)) field = from<T>(dict_[name]);
    return *this;
  }

 private:
  nb::dict dict_;
};

}  // namespace oarlock::python
