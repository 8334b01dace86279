#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "device/backend.h"
#include "oarlock/report.h"

/// A plan in the making: lowering writes it, the scheduler orders it, and the memory planner gives
/// each buffer its place.
namespace oarlock::runtime {

using BufferId = std::int32_t;
inline constexpr BufferId kNoBuffer = -1;

struct Buffer {
  enum class Home : std::uint8_t { arena, feed, slot, constant, fetch };

  Home home = Home::arena;
  std::int64_t bytes = 0;
  /// Which feed, slot, constant or fetch.
  std::size_t index = 0;
  /// An arena buffer may lie inside another, `offset` bytes in. Parents have no parents. Without
  /// one, `offset` is its place in the arena.
  BufferId parent = kNoBuffer;
  std::int64_t offset = 0;
  /// The slot's buffer that this one is to replace.
  BufferId replaces = kNoBuffer;
  /// Lives to the end of the run, and is never overwritten.
  bool pinned = false;

  /// Whether the planner may still give it any place.
  bool is_free() const {
    return home == Home::arena && parent == kNoBuffer && replaces == kNoBuffer && !pinned;
  }
};

/// A tensor in a buffer. Each buffer is written once, whole, by one step; views share it.
struct View {
  BufferId buffer = kNoBuffer;
  /// In bytes, of element [0, ..., 0].
  std::int64_t offset = 0;
  TensorDesc desc;
};

struct Step {
  Kernel kernel;
  std::vector<View> inputs;
  std::vector<View> outputs;
  /// For reports.
  std::string label;
  Role role = Role::forward;
  /// It may refuse the run, so no state may change before it.
  bool is_check = false;
  /// It relies on an earlier check, so it may not be moved up.
  bool is_checked = false;
  /// It speaks to other replicas, which all keep such steps in program order.
  bool is_exchange = false;

  // Set by the memory planner.
  std::int64_t scratch_offset = 0;
  std::int64_t live_bytes = 0;
};

struct Draft {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<Tensor> constants;
  std::vector<TensorDesc> fetches;
  std::vector<PassReport> passes;

  BufferId add_buffer(Buffer buffer) {
    buffers.push_back(buffer);
    return static_cast<BufferId>(buffers.size() - 1);
  }
};

}  // namespace oarlock::runtime
