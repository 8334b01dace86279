#include "backends/cpu/kernels/attention_keys.h"

#include <algorithm>
#include <limits>

#include "backends/cpu/kernels/gemm_tiles.h"
#include "base/ints.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;

constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();

struct Extremes {
  int64_t low = kHighest;
  int64_t high = kLowest;

  void add(int64_t value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
};

int64_t most_runs(const Attention& op) { return ceil_div(op.keys, kWidestPanel); }

template <class T>
void append(std::span<T>& list, const T& item) {
  list = {list.data(), list.size() + 1};
  list.back() = item;
}

}  // namespace

int64_t keys_in_reach(const Attention& op, int64_t row, Range queries) {
  if (!op.causal) return op.keys;
  int64_t last = -1;
  for (int64_t query = queries.begin; query < queries.end; ++query)
    last = std::max(last, op.query_indices.at(row, query, query));
  return std::min(last, op.keys - 1) + 1;
}

int64_t VisibleKeys::scratch_floats(const Attention& op) {
  return (most_runs(op) * int64_t{sizeof(Run)} + op.keys * int64_t{sizeof(Limited)}) /
         int64_t{sizeof(float)};
}

VisibleKeys::VisibleKeys(const Attention& op, int64_t row, Range queries, void* scratch)
    : op_(op),
      row_(row),
      runs_(static_cast<Run*>(scratch), 0),
      limited_(static_cast<Limited*>(static_cast<void*>(runs_.data() + most_runs(op))), 0) {
  const int64_t reach = keys_in_reach(op, row, queries);
  if (op.key_ends.data != nullptr || op.window > 0) {
    select_keys(queries, reach);
  } else if (reach > 0) {
    add_run({0, reach});
  }
}

void VisibleKeys::select_keys(Range queries, int64_t reach) {
  Extremes indices;
  Extremes starts;
  for (int64_t query = queries.begin; query < queries.end; ++query) {
    indices.add(index_of(query));
    starts.add(window_start(index_of(query)));
  }
  for (int64_t first = 0; first < reach; first += kWidestPanel) {
    const Range panel{first, std::min(first + kWidestPanel, reach)};
    const std::span<Limited> before = limited_;
    bool is_seen = false;
    for (int64_t key = panel.begin; key < panel.end; ++key) {
      const int64_t end = op_.key_ends.at(row_, key, kHighest);
      const int64_t position = op_.positions.at(row_, key, key);
      is_seen |= end > indices.low && position >= starts.low;
      if (end <= indices.high || position < starts.high)
        append(limited_, {columns_ + key - first, end, position});
    }
    if (is_seen) {
      add_run(panel);
    } else {
      limited_ = before;
    }
  }
}

void VisibleKeys::add_run(Range keys) {
  if (!runs_.empty() && runs_.back().first + runs_.back().count == keys.begin) {
    runs_.back().count += keys.size();
  } else {
    append(runs_, {keys.begin, keys.size(), columns_});
  }
  columns_ += keys.size();
}

// The cap keeps an index below the end of a key that has none.
int64_t VisibleKeys::index_of(int64_t query) const {
  return std::min(op_.query_indices.at(row_, query, query), kHighest - 1);
}

int64_t VisibleKeys::window_start(int64_t index) const {
  if (op_.window == 0) return kLowest;
  const int64_t key = std::clamp<int64_t>(index, 0, op_.keys - 1);
  const int64_t earlier = op_.window - 1;
  return std::max(op_.positions.at(row_, key, key), kLowest + earlier) - earlier;
}

int64_t VisibleKeys::hide(int64_t query, float* scores) const {
  if (!op_.causal) return columns_;
  const int64_t index = index_of(query);
  const int64_t start = window_start(index);
  for (const Limited& key : limited_) {
    if (key.end <= index || key.position < start)
      scores[key.column] = -std::numeric_limits<float>::infinity();
  }
  const auto after = std::ranges::upper_bound(runs_, index, {}, &Run::first);
  if (after == runs_.begin()) return 0;
  const Run& own = *(after - 1);
  return own.column + std::min(index - own.first + 1, own.count);
}

}  // namespace oarlock::cpu
