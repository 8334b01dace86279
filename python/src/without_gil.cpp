#include "without_gil.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>

#include "ir/location.h"

namespace oarlock::python {
namespace {

std::atomic<int> threads_in_library{0};

/// The library's statics must outlast the steps that daemon threads are in. No new one can start.
void wait_for_steps() {
  while (threads_in_library > 0) usleep(1000);
}

}  // namespace

WithoutGil::WithoutGil() {
  [[maybe_unused]] static const bool registered = [] {
    pthread_atfork(nullptr, nullptr, [] { threads_in_library = 0; });
    return Py_AtExit(wait_for_steps) == 0;
  }();
  // Errors would otherwise fall back to a line of this binding.
  ir::set_current_location({});
  ++threads_in_library;
  state_ = PyEval_SaveThread();
}

WithoutGil::~WithoutGil() {
  --threads_in_library;
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    // A finished interpreter ends the thread by unwinding it, which would abort the process here.
    for (;;) pause();
  }
}

}  // namespace oarlock::python
