#include "runtime/planning/fold_constants.h"

#include <algorithm>

#include "runtime/planning/constants.h"

namespace oarlock::runtime {
namespace {

// Constants lie outside the arena, and each cached plan has its own.
constexpr std::int64_t kMostBytesForStep = std::int64_t{64} << 10;
constexpr std::int64_t kMostBytesForPlan = std::int64_t{1} << 20;
// A sum over a broadcast may take any time, and its step may never run.
constexpr std::int64_t kMostBroadcastBytes = std::int64_t{16} << 20;

}  // namespace

void fold_constants(Draft& draft, const Backend& backend) {
  // An inference plan has begun this report, with what depends on the weights alone.
  constexpr const char* kName = "constant_folding_pass";
  if (draft.passes.back().name != kName) draft.passes.push_back({.name = kName});
  PassReport& report = draft.passes.back();
  if (!report.enabled) return;
  std::int64_t budget = kMostBytesForPlan;
  std::vector<Step> remaining;
  for (Step& step : draft.steps) {
    const auto is_known = [&](const View& view) {
      return is_constant(draft, view) &&
             view.desc.bytes() <= std::max(draft.buffers[view.buffer].bytes, kMostBroadcastBytes);
    };
    const auto is_free = [&](const View& view) { return draft.buffers[view.buffer].is_free(); };
    if (!step.is_exchange && std::ranges::all_of(step.inputs, is_known) &&
        std::ranges::all_of(step.outputs, is_free)) {
      std::int64_t bytes = 0;
      for (const View& output : step.outputs) bytes += output.desc.bytes();
      if (bytes <= std::min(kMostBytesForStep, budget)) {
        set_results(draft, step, evaluate(draft, step, backend));
        budget -= bytes;
        ++report.rewrites;
        continue;
      }
      ++report.declined["the result is too large to keep"];
    }
    remaining.push_back(std::move(step));
  }
  draft.steps = std::move(remaining);
}

}  // namespace oarlock::runtime
