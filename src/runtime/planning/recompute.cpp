#include "runtime/planning/recompute.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "runtime/planning/memory_plan.h"
#include "runtime/planning/replay.h"

namespace oarlock::runtime {
namespace {

// Each candidate costs a sweep over the steps, and each trial a whole memory plan.
constexpr std::size_t kMostSharesForCount = 6;
constexpr int kMostTrials = 12;

struct Candidate {
  std::vector<std::size_t> segment_ends;
  std::int64_t peak_bytes = 0;
  double cost = 0;
};

// From no recomputation up to the most, each needing less memory than all that are cheaper.
std::vector<Candidate> efficient_candidates(const Replays& replays) {
  std::vector<Candidate> all;
  const auto add = [&](std::vector<std::size_t> ends) {
    const RunOrder order = replays.order(ends);
    all.push_back({std::move(ends), replays.peak_bytes(order), replays.cost(order)});
  };
  add({});
  // The square root of the depth is best for equal layers.
  const double most_segments = 3 * std::sqrt(static_cast<double>(replays.forward_steps()));
  for (int count = 2; count <= most_segments; count += (count + 2) / 3) {
    const std::vector<std::size_t> ends = replays.cuts(count);
    const std::size_t shares = std::min(ends.size(), kMostSharesForCount);
    for (std::size_t share = 1; share <= shares; ++share) {
      add({ends.begin(), ends.begin() + static_cast<std::ptrdiff_t>(ends.size() * share / shares)});
    }
  }
  std::ranges::stable_sort(all, {}, &Candidate::cost);
  std::vector<Candidate> efficient;
  for (Candidate& candidate : all) {
    if (efficient.empty() || candidate.peak_bytes < efficient.back().peak_bytes)
      efficient.push_back(std::move(candidate));
  }
  return efficient;
}

}  // namespace

void recompute(Draft& draft, const BuildStrategy& strategy, const Backend& backend) {
  PassReport report{.name = "recompute_pass", .enabled = strategy.recompute};
  if (strategy.recompute) {
    const Replays replays(draft);
    const std::vector<Candidate> candidates = efficient_candidates(replays);
    const std::int64_t budget = strategy.recompute_budget_bytes;

    // The estimates know neither in-place kernels nor gaps, so the planner has the last word.
    RunOrder best;
    std::int64_t best_bytes = std::numeric_limits<std::int64_t>::max();
    std::size_t low = 0;
    std::size_t high = candidates.size();
    for (int trial = 0; trial < kMostTrials && low < high; ++trial) {
      const std::size_t middle = trial == 0 ? 0 : (low + high) / 2;
      const RunOrder order = replays.order(candidates[middle].segment_ends);
      Draft attempt = replays.apply(order);
      const std::int64_t bytes = plan_memory(attempt, strategy, backend).bytes;
      if (bytes <= budget || bytes < best_bytes) {
        best = order;
        best_bytes = bytes;
      }
      if (bytes <= budget) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    if (budget > 0 && best_bytes > budget) {
      fail(
          "recompute cannot fit this step into {} bytes: the smallest arena that it found has {}. "
          "Raise recompute_budget_bytes, or lower the batch size",
          budget, best_bytes);
    }
    report.rewrites = std::ranges::count(best, true, &Run::is_replay);
    if (report.rewrites == 0)
      ++report.declined[budget > 0 ? "the arena fits the budget as it is"
                                   : "it would save no memory"];
    draft = replays.apply(best);
  }
  draft.passes.push_back(std::move(report));
}

}  // namespace oarlock::runtime
