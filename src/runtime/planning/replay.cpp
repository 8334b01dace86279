#include "runtime/planning/replay.h"

#include <algorithm>
#include <numeric>

#include "runtime/planning/packing.h"

namespace oarlock::runtime {
namespace {

// About what a core computes in the time that memory takes to move a byte.
constexpr double kFlopsPerByte = 8;

}  // namespace

Replays::Replays(const Draft& draft) : draft_(draft), lives_(draft.buffers.size()) {
  for (std::size_t now = 0; now < draft.steps.size(); ++now) {
    for (const View& input : draft.steps[now].inputs) lives_[input.buffer].last_read = now;
    for (const View& output : draft.steps[now].outputs) lives_[output.buffer] = {now, now, now};
  }
  if (draft.steps.empty()) return;
  const std::vector<std::int64_t> alive = forward_bytes_alive(&Life::last_read);
  turn_ = std::ranges::max_element(alive) - alive.begin() + 1;
  for (std::size_t now = 0; now < turn_; ++now) {
    for (const View& input : draft.steps[now].inputs) lives_[input.buffer].last_forward_read = now;
  }
}

// After each step, the bytes that forward steps have made and that are read until `until`.
std::vector<std::int64_t> Replays::forward_bytes_alive(std::size_t Life::* until) const {
  std::vector<std::int64_t> alive(draft_.steps.size());
  for (std::size_t id = 0; id < lives_.size(); ++id) {
    const Life& life = lives_[id];
    if (life.made == kNoStep || !draft_.buffers[id].is_free() ||
        draft_.steps[life.made].role != Role::forward)
      continue;
    alive[life.made] += draft_.buffers[id].bytes;
    alive[life.*until] -= draft_.buffers[id].bytes;
  }
  std::partial_sum(alive.begin(), alive.end(), alive.begin());
  return alive;
}

std::vector<std::size_t> Replays::cuts(int count) const {
  const std::vector<std::int64_t> crossing = forward_bytes_alive(&Life::last_forward_read);
  std::vector<std::int64_t> kept(turn_);
  for (std::size_t id = 0; id < lives_.size(); ++id) {
    if (lives_[id].made < turn_ && lives_[id].last_read >= turn_)
      kept[lives_[id].made] += draft_.buffers[id].bytes;
  }
  std::partial_sum(kept.begin(), kept.end(), kept.begin());
  const auto step_at = [&](double share) {
    return std::ranges::lower_bound(
               kept, static_cast<std::int64_t>(share / count * static_cast<double>(kept.back()))) -
           kept.begin();
  };
  std::vector<std::size_t> ends;
  for (int cut = 1; cut < count; ++cut) {
    const auto narrowest = std::min_element(crossing.begin() + step_at(cut - 0.4),
                                            crossing.begin() + step_at(cut + 0.4) + 1);
    const std::size_t end = narrowest - crossing.begin() + 1;
    if (ends.empty() || end > ends.back()) ends.push_back(end);
  }
  return ends;
}

RunOrder Replays::order(const std::vector<std::size_t>& segment_ends) const {
  std::vector<bool> missing(lives_.size());
  for (std::size_t id = 0; id < lives_.size(); ++id) {
    const auto end = std::ranges::upper_bound(segment_ends, lives_[id].made);
    missing[id] = end != segment_ends.end() && lives_[id].last_forward_read < *end &&
                  draft_.buffers[id].is_free();
  }
  RunOrder result;
  for (std::size_t now = 0; now < draft_.steps.size(); ++now) {
    if (now >= turn_) replay_for(draft_.steps[now], missing, result);
    result.push_back({now, false});
  }
  return result;
}

void Replays::replay_for(const Step& reader, std::vector<bool>& missing, RunOrder& order) const {
  std::vector<std::size_t> needed;
  const auto need_inputs = [&](const Step& step) {
    for (const View& input : step.inputs) {
      if (!missing[input.buffer]) continue;
      needed.push_back(lives_[input.buffer].made);
      for (const View& output : draft_.steps[needed.back()].outputs) missing[output.buffer] = false;
    }
  };
  need_inputs(reader);
  for (std::size_t next = 0; next < needed.size(); ++next) need_inputs(draft_.steps[needed[next]]);
  std::ranges::sort(needed);
  for (const std::size_t step : needed) order.push_back({step, true});
}

std::int64_t Replays::peak_bytes(const RunOrder& order) const {
  std::vector<Block> blocks;
  std::vector<std::size_t> block_of(lives_.size(), kNoStep);
  for (std::int64_t now = 0; now < std::ssize(order); ++now) {
    const Step& step = draft_.steps[order[now].step];
    for (const View& input : step.inputs) {
      if (block_of[input.buffer] != kNoStep) blocks[block_of[input.buffer]].last = now;
    }
    for (const View& output : step.outputs) {
      if (!draft_.buffers[output.buffer].is_free()) continue;
      block_of[output.buffer] = blocks.size();
      blocks.push_back({draft_.buffers[output.buffer].bytes, now, now});
    }
    blocks.push_back({step.kernel.scratch_bytes, now, now});
  }
  return order.empty() ? 0 : std::ranges::max(live_bytes_by_step(blocks, std::ssize(order)));
}

double Replays::cost(const RunOrder& order) const {
  double total = 0;
  for (const Run& run : order) {
    if (!run.is_replay) continue;
    const Step& step = draft_.steps[run.step];
    total += step.kernel.flops;
    for (const View& output : step.outputs)
      total += kFlopsPerByte * static_cast<double>(output.desc.bytes());
  }
  return total;
}

Draft Replays::apply(const RunOrder& order) const {
  Draft result = draft_;
  result.steps.clear();
  std::vector<BufferId> latest(lives_.size());
  std::iota(latest.begin(), latest.end(), 0);
  for (const Run& run : order) {
    Step& step = result.steps.emplace_back(draft_.steps[run.step]);
    for (View& input : step.inputs) input.buffer = latest[input.buffer];
    if (!run.is_replay) continue;
    step.label += " (again)";
    for (View& output : step.outputs) {
      const BufferId first = output.buffer;
      output.buffer = result.add_buffer({.bytes = draft_.buffers[first].bytes});
      if (draft_.buffers[first].is_free()) latest[first] = output.buffer;
    }
  }
  return result;
}

}  // namespace oarlock::runtime
