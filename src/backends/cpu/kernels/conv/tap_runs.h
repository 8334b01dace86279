#pragma once

#include <cstdint>
#include <vector>

#include "backends/cpu/kernels/conv/conv.h"

namespace oarlock::cpu {

/// Positions of a result along one axis at which the same taps fall inside the source.
struct TapRun {
  std::int64_t first = 0;
  std::int64_t count = 0;
  std::int64_t first_tap = 0;
  std::int64_t taps = 0;
  /// Where the first tap of the first position reads.
  std::int64_t source = 0;
};

/// One axis of a pass. The data gradient has dy as its source and dx as its result. The other two
/// have x and y. Each position of the result is in exactly one run.
struct TapRuns {
  TapRuns(const ConvAxis& axis, ConvPass pass);

  std::int64_t result_size;
  std::int64_t source_size;
  /// From one position of a run to the next, in the result and in the source.
  std::int64_t position_step = 1;
  std::int64_t position_source_step = 1;
  /// From one tap of a run to the next, in the filter and in the source.
  std::int64_t tap_step = 1;
  std::int64_t tap_source_step = 1;
  std::vector<TapRun> runs;
};

}  // namespace oarlock::cpu
