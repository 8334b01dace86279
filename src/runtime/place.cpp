#include "runtime/place.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "backends/cpu/backend.h"
#include "backends/reference/backend.h"
#include "base/error.h"

namespace oarlock {
namespace {

/// The backends by their `Place::Backend`, with the registered ones after the library's own.
struct Backends {
  std::array<std::atomic<const Backend*>, 256> table{&cpu::backend(), &reference::backend()};
  std::atomic<std::size_t> count{
      static_cast<std::size_t>(std::find(table.begin(), table.end(), nullptr) - table.begin())};
};

Backends& backends() {
  static Backends known;
  return known;
}

}  // namespace

Place CPUPlace(int threads) { return {Place::Backend::cpu, threads}; }

Place ReferencePlace() { return {Place::Backend::reference, 1}; }

Place CUDAPlace(int device) {
  fail("CUDAPlace({}): Oarlock has no CUDA backend; use CPUPlace()", device);
}

const Backend& runtime::backend_of(const Place& place) {
  const Backend* backend = backends().table[static_cast<std::size_t>(place.backend)];
  if (backend == nullptr) fail("the place has no backend; make it with CPUPlace()");
  return *backend;
}

Place runtime::register_backend(const Backend& backend) {
  const std::size_t position = backends().count++;
  backends().table.at(position) = &backend;
  return {.backend = static_cast<Place::Backend>(position)};
}

void runtime::check_thread_count(int threads, std::string_view what) {
  constexpr int kMostThreads = 4096;
  if (threads < 0 || threads > kMostThreads)
    fail("{} must lie in [0, {}], not {}", what, kMostThreads, threads);
}

}  // namespace oarlock
