#include "fine_tune/language/memory_estimate.h"

#include <fmt/format.h>

#include <string>

#include "base/ints.h"
#include "oarlock/out_of_memory.h"

namespace oarlock::fine_tune {
namespace {

using nn::Quantization;
using std::int64_t;

constexpr int64_t kFloatBytes = 4;

/// Adds one remedy after another, the least drastic first, until the use fits.
std::string remedies(const folders::DecoderFolder& folder, MemoryUse use, int64_t available) {
  std::string flags;
  const auto fits = [&](const MemoryUse& one) {
    return estimate_memory(folder, one).total() <= available;
  };
  if (use.step_tokens > use.sample_tokens) {
    use.step_tokens = use.sample_tokens;
    flags += fmt::format(" --batch-size 1 --accumulate {}", use.batch_size);
  }
  if (!fits(use) && use.step_tokens > 0 && !use.recompute) {
    use.recompute = true;
    flags += " --recompute";
  }
  if (!fits(use) && use.optimizer_slots >= 0) {
    use.optimizer_slots = -1;
    flags += " --lora 16";
  }
  if (!fits(use) && use.quantize != Quantization::int4) {
    use.quantize = Quantization::int8;
    if (!fits(use)) use.quantize = Quantization::int4;
    flags += use.quantize == Quantization::int8 ? " --quantize int8" : " --quantize int4";
  }
  constexpr int64_t kShortest = 128;
  if (!fits(use) && use.step_tokens > kShortest) {
    while (!fits(use) && use.step_tokens > kShortest) use.step_tokens /= 2;
    flags += fmt::format(" --max-length {}", use.step_tokens);
  }
  const std::string least = show_bytes(estimate_memory(folder, use).total());
  if (fits(use)) return fmt::format("With{}, that falls to {}", flags, least);
  if (flags.empty()) return "Choose a smaller model";
  return fmt::format("Even with{} it needs {}, so choose a smaller model", flags, least);
}

}  // namespace

MemoryEstimate estimate_memory(const folders::DecoderFolder& folder, const MemoryUse& use) {
  int64_t count = 0;
  for (const Parameter& weight : folder.decoder()->parameters())
    count = checked_add(count, element_count(weight.shape()));
  MemoryEstimate estimate{.weights = folder.weight_bytes()};
  if (use.optimizer_slots >= 0) {
    estimate.weights = checked_multiply(count, kFloatBytes);
    estimate.optimizer = checked_multiply(estimate.weights, use.optimizer_slots);
  } else if (use.quantize != Quantization::none) {
    // Each block of 32 has a scale of two bytes.
    estimate.weights = count / 32 * (use.quantize == Quantization::int8 ? 34 : 18);
  }
  const folders::DecoderSizes& sizes = folder.decoder()->sizes();
  // Backward needs each layer's input, and unless it computes them again, the input of its
  // feed-forward block, its queries, its attention's output and its hidden features.
  const int64_t rest = 3 * sizes.width + sizes.hidden_width;
  const int64_t kept =
      use.recompute ? sizes.layers * sizes.width + rest : sizes.layers * (sizes.width + rest);
  estimate.activations = checked_multiply(checked_multiply(kept, use.step_tokens),
                                          use.mixed_precision ? kFloatBytes / 2 : kFloatBytes);
  return estimate;
}

void expect_to_fit(const folders::DecoderFolder& folder, const MemoryUse& use,
                   const AvailableMemory& available) {
  const MemoryEstimate estimate = estimate_memory(folder, use);
  if (estimate.total() <= available.bytes) return;
  std::string parts = show_bytes(estimate.weights) + " of weights";
  if (estimate.optimizer > 0) parts += ", " + show_bytes(estimate.optimizer) + " for the optimizer";
  if (estimate.activations > 0) {
    parts += fmt::format(", {} for a step of {} tokens", show_bytes(estimate.activations),
                         use.step_tokens);
  }
  throw OutOfMemory(fmt::format(
      "out of memory: the model needs at least {} ({}), but only {} are available {}. {}",
      show_bytes(estimate.total()), parts, show_bytes(available.bytes), available.where,
      remedies(folder, use, available.bytes)));
}

}  // namespace oarlock::fine_tune
