#include "backends/cpu/kernels/conv/tap_runs.h"

#include <algorithm>
#include <numeric>

namespace oarlock::cpu {
namespace {

using std::int64_t;

TapRun taps_of(const ConvAxis& axis, bool forward, int64_t position) {
  TapRun run{.first = position, .count = 1};
  for (int64_t tap = 0; tap < axis.kernel; ++tap) {
    int64_t source = axis.source(position, tap);
    if (!forward) {
      // The output that reads this input through this tap, if there is one.
      const int64_t distance = position - axis.source(0, tap);
      source = distance % axis.stride == 0 ? distance / axis.stride : -1;
    }
    if (source < 0 || source >= (forward ? axis.input : axis.output)) continue;
    if (run.taps++ > 0) continue;
    run.first_tap = tap;
    run.source = source;
  }
  return run;
}

}  // namespace

TapRuns::TapRuns(const ConvAxis& axis, ConvPass pass)
    : result_size(axis.output), source_size(axis.input) {
  const bool forward = pass != ConvPass::kDataGradient;
  if (forward) {
    position_source_step = axis.stride;
    tap_source_step = axis.dilation;
  } else {
    // Inputs that lie a stride apart are read through the same taps, by neighbouring outputs.
    std::swap(result_size, source_size);
    const int64_t common = std::gcd(axis.stride, axis.dilation);
    position_step = axis.stride;
    tap_step = axis.stride / common;
    tap_source_step = -axis.dilation / common;
  }
  for (int64_t phase = 0; phase < std::min(position_step, result_size); ++phase) {
    for (int64_t position = phase; position < result_size; position += position_step) {
      const TapRun own = taps_of(axis, forward, position);
      if (position > phase && own.first_tap == runs.back().first_tap &&
          own.taps == runs.back().taps) {
        ++runs.back().count;
      } else {
        runs.push_back(own);
      }
    }
  }
}

}  // namespace oarlock::cpu
