#include "base/per_process.h"

#include <pthread.h>

namespace oarlock {

std::uint64_t fork_generation() {
  // Only a child writes it, while it still has a single thread.
  static std::uint64_t generation = 0;
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { ++generation; });
  return generation;
}

}  // namespace oarlock
