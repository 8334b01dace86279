#include "job/datasets.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "base/error.h"
#include "data/batching.h"
#include "fine_tune/language/next_tokens.h"
#include "job/hold_out.h"
#include "job/options.h"

namespace oarlock::job {
namespace {

/// The label of each sample if that is one number, and otherwise an empty row for each.
Tensor lone_labels(const io::Data& data, bool needed) {
  if (data.labels.defined()) return data.labels;
  const io::Dataset& samples = *data.dataset;
  const Tensor none({samples.size(), 0}, float32);
  if (!needed) return none;
  const Tensor first = samples.sample(0).back();
  if (first.size() != 1) return none;
  std::vector<double> values;
  for (const Ints& indices : io::epoch_batches(samples.size(), {.batch_size = 256})) {
    const Tensor labels = samples.batch(indices).back();
    if (labels.size() != std::ssize(indices)) return none;
    for (std::int64_t i = 0; i < labels.size(); ++i) values.push_back(labels.at(i));
  }
  return Tensor({samples.size()}, values).converted(first.dtype());
}

Ints choose_held_out(const HoldOut& rule, const io::Data& data) {
  const fine_tune::NextTokens* tokens = fine_tune::as_next_tokens(*data.dataset);
  if (tokens == nullptr) return rule.choose(lone_labels(data, rule.stratified));
  // A conversation stays whole, or a held-out answer would stand in a training sample's prompt.
  const Ints& starts = tokens->group_starts();
  Ints samples;
  for (const std::int64_t group : rule.choose(Tensor({std::ssize(starts), 0}, float32))) {
    const std::int64_t end = group + 1 < std::ssize(starts) ? starts[group + 1] : tokens->size();
    for (std::int64_t sample = starts[group]; sample < end; ++sample) samples.push_back(sample);
  }
  return samples;
}

void divide(Datasets& sets) {
  const io::Data& all = sets.opened;
  sets.train = all.dataset;
  sets.augmented = all.augmented;
  if (sets.separate) sets.eval = sets.separate->dataset;
  if (sets.held_out.empty()) return;
  sets.train = all_but(all.dataset, sets.held_out);
  if (all.augmented) sets.augmented = all_but(all.augmented, sets.held_out);
  sets.eval = std::make_shared<io::Subset>(all.dataset, sets.held_out);
}

}  // namespace

Datasets open_datasets(const fine_tune::Tuner& tuner, const DataOptions& data,
                       const TrainOptions& options, bool automatic,
                       const std::optional<EarlierRun>& earlier, const Observer& observer) {
  const bool has_separate =
      !options.eval_data.empty() || (!options.eval_split && io::has_test_split(data.path));
  const bool splits = options.eval_split || (automatic && !has_separate);
  const HoldOut rule{
      .share = options.eval_split,
      .stratified = options.stratify.value_or(automatic),
      .seed = static_cast<std::uint64_t>(earlier ? earlier->seed : options.seed.value_or(0)),
      .multiple = std::max<std::int64_t>(tuner.fixed_batch_size().value_or(1), 1)};
  std::optional<Ints> chosen;
  io::DataOptions reading{.split = io::Split::train};
  reading.crop_images = options.augment.value_or(automatic);
  // A run that took its statistics from all samples must go on with those.
  if (splits && (!earlier || earlier->split_samples > 0)) {
    reading.held_out = [&](const Tensor& labels) { return chosen.emplace(rule.choose(labels)); };
  }

  Datasets sets{.opened = open_data(tuner, data, reading, observer)};
  // Only a report quotes the lines, which weigh as much as two columns.
  if (options.report.empty()) sets.opened.lines = Ints();
  if (splits) sets.held_out = chosen ? *chosen : choose_held_out(rule, sets.opened);
  if (options.eval_split && sets.held_out.empty()) {
    fail("an --eval-split of {} leaves none to evaluate on", *options.eval_split);
  }
  if (has_separate) {
    DataOptions other = data;
    if (!options.eval_data.empty()) other.path = options.eval_data;
    sets.separate = open_data(tuner, other, {.split = io::Split::test}, observer);
    sets.separate_path = other.path;
    if (options.eval_data.empty() && options.keep_best.value_or(automatic)) {
      tell(observer, {"the test split of " + data.path +
                      " chooses the epoch, so its scores are a little optimistic; --eval-split "
                      "leaves it untouched"});
    }
  }
  divide(sets);
  return sets;
}

}  // namespace oarlock::job
