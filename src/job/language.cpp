#include "job/language.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "fine_tune/language/memory_estimate.h"
#include "fine_tune/language/next_tokens.h"
#include "fine_tune/language/packing.h"
#include "fine_tune/state.h"

namespace oarlock::job {
namespace {

int slots_of(const std::string& optimizer) {
  if (optimizer == "sgd") return 0;
  return optimizer == "momentum" ? 1 : 2;
}

/// Of the batch that has the longest sample, beside others from all over the data.
void measure_step(const fine_tune::NextTokens& data, std::int64_t batch_size,
                  fine_tune::MemoryUse& use) {
  const auto length = [&](std::int64_t index) { return data.samples().length(index); };
  const std::int64_t longest =
      std::ranges::max(std::views::iota(std::int64_t{0}, data.size()), {}, length);
  Ints indices = {longest};
  const std::int64_t count = std::min(batch_size, data.size());
  for (std::int64_t i = 1; i < count; ++i)
    indices.push_back((longest + i * data.size() / count) % data.size());
  const io::Fields batch = data.batch(indices);
  const auto rows = fine_tune::pack_rows(fine_tune::labelled_rows(batch[0], batch[1]), 1, true);
  use.step_tokens = std::ssize(rows.front().ids);
  use.sample_tokens = length(longest) - 1;
  use.batch_size = batch_size;
}

}  // namespace

const folders::DecoderFolder* decoder_folder(const fine_tune::Tuner& tuner) {
  return fine_tune::TunerState::of(tuner).source->decoder_folder();
}

void expect_training_to_fit(const fine_tune::Tuner& tuner, const TrainOptions& options,
                            const io::Dataset& data, std::int64_t batch_size, bool keeps_best) {
  const fine_tune::TunerState& state = fine_tune::TunerState::of(tuner);
  fine_tune::MemoryUse use{.quantize = state.options.quantize,
                           .recompute = options.build_strategy.recompute,
                           .mixed_precision = options.amp.has_value()};
  // What `--freeze` leaves of either is not known before the network is built.
  if (options.freeze.empty()) {
    if (!state.adaptation.is_wanted())
      use.optimizer_slots = slots_of(options.optimizer.name) + (keeps_best ? 1 : 0);
    measure_step(*fine_tune::as_next_tokens(data), batch_size, use);
  }
  fine_tune::expect_to_fit(*decoder_folder(tuner), use);
}

Scorecard perplexity_card(const folders::DecoderFolder& folder, double loss, std::int64_t samples,
                          const std::string& split, std::optional<double> loss_before) {
  const auto vocabulary = static_cast<double>(folder.decoder()->sizes().vocabulary);
  return {.split = split,
          .samples = samples,
          .baseline = loss_before ? "the model before training" : "every token is equally likely",
          .scores = {{.name = "perplexity",
                      .value = std::exp(loss),
                      .baseline = loss_before ? std::exp(*loss_before) : vocabulary}}};
}

}  // namespace oarlock::job
