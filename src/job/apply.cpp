// The jobs that use trained weights: evaluating and predicting.

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/error.h"
#include "fine_tune/contrastive.h"
#include "fine_tune/fitted.h"
#include "fine_tune/language/memory_estimate.h"
#include "fine_tune/language/next_tokens.h"
#include "fine_tune/state.h"
#include "job/bad_samples.h"
#include "job/language.h"
#include "job/options.h"
#include "job/prediction_table.h"
#include "job/scoring.h"
#include "job/word_predictions.h"
#include "train/output_checks.h"

namespace oarlock::job {
namespace {

using fine_tune::Tuner;

bool lacks_head(const Tuner& tuner) { return fine_tune::TunerState::of(tuner).info.lacks_head; }

void note_nan(const std::string& name, const Tensor& output, const Predictions& predictions,
              const Observer& observer) {
  if (!is_floating(output.dtype()) || output.shape().empty() || output.size() == 0) return;
  const std::int64_t width = output.size() / output.shape().front();
  Ints rows;
  for (std::int64_t at = 0; at < output.size(); ++at) {
    if (std::isnan(output.at(at)) && (rows.empty() || rows.back() != at / width))
      rows.push_back(at / width);
  }
  std::erase_if(rows, [&](std::int64_t row) { return predictions.problems.contains(row); });
  if (rows.empty()) return;
  tell(observer,
       {fmt::format("'{}' has NaN for {} of {} samples, first for sample {} (counting from 0)",
                    name, rows.size(), output.shape().front(), rows.front())});
}

void note_problems(const Predictions& predictions, const Observer& observer) {
  constexpr std::int64_t kMostTold = 10;
  std::int64_t left = std::ssize(predictions.problems);
  for (const auto& [sample, problem] : predictions.problems | std::views::take(kMostTold)) {
    tell(observer,
         {fmt::format("no prediction for sample {} (counting from 0): {}", sample, problem)});
    --left;
  }
  if (left > 0) tell(observer, {fmt::format("and none for {} more", left)});
}

}  // namespace

Evaluation evaluate(const ModelOptions& model, const DataOptions& data, const Observer& observer) {
  const Tuner tuner = open_trained(model, observer);
  if (lacks_head(tuner) && tuner.loss() != fine_tune::kContrastive)
    fail("{} has no head to evaluate: train one first", model.name);
  const folders::DecoderFolder* folder = decoder_folder(tuner);
  if (folder != nullptr)
    fine_tune::expect_to_fit(*folder, {nn::parse_quantization(model.quantize)});
  const io::DatasetPtr samples = open_data(tuner, data, io::Split::test, true, observer).dataset;
  const Model prepared(tuner.network(), tuner.inputs());
  tell(observer, tuner.take_notes());
  PrepareOptions preparation = tuner.preparation();
  const std::shared_ptr<report::Scorer> scorer = folder == nullptr ? scorer_for(tuner) : nullptr;
  if (scorer) preparation.metrics.emplace_back(scorer);
  prepared.prepare(preparation);
  Logs results = prepared.evaluate(samples, {.batch_size = tuner.batch_size(model.batch_size),
                                             .verbose = 0,
                                             .callbacks = observer.callbacks});
  if (!std::isfinite(results.at("loss")))
    fail("the loss is not finite; check the data and the weights");
  if (folder != nullptr) {
    const Scorecard card = perplexity_card(*folder, results.at("loss"), samples->size());
    results["perplexity"] = card.scores.front().value;
    return {samples->size(), results, card, fine_tune::as_next_tokens(*samples)->trained_tokens()};
  }
  return {.samples = samples->size(),
          .results = results,
          .scorecard = scorer ? assessment_of(*scorer, samples->size()).card : Scorecard()};
}

Predictions predict(const ModelOptions& model, const DataOptions& data, const std::string& out,
                    const Observer& observer) {
  if (!out.empty() && !out.ends_with(".csv") && !out.ends_with(".npz")) {
    throw UsageError("--out must end in .npz or .csv");
  }
  train::expect_apart(out, {data.path, model.name, model.weights, model.tokenizer});
  train::expect_room(out);
  const Tuner tuner = open_trained(model, observer);
  train::expect_apart(out, parts_of(tuner));
  const io::Data opened = open_data(tuner, data, io::Split::test, false, observer);
  const std::vector<std::string>& names = tuner.output_names();
  tell(observer, tuner.take_notes());
  if (!is_first_rank()) return {};

  Predictions predictions{.files = opened.sample_names, .ids = opened.ids};
  io::NamedTensors& outputs = predictions.outputs;
  const std::int64_t batch_size = tuner.batch_size(model.batch_size);
  const io::TaggedTexts* words = fine_tune::tagged_texts_in(*opened.dataset);
  if (words != nullptr) {
    outputs.emplace_back(tuner.trained_output(),
                         predict_words(tuner, *opened.dataset, *words, batch_size));
    predictions.ids = word_columns(*words);
    predictions.problems = word_problems(*words);
  } else {
    for (const Tensor& output :
         predict_good_samples(tuner, opened, batch_size, predictions.problems)) {
      outputs.emplace_back(names[outputs.size()], output);
    }
  }
  std::ranges::stable_partition(
      outputs, [&](const auto& output) { return output.first == tuner.trained_output(); });
  if (!model.output.empty()) outputs.resize(1);
  const auto& [name, scores] = outputs.front();
  note_problems(predictions, observer);
  note_nan(name, scores, predictions, observer);
  add_classes(tuner, model, predictions);
  if (words != nullptr && !predictions.classes.empty())
    continue_entities(*words, predictions.classes);

  if (out.ends_with(".csv")) write_table(out, tuner, model, predictions);
  if (out.ends_with(".npz")) io::write_npz(out, outputs);
  return predictions;
}

}  // namespace oarlock::job
