#include "runtime/plan.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "ops/indexing.h"
#include "runtime/planning/lowering.h"
#include "runtime/planning/memory_plan.h"
#include "runtime/planning/recompute.h"
#include "runtime/planning/schedule.h"

namespace oarlock::runtime {
namespace {

using Home = Buffer::Home;

// As a float of any width, this is NaN.
constexpr std::uint8_t kPoison = 0xFF;

Location location_of(const Draft& draft, const View& view) {
  const Buffer& buffer = draft.buffers[view.buffer];
  const std::int64_t base = buffer.parent == kNoBuffer ? 0 : draft.buffers[buffer.parent].offset;
  return {buffer.home, buffer.index, base + buffer.offset + view.offset};
}

void launch_transfer(const Transfer& transfer, std::span<const DeviceAddress> inputs,
                     DeviceAddress status, Collectives& collectives) {
  if (!transfer.starts) return collectives.finish(inputs.front());
  Collectives::Exchange exchange = transfer.exchange;
  exchange.data = inputs.front();
  if (transfer.is_conditional) exchange.condition = inputs.back();
  collectives.start(exchange, status);
}

}  // namespace

DeviceAddress Bindings::address_of(const Location& location) const {
  switch (location.home) {
    case Home::arena:
      return arena + location.offset;
    case Home::feed:
      return feeds[location.index] + location.offset;
    case Home::slot:
      return slots[location.index] + location.offset;
    case Home::constant:
      return constants[location.index] + location.offset;
    case Home::derived:
      return derived[location.index] + location.offset;
    case Home::fetch:
      return fetches[location.index] + location.offset;
  }
  throw_internal("a buffer has no home");
}

Draft scheduled_draft(const Compilation& compilation, const Sizes& sizes,
                      const BuildStrategy& strategy, const Backend& backend, int threads) {
  Draft draft = lower(compilation, sizes, strategy, backend, threads);
  schedule(draft);
  recompute(draft, strategy, backend);
  return draft;
}

Plan::Plan(const Compilation& compilation, const Sizes& sizes, const BuildStrategy& strategy,
           const Backend& backend, int threads)
    : poisons_(strategy.debug_checks) {
  Draft draft = scheduled_draft(compilation, sizes, strategy, backend, threads);
  const ArenaLayout arena = plan_memory(draft, strategy, backend);
  add_derivations(draft, compilation);
  for (Step& step : draft.steps) add_instruction(draft, step);
  if (poisons_) {
    for (const Block& block : arena.blocks)
      instructions_[block.last].poison.push_back({block.offset, block.bytes});
  }
  constants_ = std::move(draft.constants);
  checks_ = std::move(draft.checks);
  fetches_ = std::move(draft.fetches);

  report_.passes = compilation.passes;
  std::ranges::move(draft.passes, std::back_inserter(report_.passes));
  report_.passes.push_back(
      {.name = "runtime_context_cache_pass",
       .enabled = strategy.cache_runtime_context,
       .rewrites = strategy.cache_runtime_context ? std::ssize(instructions_) : 0});
  report_.arena_bytes = arena.bytes;
  report_.state_bytes = kept_bytes_of_state();
  for (const SlotSpec& spec : compilation.slots) report_.state_bytes += spec.bytes();
}

void Plan::add_instruction(const Draft& draft, Step& step) {
  report_.kernels.push_back(
      {step.kernel.name, step.label, step.kernel.flops, step.kernel.fallback, step.live_bytes});
  report_.live_bytes = std::max(report_.live_bytes, step.live_bytes);

  const auto is_state = [&](const View& view) {
    return draft.buffers[view.buffer].home == Home::slot;
  };
  instructions_.push_back(
      {.kernel = std::move(step.kernel),
       .transfer = step.transfer,
       .first = locations_.size(),
       .inputs = step.inputs.size(),
       .outputs = step.outputs.size(),
       .scratch_offset = step.scratch_offset,
       .check = step.check,
       .guarded = step.is_checked || std::ranges::any_of(step.outputs, is_state),
       .shares_status = step.is_check && step.is_exchange});
  for (const View& input : step.inputs) locations_.push_back(location_of(draft, input));
  for (const View& output : step.outputs) locations_.push_back(location_of(draft, output));
}

void Plan::add_derivations(Draft& draft, const Compilation& compilation) {
  for (auto& [step, meaning] : draft.derivations) {
    Derivation derivation{.kernel = std::move(step.kernel),
                          .meaning = std::move(meaning),
                          .first_output = producers_.size(),
                          .check = step.check,
                          .is_kept = step.is_check};
    for (const View& input : step.inputs) derivation.inputs.push_back(location_of(draft, input));
    for (const View& output : step.outputs) {
      derivation.output_bytes.push_back(draft.buffers[output.buffer].bytes);
      producers_.push_back(derivations_.size());
    }
    derivation.is_recurring = std::ranges::any_of(derivation.inputs, [&](const Location& input) {
      return input.home == Home::slot && compilation.slots[input.index].written;
    });
    if (derivation.is_recurring) report_.kernels.push_back({derivation.kernel.name, step.label});
    derivations_.push_back(std::move(derivation));
  }
  for (const Step& step : draft.steps) {
    for (const View& input : step.inputs) {
      const Buffer& buffer = draft.buffers[input.buffer];
      if (buffer.home == Home::derived) derivations_[producers_[buffer.index]].is_kept = true;
    }
  }
}

std::int64_t Plan::kept_bytes_of_state() const {
  std::int64_t total = 0;
  std::vector<bool> is_of_state;
  const auto reads_state = [&](const Location& input) {
    return input.home == Home::slot ||
           (input.home == Home::derived && is_of_state[producers_[input.index]]);
  };
  for (const Derivation& derivation : derivations_) {
    is_of_state.push_back(std::ranges::any_of(derivation.inputs, reads_state));
    if (is_of_state.back() && derivation.is_kept)
      total += std::reduce(derivation.output_bytes.begin(), derivation.output_bytes.end());
  }
  return total;
}

void Plan::launch(Stream& stream, Collectives* collectives, const Bindings& bindings,
                  std::vector<DeviceAddress>& addresses, bool timed) const {
  addresses.resize(locations_.size());
  for (std::size_t i = 0; i < locations_.size(); ++i)
    addresses[i] = bindings.address_of(locations_[i]);
  if (poisons_) stream.fill(bindings.arena, kPoison, report_.arena_bytes);
  for (const Instruction& instruction : instructions_) {
    const std::span<const DeviceAddress> operands = std::span(addresses).subspan(instruction.first);
    const std::span<const DeviceAddress> inputs = operands.first(instruction.inputs);
    if (timed) stream.record_time();
    if (instruction.transfer) {
      launch_transfer(*instruction.transfer, inputs, bindings.status, *collectives);
    } else {
      stream.launch({.kernel = instruction.kernel,
                     .inputs = inputs,
                     .outputs = operands.subspan(instruction.inputs, instruction.outputs),
                     .scratch = bindings.arena + instruction.scratch_offset,
                     .status = bindings.status,
                     .check = instruction.check,
                     .guarded = instruction.guarded});
    }
    if (collectives != nullptr) {
      if (instruction.shares_status) collectives->share_status(bindings.status);
      collectives->progress();
    }
    if (timed) stream.record_time();
    for (const Stretch& dead : instruction.poison)
      stream.fill(bindings.arena + dead.offset, kPoison, dead.bytes);
  }
}

std::string Plan::describe(const StepStatus& failed) const {
  return ops::describe_failed_check(checks_.at(failed.check), failed.value, failed.position);
}

}  // namespace oarlock::runtime
