#include "runtime/planning/memory_plan.h"

#include <algorithm>
#include <utility>

#include "base/ints.h"
#include "base/memory.h"

namespace oarlock::runtime {
namespace {

using Home = Buffer::Home;
constexpr std::int64_t kNever = -1;

// Whether the step may write `output` over `buffer`: it must read that only through operands that
// it declared safe, and that put each element exactly where the output does.
bool may_overwrite(const Step& step, BufferId buffer, int output) {
  const TensorDesc& written = step.outputs[output].desc;
  for (int input = 0; input < std::ssize(step.inputs); ++input) {
    const View& read = step.inputs[input];
    if (read.buffer != buffer) continue;
    const bool declared = std::ranges::any_of(
        step.kernel.in_place,
        [&](const Kernel::InPlace& pair) { return pair.input == input && pair.output == output; });
    if (!declared || read.offset != 0 || !same_layout(read.desc, written) ||
        size_of(read.desc.dtype) != size_of(written.dtype)) {
      return false;
    }
  }
  return true;
}

class MemoryPlanner {
 public:
  MemoryPlanner(Draft& draft, const BuildStrategy& strategy)
      : draft_(draft), strategy_(strategy), last_read_(draft.buffers.size(), kNever) {
    in_place_.enabled = strategy.enable_inplace;
    for (std::int64_t now = 0; now < std::ssize(draft.steps); ++now) {
      for (const View& input : draft.steps[now].inputs) last_read_[input.buffer] = now;
      if (draft.steps[now].is_check) last_check_ = now;
    }
  }

  void place_new_state(const Backend& backend) {
    std::vector<Step> commits;
    for (std::int64_t now = 0; now < std::ssize(draft_.steps); ++now) {
      const Step& step = draft_.steps[now];
      for (int output = 0; output < std::ssize(step.outputs); ++output) {
        Buffer& buffer = draft_.buffers[step.outputs[output].buffer];
        if (buffer.replaces == kNoBuffer) continue;
        if (can_write_slot(now, output, buffer.replaces)) {
          buffer = draft_.buffers[buffer.replaces];
        } else {
          commits.push_back(commit(step, step.outputs[output], buffer, backend));
        }
      }
    }
    std::ranges::move(commits, std::back_inserter(draft_.steps));
  }

  void take_over_dying_inputs() {
    for (std::int64_t now = 0; strategy_.enable_inplace && now < std::ssize(draft_.steps); ++now) {
      const Step& step = draft_.steps[now];
      for (const Kernel::InPlace& pair : step.kernel.in_place) take_over(now, step, pair);
    }
    draft_.passes.push_back(in_place_);
  }

  ArenaLayout lay_out_arena() {
    ArenaLayout arena;
    const std::vector<std::int64_t*> offsets = collect_blocks(arena.blocks);
    const std::vector<std::int64_t> live =
        live_bytes_by_step(arena.blocks, std::ssize(draft_.steps));
    for (std::size_t now = 0; now < live.size(); ++now) draft_.steps[now].live_bytes = live[now];

    PassReport reuse{.name = "memory_optimize_pass", .enabled = strategy_.memory_optimize};
    if (strategy_.memory_optimize) {
      arena.bytes = pack(arena.blocks, live.empty() ? 0 : std::ranges::max(live));
      reuse.rewrites = count_reusing(arena.blocks);
    } else {
      for (Block& block : arena.blocks) {
        block.offset = std::exchange(arena.bytes, checked_add(arena.bytes, block.bytes));
      }
    }
    for (std::size_t i = 0; i < offsets.size(); ++i) *offsets[i] = arena.blocks[i].offset;
    draft_.passes.push_back(std::move(reuse));
    return arena;
  }

 private:
  bool can_write_slot(std::int64_t now, int output, BufferId slot) {
    if (now < last_check_) return decline("state may not change before the last index check");
    if (last_read_[slot] == kNever) return true;
    if (!strategy_.enable_inplace) return false;
    if (last_read_[slot] > now) return decline("the old value of the state is read later");
    if (last_read_[slot] == now && !may_overwrite(draft_.steps[now], slot, output)) {
      return decline("the kernel does not read and write the state by the same index");
    }
    ++in_place_.rewrites;
    return true;
  }

  static Step commit(const Step& producer, const View& value, const Buffer& buffer,
                     const Backend& backend) {
    Kernel kernel = backend.prepare_copy(buffer.bytes);
    kernel.name = "commit";
    return {.kernel = std::move(kernel),
            .inputs = {value},
            .outputs = {{buffer.replaces, 0, value.desc}},
            .label = producer.label,
            .role = producer.role};
  }

  void take_over(std::int64_t now, const Step& step, const Kernel::InPlace& pair) {
    const BufferId old_id = step.inputs[pair.input].buffer;
    const Buffer& old = draft_.buffers[old_id];
    Buffer& fresh = draft_.buffers[step.outputs[pair.output].buffer];
    if (old.home != Home::arena || !fresh.is_free() || old.bytes != fresh.bytes) return;
    const BufferId root = old.parent == kNoBuffer ? old_id : old.parent;
    if (last_read_[old_id] != now || old.pinned || old.replaces != kNoBuffer) {
      decline("the input is still needed");
    } else if (draft_.buffers[root].bytes != old.bytes) {
      decline("the input lies in a coalesced block");
    } else if (!may_overwrite(step, old_id, pair.output)) {
      decline("reads and writes use different indices");
    } else {
      fresh.parent = root;
      last_read_[old_id] = kNever;  // so that no second output takes it
      ++in_place_.rewrites;
    }
  }

  bool decline(const char* reason) {
    if (strategy_.enable_inplace) ++in_place_.declined[reason];
    return false;
  }

  // Returns where each block's offset belongs.
  std::vector<std::int64_t*> collect_blocks(std::vector<Block>& blocks) {
    std::vector<std::int64_t*> offsets;
    std::vector<std::int64_t> block_of(draft_.buffers.size(), kNever);
    const auto add = [&](std::int64_t bytes, std::int64_t now, std::int64_t& offset) {
      blocks.push_back({checked_add(bytes, kAlignment - 1) / kAlignment * kAlignment, now, now});
      offsets.push_back(&offset);
    };
    const auto touch = [&](const View& view, std::int64_t now) {
      const Buffer& buffer = draft_.buffers[view.buffer];
      if (buffer.home != Home::arena || buffer.bytes == 0) return;
      const BufferId root = buffer.parent == kNoBuffer ? view.buffer : buffer.parent;
      if (block_of[root] == kNever) {
        block_of[root] = std::ssize(blocks);
        add(draft_.buffers[root].bytes, now, draft_.buffers[root].offset);
      }
      std::int64_t& last = blocks[block_of[root]].last;
      last = std::max(last, buffer.pinned ? std::ssize(draft_.steps) - 1 : now);
    };
    for (std::int64_t now = 0; now < std::ssize(draft_.steps); ++now) {
      Step& step = draft_.steps[now];
      for (const View& input : step.inputs) touch(input, now);
      for (const View& output : step.outputs) touch(output, now);
      if (step.kernel.scratch_bytes > 0) add(step.kernel.scratch_bytes, now, step.scratch_offset);
    }
    return offsets;
  }

  // The blocks that begin inside another's memory.
  static std::int64_t count_reusing(std::vector<Block> blocks) {
    std::ranges::sort(blocks, {}, &Block::offset);
    std::int64_t count = 0;
    std::int64_t top = 0;
    for (const Block& block : blocks) {
      if (block.offset < top) ++count;
      top = std::max(top, block.offset + block.bytes);
    }
    return count;
  }

  Draft& draft_;
  const BuildStrategy& strategy_;
  std::vector<std::int64_t> last_read_;
  std::int64_t last_check_ = kNever;
  PassReport in_place_{.name = "inplace_pass"};
};

}  // namespace

ArenaLayout plan_memory(Draft& draft, const BuildStrategy& strategy, const Backend& backend) {
  MemoryPlanner planner(draft, strategy);
  planner.place_new_state(backend);
  planner.take_over_dying_inputs();
  return planner.lay_out_arena();
}

}  // namespace oarlock::runtime
