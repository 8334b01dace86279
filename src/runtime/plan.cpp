#include "runtime/plan.h"

#include <algorithm>

#include "base/error.h"
#include "device/communicator.h"
#include "runtime/planning/fold_constants.h"
#include "runtime/planning/lowering.h"
#include "runtime/planning/memory_plan.h"
#include "runtime/planning/recompute.h"
#include "runtime/planning/schedule.h"
#include "runtime/stopwatch.h"

namespace oarlock::runtime {
namespace {

// As a float of any width, this is NaN.
constexpr std::uint8_t kPoison = 0xFF;

}  // namespace

Draft scheduled_draft(const Compilation& compilation, const Sizes& sizes,
                      const BuildStrategy& strategy, const Backend& backend, int threads) {
  compilation.assumptions.check(sizes);
  Draft draft =
      lower(compilation, sizes, backend, {.threads = threads, .winograd = strategy.winograd});
  fold_constants(draft, backend);
  schedule(draft);
  recompute(draft, strategy, backend);
  return draft;
}

Plan::Plan(const Compilation& compilation, const Sizes& sizes, const BuildStrategy& strategy,
           const Backend& backend, int threads)
    : backend_(backend), poisons_(strategy.debug_checks) {
  Draft draft = scheduled_draft(compilation, sizes, strategy, backend, threads);
  const ArenaLayout arena = plan_memory(draft, strategy, backend);
  for (Step& step : draft.steps) add_launch(draft, step);
  if (poisons_) {
    for (const Block& block : arena.blocks)
      launches_[block.last].poison.push_back({block.offset, block.bytes});
  }

  constants_.resize(draft.constants.size());
  for (const Address& address : addresses_) {
    if (address.home == Buffer::Home::constant)
      constants_[address.index] = draft.constants[address.index];
  }
  fetches_ = std::move(draft.fetches);

  report_.passes = compilation.passes;
  std::ranges::move(draft.passes, std::back_inserter(report_.passes));
  report_.passes.push_back(
      {.name = "runtime_context_cache_pass",
       .enabled = strategy.cache_runtime_context,
       .rewrites = strategy.cache_runtime_context ? std::ssize(launches_) : 0});
  report_.arena_bytes = arena.bytes;
  for (const SlotSpec& spec : compilation.slots) {
    report_.state_bytes += TensorDesc::row_major(spec.slot->dtype, spec.slot->shape).bytes();
  }
}

void Plan::add_launch(const Draft& draft, Step& step) {
  const auto add_addresses = [&](const std::vector<View>& views) {
    const std::size_t first = addresses_.size();
    for (const View& view : views) {
      const Buffer& buffer = draft.buffers[view.buffer];
      const std::int64_t base =
          buffer.parent == kNoBuffer ? 0 : draft.buffers[buffer.parent].offset;
      addresses_.push_back({buffer.home, buffer.index, base + buffer.offset + view.offset});
    }
    return first;
  };
  const std::size_t first_input = add_addresses(step.inputs);
  launches_.push_back(
      {std::move(step.kernel.run), first_input, add_addresses(step.outputs), step.scratch_offset});
  report_.kernels.push_back(
      {step.kernel.name, step.label, step.kernel.flops, step.kernel.fallback, step.live_bytes});
  report_.live_bytes = std::max(report_.live_bytes, step.live_bytes);
}

void* Plan::base_of(const Address& address, const Bindings& bindings) const {
  switch (address.home) {
    case Buffer::Home::arena:
      return bindings.arena;
    case Buffer::Home::feed:
      return bindings.feeds[address.index];
    case Buffer::Home::slot:
      return bindings.slots[address.index];
    case Buffer::Home::constant:
      return constants_[address.index].data();
    case Buffer::Home::fetch:
      return bindings.fetches[address.index];
  }
  throw_internal("a buffer has no home");
}

void Plan::run(const Bindings& bindings, std::vector<void*>& addresses,
               std::vector<KernelTime>* times) const {
  addresses.resize(addresses_.size());
  for (std::size_t i = 0; i < addresses_.size(); ++i) {
    addresses[i] = static_cast<std::byte*>(base_of(addresses_[i], bindings)) + addresses_[i].offset;
  }
  auto* const arena = static_cast<std::byte*>(bindings.arena);
  if (poisons_) backend_.fill(arena, kPoison, report_.arena_bytes);
  backend_.execute([&] {
    const Stopwatch stopwatch;
    for (const Launch& launch : launches_) {
      const double start = times != nullptr ? stopwatch.seconds() : 0;
      launch.run({addresses.data() + launch.first_input, addresses.data() + launch.first_output,
                  arena + launch.scratch_offset, bindings.communicator});
      if (bindings.communicator != nullptr) bindings.communicator->progress();
      if (times != nullptr) times->push_back({start, stopwatch.seconds() - start});
      for (const Stretch& dead : launch.poison)
        backend_.fill(arena + dead.offset, kPoison, dead.bytes);
    }
  });
}

}  // namespace oarlock::runtime
