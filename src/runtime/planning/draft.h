#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "device/backend.h"
#include "device/collectives.h"
#include "oarlock/report.h"

/// A plan in the making: lowering writes it, the scheduler orders it, and the memory planner gives
/// each buffer its place.
namespace oarlock::runtime {

using BufferId = std::int32_t;
inline constexpr BufferId kNoBuffer = -1;

struct Buffer {
  enum class Home : std::uint8_t { arena, feed, slot, constant, derived, fetch };

  Home home = Home::arena;
  std::int64_t bytes = 0;
  /// Which feed, slot, constant, derived value or fetch.
  std::size_t index = 0;
  /// An arena buffer may lie inside another, `offset` bytes in. Parents have no parents. Without
  /// one, `offset` is its place in the arena.
  BufferId parent = kNoBuffer;
  std::int64_t offset = 0;
  /// The slot's buffer that this one is to replace.
  BufferId replaces = kNoBuffer;
  /// Lives to the end of the run, and is never overwritten.
  bool pinned = false;
  /// It is a constant, or is derived from constants and frozen weights.
  bool is_unchanging = false;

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

/// The start or the end of an exchange among replicas, in place on a step's first input.
struct Transfer {
  /// Without its addresses.
  Collectives::Exchange exchange;
  bool starts = false;
  /// The step's last input says whether it takes place.
  bool is_conditional = false;
};

struct Step {
  /// Of a transfer, only the name is set.
  Kernel kernel;
  std::optional<Transfer> transfer;
  std::vector<View> inputs;
  std::vector<View> outputs;
  /// For each output of a node, whether anything reads it.
  std::vector<bool> used;
  /// For reports.
  std::string label;
  Role role = Role::forward;
  /// It may refuse the run, so no state may change before it.
  bool is_check = false;
  /// For a check, its position in the draft's `checks`.
  std::int64_t check = 0;
  /// It relies on an earlier check, so it may not be moved up.
  bool is_checked = false;
  /// It speaks to other replicas, which all keep such steps in program order.
  bool is_exchange = false;

  // Set by the memory planner.
  std::int64_t scratch_offset = 0;
  std::int64_t live_bytes = 0;
};

/// The meaning of the derivation that converts a whole slot, which all programs share.
inline std::string stored_cast_meaning(DType dtype) {
  return "stored_cast to " + std::string(to_string(dtype));
}

struct Draft {
  /// A step that runs only when its sources have changed.
  struct Derivation {
    Step step;
    /// Derivations of one meaning give the same results from the same sources.
    std::string meaning;
  };

  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<Derivation> derivations;
  std::size_t derived_count = 0;
  std::vector<Tensor> constants;
  /// The attributes of each check, for its message.
  std::vector<ir::Attrs> checks;
  std::vector<TensorDesc> fetches;
  std::vector<PassReport> passes;

  BufferId add_buffer(Buffer buffer) {
    buffers.push_back(buffer);
    return static_cast<BufferId>(buffers.size() - 1);
  }
};

}  // namespace oarlock::runtime
