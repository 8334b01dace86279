#pragma once

#include <cstdint>

#include "base/available_memory.h"
#include "folders/decoder_folder.h"
#include "oarlock/nn/quantize.h"

namespace oarlock::fine_tune {

/// What a language model is to be used for.
struct MemoryUse {
  nn::Quantization quantize = nn::Quantization::none;
  /// The numbers that training keeps beside each weight: 2 for Adam. Negative if none trains.
  int optimizer_slots = -1;
  /// The packed tokens of a training step, or 0; and those of its longest sample.
  std::int64_t step_tokens = 0;
  std::int64_t sample_tokens = 0;
  std::int64_t batch_size = 1;
  bool recompute = false;
  bool mixed_precision = false;
};

/// The least bytes that such a use takes. Each step's own check is exact.
struct MemoryEstimate {
  std::int64_t weights = 0;
  std::int64_t optimizer = 0;
  std::int64_t activations = 0;

  std::int64_t total() const { return weights + optimizer + activations; }
};

MemoryEstimate estimate_memory(const folders::DecoderFolder& folder, const MemoryUse& use);

/// Refuses a use that cannot fit into `available`, with the flags under which it might. It reads no
/// weight.
void expect_to_fit(const folders::DecoderFolder& folder, const MemoryUse& use,
                   const AvailableMemory& available = available_memory());

}  // namespace oarlock::fine_tune
