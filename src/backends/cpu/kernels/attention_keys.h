#pragma once

#include <cstdint>
#include <span>

#include "backends/cpu/kernels/attention.h"
#include "base/parallel.h"

namespace oarlock::cpu {

/// How many keys there are up to the last that these queries of a row of the batch might see.
std::int64_t keys_in_reach(const Attention& op, std::int64_t row, Range queries);

/// The keys that a block of queries sees, in every head. The block's scores have columns for these
/// alone, so a panel of keys that none of its queries sees costs nothing.
class VisibleKeys {
 public:
  /// Neighbouring keys. The first one and its column are multiples of the widest panel.
  struct Run {
    std::int64_t first;
    std::int64_t count;
    std::int64_t column;
  };

  static std::int64_t scratch_floats(const Attention& op);
  VisibleKeys(const Attention& op, std::int64_t row, Range queries, void* scratch);

  std::span<const Run> runs() const { return runs_; }
  std::int64_t columns() const { return columns_; }

  /// Returns how many columns come up to the query's own key. Among those, sets the scores of the
  /// keys that it does not see to -infinity.
  std::int64_t hide(std::int64_t query, float* scores) const;

 private:
  /// A key that its end or the window may hide from some query of the block.
  struct Limited {
    std::int64_t column;
    std::int64_t end;
    std::int64_t position;
  };

  void select_keys(Range queries, std::int64_t reach);
  void add_run(Range keys);
  std::int64_t index_of(std::int64_t query) const;
  /// The lowest position in the window of the query with this index.
  std::int64_t window_start(std::int64_t index) const;

  const Attention& op_;
  std::int64_t row_;
  std::span<Run> runs_;
  std::span<Limited> limited_;
  std::int64_t columns_ = 0;
};

}  // namespace oarlock::cpu
