#include "job/language.h"

#include <algorithm>
#include <cmath>

#include "fine_tune/language/memory_estimate.h"
#include "fine_tune/language/next_tokens.h"
#include "fine_tune/state.h"

namespace oarlock::job {
namespace {

int slots_of(const std::string& optimizer) {
  if (optimizer == "sgd") return 0;
  return optimizer == "momentum" ? 1 : 2;
}

}  // namespace

const folders::DecoderFolder* decoder_folder(const fine_tune::Tuner& tuner) {
  return fine_tune::TunerState::of(tuner).source->decoder_folder();
}

void expect_training_to_fit(const folders::DecoderFolder& folder, const ModelOptions& model,
                            const TrainOptions& options, const io::Dataset& data) {
  const bool trains_all = model.lora == 0 && model.adapter.empty() && options.freeze.empty() &&
                          model.quantize.empty() && model.weights.empty();
  fine_tune::MemoryUse use{.quantize = nn::parse_quantization(model.quantize),
                           .optimizer_slots = trains_all ? slots_of(options.optimizer.name) : -1,
                           .recompute = options.build_strategy.recompute,
                           .mixed_precision = options.amp.has_value()};
  const io::TokenSamples& samples = fine_tune::as_next_tokens(data)->samples();
  // With frozen layers at its start, a network keeps less.
  for (std::int64_t i = 0; options.freeze.empty() && i < samples.size(); ++i)
    use.trained_length = std::max(use.trained_length, samples.length(i));
  fine_tune::expect_to_fit(folder, use);
}

Scorecard perplexity_card(const folders::DecoderFolder& folder, double loss, std::int64_t samples,
                          const std::string& split) {
  const auto vocabulary = static_cast<double>(folder.decoder()->sizes().vocabulary);
  return {.split = split,
          .samples = samples,
          .baseline = "every token is equally likely",
          .scores = {{.name = "perplexity", .value = std::exp(loss), .baseline = vocabulary}}};
}

}  // namespace oarlock::job
