#include "runtime/planning/packing.h"

#include <algorithm>
#include <limits>
#include <map>
#include <span>

#include "base/ints.h"

namespace oarlock::runtime {
namespace {

// Searching for gaps is quadratic, so only this many of the largest blocks get it.
constexpr std::size_t kMostSearchedBlocks = 3000;

// Puts each block, in the given order, into the tightest gap among those that overlap it in time.
std::int64_t pack_into_gaps(std::span<Block* const> blocks) {
  std::vector<Block> placed;  // by offset
  std::int64_t total = 0;
  for (Block* block : blocks) {
    std::int64_t top = 0;
    std::int64_t best_gap = std::numeric_limits<std::int64_t>::max();
    block->offset = -1;
    for (const Block& other : placed) {
      if (other.last < block->first || other.first > block->last) continue;
      const std::int64_t gap = other.offset - top;
      if (gap >= block->bytes && gap < best_gap) {
        best_gap = gap;
        block->offset = top;
      }
      top = std::max(top, other.offset + other.bytes);
    }
    if (block->offset < 0) block->offset = top;
    total = std::max(total, checked_add(block->offset, block->bytes));
    placed.insert(std::ranges::upper_bound(placed, block->offset, {}, &Block::offset), *block);
  }
  return total;
}

// Reuses only places of exactly a block's size. A graph this large repeats its sizes.
std::int64_t pack_by_exact_size(std::span<Block*> blocks, std::int64_t total) {
  std::ranges::stable_sort(blocks, {}, &Block::first);
  std::map<std::int64_t, std::multimap<std::int64_t, std::int64_t>> places_by_size_and_end;
  for (Block* block : blocks) {
    auto& places = places_by_size_and_end[block->bytes];
    if (!places.empty() && places.begin()->first < block->first) {
      block->offset = places.extract(places.begin()).mapped();
    } else {
      block->offset = total;
      total = checked_add(total, block->bytes);
    }
    places.emplace(block->last, block->offset);
  }
  return total;
}

using Priority = double (*)(const Block&);

std::int64_t pack_in_order(std::vector<Block>& blocks, Priority priority) {
  std::vector<Block*> order;
  order.reserve(blocks.size());
  for (Block& block : blocks) order.push_back(&block);
  const auto sort_by = [](std::span<Block*> part, Priority key) {
    std::ranges::stable_sort(part,
                             [&](const Block* a, const Block* b) { return key(*a) > key(*b); });
  };
  sort_by(order, [](const Block& block) { return static_cast<double>(block.bytes); });
  const std::span searched = std::span(order).first(std::min(order.size(), kMostSearchedBlocks));
  sort_by(searched, priority);
  return pack_by_exact_size(std::span(order).subspan(searched.size()), pack_into_gaps(searched));
}

double by_size(const Block& block) { return static_cast<double>(block.bytes); }
// A training step's activations nest like a stack, which this order packs without gaps.
double by_lifetime(const Block& block) { return static_cast<double>(block.last - block.first + 1); }
double by_area(const Block& block) { return by_size(block) * by_lifetime(block); }

}  // namespace

std::vector<std::int64_t> live_bytes_by_step(const std::vector<Block>& blocks, std::int64_t steps) {
  std::vector<std::int64_t> live(steps + 1);
  for (const Block& block : blocks) {
    live[block.first] = checked_add(live[block.first], block.bytes);
    live[block.last + 1] = checked_add(live[block.last + 1], -block.bytes);
  }
  for (std::int64_t step = 1; step < steps; ++step)
    live[step] = checked_add(live[step], live[step - 1]);
  live.pop_back();
  return live;
}

std::int64_t pack(std::vector<Block>& blocks, std::int64_t live_bytes) {
  std::int64_t best = pack_in_order(blocks, by_size);
  for (const Priority priority : {by_lifetime, by_area}) {
    if (best - live_bytes <= live_bytes / 50) break;
    std::vector<Block> attempt = blocks;
    const std::int64_t total = pack_in_order(attempt, priority);
    if (total < best) {
      best = total;
      blocks = std::move(attempt);
    }
  }
  return best;
}

}  // namespace oarlock::runtime
