#include "runtime/memory_need.h"

#include <algorithm>

#include "base/available_memory.h"
#include "base/error.h"
#include "base/ints.h"
#include "oarlock/out_of_memory.h"

namespace oarlock::runtime {
namespace {

std::int64_t bytes_of(const ir::Slot& slot) {
  return TensorDesc::row_major(slot.dtype, slot.shape).bytes();
}

const char* remedies_for_arena(const Compilation& step) {
  const auto is_backward = [](const ir::Node& node) { return node.role == Role::backward; };
  if (std::ranges::any_of(step.graph->nodes, is_backward)) {
    return "Lower the batch size, or turn on recompute or mixed precision (AMP)";
  }
  return "Lower the batch size, or the other sizes of the inputs";
}

}  // namespace

void MemoryNeed::add_state(const ir::Slot& slot, std::int64_t copies) {
  state = checked_add(state, checked_multiply(bytes_of(slot), copies));
  if (largest == nullptr || bytes_of(slot) > bytes_of(*largest)) largest = &slot;
}

void MemoryNeed::expect_available(const Compilation& step, const Device& device) const {
  const std::int64_t total = checked_add(checked_add(arena, state), checked_add(derived, results));
  if (total < kLeastCheckedBytes) return;
  const AvailableMemory available = device.available_memory();
  if (total <= available.bytes) return;
  // Without feeds, as in a startup program, the arena serves only to make the state.
  const bool blames_state = state > (step.feeds.empty() ? kLeastCheckedBytes : available.bytes);
  throw OutOfMemory(fmt::format(
      "out of memory: the step needs {} more ({} of arena, {} of state, {} of results), but only "
      "{} are available {}. {}",
      show_bytes(total), show_bytes(arena), show_bytes(state + derived), show_bytes(results),
      show_bytes(available.bytes), available.where,
      blames_state
          ? fmt::format("The largest state is '{}', {}{}: make the model smaller, freeze "
                        "weights, or choose an optimizer that keeps less",
                        largest->name, to_string(largest->dtype), to_string(largest->shape))
      : total - derived <= available.bytes
          ? "Turn off prepack_weights, which keeps a second copy of the frozen weights"
          : remedies_for_arena(step)));
}

}  // namespace oarlock::runtime
