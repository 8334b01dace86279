#pragma once

#include <cstdint>

#include "base/function_ref.h"

namespace oarlock {

/// The threads a step uses unless told otherwise: those of a `DefaultThreadsGuard`, or else
/// OMP_NUM_THREADS, or else the usable cores.
int default_thread_count();

/// How many of `threads` a sweep over `elements` floats is worth. Tiny kernels run inline.
int threads_for(std::int64_t elements, int threads);

/// Runs `task(0)` to `task(tasks - 1)`, on as many threads where cores are free. Tasks must
/// not throw or wait for each other. They share the caller's floating-point mode.
void parallel(int tasks, FunctionRef<void(int task)> task);

struct Range {
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::int64_t size() const { return end - begin; }
};

/// Part `part` of [0, count) cut into `parts` even pieces.
Range share_of(std::int64_t count, int part, int parts);

/// Gives each of `tasks` tasks its share of [0, count). The cut depends on nothing else, so neither
/// do the bits of a result.
void parallel_for(std::int64_t count, int tasks, FunctionRef<void(Range range, int task)> body);

/// Treats denormals as zero on this thread while it lives: they stall the processor.
class FlushDenormals {
 public:
  FlushDenormals();
  ~FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
  std::uint64_t saved_;
};

}  // namespace oarlock
