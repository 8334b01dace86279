#include "runtime/place.h"

#include "backends/cpu/backend.h"
#include "backends/reference/backend.h"
#include "base/error.h"

namespace oarlock {

Place CPUPlace(int threads) { return {Place::Backend::cpu, threads}; }

Place ReferencePlace() { return {Place::Backend::reference, 1}; }

Place CUDAPlace(int device) {
  fail("CUDAPlace({}): Oarlock has no CUDA backend; use CPUPlace()", device);
}

const Backend& runtime::backend_of(const Place& place) {
  return place.backend == Place::Backend::cpu ? cpu::backend() : reference::backend();
}

void runtime::check_thread_count(int threads, std::string_view what) {
  constexpr int kMostThreads = 4096;
  if (threads < 0 || threads > kMostThreads)
    fail("{} must lie in [0, {}], not {}", what, kMostThreads, threads);
}

}  // namespace oarlock
