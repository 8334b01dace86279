#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock {

struct PassReport {
  std::string name;
  bool enabled = true;
  std::int64_t rewrites = 0;
  /// Each reason for leaving a candidate alone, and how often it applied.
  std::map<std::string, std::int64_t> declined;
};

struct KernelReport {
  std::string name;
  /// Its first result, or else its first operand: "name: float32[64, 10]".
  std::string value;
  double flops = 0;
  /// It runs as a plain loop, because the backend has no tuned kernel for it.
  bool fallback = false;
  /// The arena's bytes that are in use while it runs.
  std::int64_t live_bytes = 0;
};

/// What the compiler did, for one fetch list and one set of feed shapes.
struct CompileReport {
  std::vector<PassReport> passes;
  /// In the order they run.
  std::vector<KernelReport> kernels;
  std::int64_t arena_bytes = 0;
  /// The most that is alive at one time: no arena for this order can be smaller.
  std::int64_t live_bytes = 0;
  /// What lies outside the arena: parameters, optimizer moments and other state, and the packed
  /// or 16-bit forms that are kept of them.
  std::int64_t state_bytes = 0;
  double compile_ms = 0;
  /// Of a data-parallel program, over all processes. The other figures are those of one replica.
  std::int64_t replicas = 1;
  /// What a reader should know, such as a setting that has nothing to do.
  std::vector<std::string> notes;
};

/// A table for people to read.
std::string to_string(const CompileReport& report);

/// When one kernel ran, in seconds from the start of its step.
struct KernelTime {
  double start = 0;
  double duration = 0;
};

}  // namespace oarlock

OARLOCK_API_END
