#include "runtime/planning/schedule.h"

#include <algorithm>
#include <queue>

namespace oarlock::runtime {
namespace {

// Scalars, such as a learning rate, must not hold up what needs them.
constexpr std::int64_t kNegligibleBytes = 64;

class Scheduler {
 public:
  explicit Scheduler(const Draft& draft)
      : draft_(draft), steps_(draft.steps.size()), buffers_(draft.buffers.size()) {
    std::vector<bool> computed(draft.buffers.size());
    for (std::size_t id = 0; id < steps_.size(); ++id) {
      const Step& step = draft.steps[id];
      for (const View& input : step.inputs) {
        BufferState& buffer = buffers_[input.buffer];
        if (!buffer.readers.empty() && buffer.readers.back() == id) continue;
        buffer.readers.push_back(id);
        ++buffer.unread;
        steps_[id].reads.push_back(input.buffer);
        if (computed[input.buffer]) ++steps_[id].missing;
      }
      for (const View& output : step.outputs) {
        computed[output.buffer] = true;
        const BufferId slot = draft.buffers[output.buffer].replaces;
        if (slot != kNoBuffer) buffers_[slot].writer = id;
      }
      if (step.is_check) ++open_checks_;
    }
  }

  std::vector<std::size_t> run() {
    reconsider_all();
    for (std::size_t next = 0; next < steps_.size(); ++next) {
      while (!candidates_.empty()) {
        const std::size_t id = candidates_.top();
        candidates_.pop();
        if (should_move_up(id)) place(id);
      }
      if (!steps_[next].placed) place(next);
    }
    return std::move(order_);
  }

 private:
  struct StepState {
    std::vector<BufferId> reads;
    int missing = 0;
    bool placed = false;
  };
  struct BufferState {
    std::vector<std::size_t> readers;
    int unread = 0;
    /// For a slot, the step that computes its new value.
    std::optional<std::size_t> writer;
  };

  void reconsider_all() {
    for (std::size_t id = 0; id < steps_.size(); ++id) candidates_.push(id);
  }

  bool can_write_slot(std::size_t id, BufferId slot) const {
    const BufferState& state = buffers_[slot];
    return open_checks_ == 0 &&
           state.unread == (std::ranges::binary_search(state.readers, id) ? 1 : 0);
  }

  bool should_move_up(std::size_t id) const {
    const Step& step = draft_.steps[id];
    if (steps_[id].placed || steps_[id].missing > 0 || step.is_checked || step.is_exchange)
      return false;
    std::int64_t growth = 0;
    for (const View& output : step.outputs) {
      const Buffer& buffer = draft_.buffers[output.buffer];
      if (buffer.replaces != kNoBuffer) {
        if (!can_write_slot(id, buffer.replaces)) return false;
      } else if (buffer.home == Buffer::Home::arena) {
        growth += buffer.bytes;
      }
    }
    for (const BufferId input : steps_[id].reads) {
      const Buffer& buffer = draft_.buffers[input];
      if (buffer.is_free() && buffers_[input].unread == 1) growth -= buffer.bytes;
    }
    return growth <= kNegligibleBytes;
  }

  void place(std::size_t id) {
    const Step& step = draft_.steps[id];
    steps_[id].placed = true;
    order_.push_back(id);
    for (const BufferId input : steps_[id].reads) {
      BufferState& buffer = buffers_[input];
      if (--buffer.unread > 1) continue;
      if (buffer.writer) candidates_.push(*buffer.writer);
      for (const std::size_t reader : buffer.readers) {
        if (!steps_[reader].placed) candidates_.push(reader);
      }
    }
    for (const View& output : step.outputs) {
      for (const std::size_t reader : buffers_[output.buffer].readers) {
        if (--steps_[reader].missing == 0) candidates_.push(reader);
      }
    }
    if (step.is_check && --open_checks_ == 0) reconsider_all();
  }

  const Draft& draft_;
  std::vector<StepState> steps_;
  std::vector<BufferState> buffers_;
  int open_checks_ = 0;
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> candidates_;
  std::vector<std::size_t> order_;
};

}  // namespace

void schedule(Draft& draft) {
  std::vector<Step> steps;
  steps.reserve(draft.steps.size());
  for (const std::size_t id : Scheduler(draft).run()) steps.push_back(std::move(draft.steps[id]));
  draft.steps = std::move(steps);
}

}  // namespace oarlock::runtime
