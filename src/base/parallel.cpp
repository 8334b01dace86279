#include "base/parallel.h"

#include <algorithm>

#include "base/thread_pool.h"

#ifdef __SSE2__
#include <xmmintrin.h>
#endif

namespace oarlock {
namespace {

#if defined(__SSE2__)
constexpr std::uint64_t kFlushBits = 0x8040;  // flush-to-zero and denormals-are-zero
std::uint64_t float_mode() { return _mm_getcsr(); }
void set_float_mode(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
constexpr std::uint64_t kFlushBits = 1U << 24U;
std::uint64_t float_mode() {
  std::uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr std::uint64_t kFlushBits = 0;
std::uint64_t float_mode() { return 0; }
void set_float_mode(std::uint64_t) {}
#endif

// A parallel region costs about 2 µs, in which one thread sweeps this many floats.
constexpr std::int64_t kElementsPerThread = 8192;

}  // namespace

int threads_for(std::int64_t elements, int threads) {
  return static_cast<int>(std::clamp<std::int64_t>(elements / kElementsPerThread, 1, threads));
}

void parallel(int tasks, FunctionRef<void(int)> task) {
  if (tasks <= 1) {
    if (tasks == 1) task(0);
    return;
  }
  const std::uint64_t callers_mode = float_mode();
  run_on_pool(tasks, [task, callers_mode](int index) {
    const std::uint64_t own_mode = float_mode();
    set_float_mode(callers_mode);
    task(index);
    set_float_mode(own_mode);
  });
}

Range share_of(std::int64_t count, int part, int parts) {
  return {count * part / parts, count * (part + 1) / parts};
}

void parallel_for(std::int64_t count, int tasks, FunctionRef<void(Range, int)> body) {
  parallel(tasks, [&](int task) { body(share_of(count, task, tasks), task); });
}

FlushDenormals::FlushDenormals() : saved_(float_mode()) { set_float_mode(saved_ | kFlushBits); }

FlushDenormals::~FlushDenormals() { set_float_mode(saved_); }

}  // namespace oarlock
