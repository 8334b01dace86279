// Shows a language model's data as the model sees it.

#include <algorithm>

#include "base/error.h"
#include "fine_tune/language/next_tokens.h"
#include "job/language.h"
#include "job/options.h"
#include "oarlock/profiling.h"

namespace oarlock::profiling {

std::string inspect_data(const job::ModelOptions& model, const job::DataOptions& data,
                         std::int64_t sample, const Observer& observer) {
  const fine_tune::Tuner tuner = job::open_model(model);
  const folders::DecoderFolder* folder = job::decoder_folder(tuner);
  if (folder == nullptr)
    throw UsageError(fmt::format("--data is for a language model, which {} is not", model.name));
  const io::Data opened =
      job::open_data(tuner, data, io::Split::train, true, {.on_note = observer.on_note});
  const fine_tune::NextTokens& tokens = *fine_tune::as_next_tokens(*opened.dataset);
  const io::TokenSamples& samples = tokens.samples();
  if (sample < 1 || sample > samples.size())
    throw UsageError(fmt::format("--sample must be from 1 to {}, not {}", samples.size(), sample));
  std::int64_t total = 0;
  std::int64_t longest = 0;
  for (std::int64_t i = 0; i < samples.size(); ++i) {
    total += samples.length(i);
    longest = std::max(longest, samples.length(i));
  }
  const std::int64_t index = sample - 1;
  return fmt::format(
      "{} samples of up to {} tokens; {} tokens in all, of which {} are trained\n\n"
      "Sample {}, from line {}: {} tokens, of which {} are trained\n{}\n",
      samples.size(), longest, total, tokens.trained_tokens(), sample, opened.lines.at(index),
      samples.length(index), samples.trained_count(index),
      io::show_sample(samples.at(index), folder->chat().settings().tokenizer));
}

}  // namespace oarlock::profiling
