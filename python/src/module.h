#pragma once

#include <type_traits>
#include <utility>

#include "convert.h"

namespace oarlock::python {

/// Adds functions to `oarlock._core`. They take positional arguments only: the names, defaults and
/// docstrings are the Python package's. A result with no `to_python` comes back as a Handle.
class Module {
 public:
  /// A builder of the library returns its operand where it has nothing to do. Under `distinct` the
  /// result is always a new variable, so that its name and its `stop_gradient` are its own.
  enum class Results : std::uint8_t { as_returned, distinct };

  explicit Module(nb::module_ module, Results results = Results::as_returned)
      : module_(std::move(module)), results_(results) {}

  template <class Result, class... Args>
  void def(const char* name, Result (*function)(Args...)) const {
    bind<Result, std::decay_t<Args>...>(name, function, std::index_sequence_for<Args...>());
  }

  template <class Result, class Class, class... Args>
  void def(const char* name, Result (Class::*method)(Args...) const) const {
    bind<Result, Class, std::decay_t<Args>...>(name, method,
                                               std::index_sequence_for<Class, Args...>());
  }

  /// For a lambda that captures nothing.
  template <class Lambda>
  void def(const char* name, Lambda lambda) const {
    def(name, +lambda);
  }

 private:
  template <class T>
  static T argument(const nb::args& args, std::size_t position) {
    if constexpr (std::is_same_v<T, CallSite>) {
      return {};
    } else {
      return from<T>(args[position]);
    }
  }

  /// A constructor, since only braces convert the arguments from left to right.
  template <class Result, class Function, class... Args>
  struct Call {
    Call(Function function, const Args&... args) {
      if constexpr (std::is_void_v<Result>) {
        std::invoke(function, args...);
      } else if constexpr (requires(Result value) { to_python(value); }) {
        result = to_python(std::invoke(function, args...));
      } else {
        result = to_handle(std::invoke(function, args...));
      }
    }
    nb::object result = nb::none();
  };

  template <class Result, class... Args, class Function, std::size_t... kPositions>
  void bind(const char* name, Function function, std::index_sequence<kPositions...>) const {
    const std::size_t count = (0 + ... + !std::is_same_v<Args, CallSite>);
    add(name, count, [function]([[maybe_unused]] const nb::args& args) {
      return Call<Result, Function, Args...>{function, argument<Args>(args, kPositions)...}.result;
    });
  }

  void add(const char* name, std::size_t count,
           std::function<nb::object(const nb::args&)> function) const;

  nb::module_ module_;
  Results results_;
};

void bind_programs(const Module& module);
void bind_ops(const Module& module);
void bind_functional(const Module& module);
void bind_layers(const Module& module);
void bind_optimizers(const Module& module);
void bind_checkpoint(const Module& module);
void bind_amp(const Module& module);
void bind_runtime(const Module& module);
void bind_training(const Module& module);
void bind_model(const Module& module);
void bind_data(const Module& module);
void bind_readers(const Module& module);
void bind_recurrent(const Module& module);
void bind_onnx_load(const Module& module);
void bind_language(const Module& module);
void bind_inference(const Module& module);
void bind_text(const Module& module);
void bind_chat(const Module& module);
void bind_fine_tune(const Module& module);
void bind_job(const Module& module);
void bind_profiling(const Module& module);
void bind_data_parallel(const Module& module);
void bind_distributed(const Module& module);

}  // namespace oarlock::python
