// Folding waits until the sizes are bound, so it also catches positions, masks and 1 / batch.

#include <algorithm>

#include "runtime/planning/lowering.h"

namespace oarlock::runtime {
namespace {

// Constants lie outside the arena, and each cached plan has its own.
constexpr std::int64_t kMostBytesForStep = std::int64_t{64} << 10;
constexpr std::int64_t kMostBytesForPlan = std::int64_t{1} << 20;

void run_now(const Step& step, Draft& draft, const Backend& backend) {
  for (const View& output : step.outputs) {
    Buffer& buffer = draft.buffers[output.buffer];
    buffer.home = Buffer::Home::constant;
    buffer.index = draft.constants.size();
    const auto memory = backend.allocate(buffer.bytes);
    draft.constants.push_back(Tensor::borrow(memory.get(), {buffer.bytes}, uint8, memory));
  }
  const auto addresses = [&](const std::vector<View>& views) {
    std::vector<void*> result;
    for (const View& view : views) {
      const Tensor& constant = draft.constants[draft.buffers[view.buffer].index];
      result.push_back(static_cast<std::byte*>(constant.data()) + view.offset);
    }
    return result;
  };
  const std::vector<void*> inputs = addresses(step.inputs);
  const std::vector<void*> outputs = addresses(step.outputs);
  const auto scratch = backend.allocate(step.kernel.scratch_bytes);
  backend.execute([&] { step.kernel.run({inputs.data(), outputs.data(), scratch.get()}); });
}

}  // namespace

void fold_constants(Draft& draft, const Backend& backend) {
  // An inference plan has begun this report, with what depends on the weights alone.
  constexpr const char* kName = "constant_folding_pass";
  if (draft.passes.back().name != kName) draft.passes.push_back({.name = kName});
  PassReport& report = draft.passes.back();
  if (!report.enabled) return;
  std::int64_t budget = kMostBytesForPlan;
  std::vector<Step> remaining;
  for (Step& step : draft.steps) {
    const auto is_constant = [&](const View& view) {
      return draft.buffers[view.buffer].home == Buffer::Home::constant;
    };
    const auto is_free = [&](const View& view) { return draft.buffers[view.buffer].is_free(); };
    if (!step.is_exchange && std::ranges::all_of(step.inputs, is_constant) &&
        std::ranges::all_of(step.outputs, is_free)) {
      std::int64_t bytes = 0;
      for (const View& output : step.outputs) bytes += output.desc.bytes();
      if (bytes <= std::min(kMostBytesForStep, budget)) {
        run_now(step, draft, backend);
        budget -= bytes;
        ++report.rewrites;
        continue;
      }
      ++report.declined["the result is too large to keep"];
    }
    remaining.push_back(std::move(step));
  }
  draft.steps = std::move(remaining);
}

}  // namespace oarlock::runtime
