#pragma once

#include <nanobind/nanobind.h>

namespace oarlock::python {

/// Lets other Python threads run. Unlike nanobind's guard, it survives the interpreter's end while
/// a daemon thread is in a step.
class WithoutGil {
 public:
  WithoutGil();
  ~WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* state_;
};

/// Whatever `work` calls back in Python takes the GIL for itself.
template <class Work>
auto without_gil(const Work& work) {
  const WithoutGil unlocked;
  return work();
}

}  // namespace oarlock::python
