#include "oarlock/threads.h"

#include <cstdlib>
#include <sstream>

#include "base/parallel.h"
#include "base/usable_cores.h"

namespace oarlock {
namespace {

thread_local int guarded_threads = 0;

// OpenMP allows a list, whose first number is for the outermost region. Like its runtimes, this
// passes over a value that is no count.
int threads_of_process() {
  const char* variable = std::getenv("OMP_NUM_THREADS");
  int threads = 0;
  const bool is_set = variable != nullptr && std::istringstream(variable) >> threads && threads > 0;
  return is_set ? threads : usable_cores();
}

}  // namespace

int default_thread_count() {
  // Every step asks, so the system is asked once.
  static const int threads = threads_of_process();
  return guarded_threads > 0 ? guarded_threads : threads;
}

DefaultThreadsGuard::DefaultThreadsGuard(int threads) : saved_(guarded_threads) {
  if (threads > 0) guarded_threads = threads;
}

DefaultThreadsGuard::~DefaultThreadsGuard() { guarded_threads = saved_; }

}  // namespace oarlock
