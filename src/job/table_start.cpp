#include "job/table_start.h"

#include <algorithm>
#include <cmath>

#include "fine_tune/state.h"
#include "fine_tune/table_network.h"
#include "job/recipe.h"
#include "models/tabular.h"

namespace oarlock::job {
namespace {

using models::Matrix;

/// The work grows with the rows times the features times the outputs, so this bounds their product.
std::int64_t most_rows(std::int64_t features, std::int64_t outputs) {
  return std::clamp<std::int64_t>(500'000 / features / outputs, 500, 20'000);
}

/// A row for each sample. It has NaN for a class that the network lacks, or that is to be skipped.
Matrix targets_of(const Tensor& labels, std::int64_t outputs, bool are_classes) {
  Matrix targets(labels.shape().front(), outputs);
  for (std::int64_t i = 0; i < labels.size(); ++i) {
    const double label = labels.at(i);
    if (!are_classes) {
      targets.values[i] = label;
    } else if (label >= 0 && label < static_cast<double>(outputs)) {
      targets[i][static_cast<std::size_t>(label)] = 1;
    } else {
      targets[i].front() = NAN;
    }
  }
  return targets;
}

void standardize(Matrix& targets, const std::vector<io::ColumnFormat>& amounts) {
  for (std::size_t i = 0; !amounts.empty() && i < targets.values.size(); ++i) {
    const io::ColumnFormat& amount = amounts[i % amounts.size()];
    targets.values[i] = (targets.values[i] - amount.mean) / amount.std;
  }
}

void keep_finite_rows(Matrix& features, Matrix& targets) {
  const auto is_finite = [](double x) { return std::isfinite(x); };
  std::size_t kept = 0;
  for (std::size_t row = 0; row < features.rows; ++row) {
    if (!std::ranges::all_of(features[row], is_finite)) continue;
    if (!std::ranges::all_of(targets[row], is_finite)) continue;
    if (kept < row) {
      std::ranges::copy(features[row], features[kept].begin());
      std::ranges::copy(targets[row], targets[kept].begin());
    }
    ++kept;
  }
  for (Matrix* matrix : {&features, &targets}) {
    matrix->rows = kept;
    matrix->values.resize(kept * matrix->columns);
  }
}

}  // namespace

void fit_table_start(const fine_tune::Tuner& tuner, const io::Dataset& train, std::uint64_t seed) {
  fine_tune::TunerState& state = fine_tune::TunerState::of(tuner);
  if (state.info.name != "tabular" || is_pretrained(tuner)) return;
  const nn::Layer& network = *state.network().trained;
  const Ints shape = network.sublayer("baseline")->parameter("weight").shape();
  const std::int64_t width = shape[0];
  const std::int64_t outputs = shape[1];

  Ints samples = io::permutation(train.size(), seed, -2);
  samples.resize(std::min(train.size(), most_rows(width, outputs)));
  const io::Fields batch = train.batch(samples);
  const Tensor& labels = batch.back();
  const bool are_classes = tuner.loss() == "cross_entropy" && is_integer(labels.dtype());
  // Training refuses labels of another shape, in its own words.
  if (labels.size() != std::ssize(samples) * (are_classes ? 1 : outputs)) return;
  Matrix targets = targets_of(labels, outputs, are_classes);

  Tensor rows = batch.front();
  if (fine_tune::encodes_table(tuner.schema())) {
    const io::TableFormat& table = *tuner.schema()->table;
    rows = inference::create_predictor({.place = state.options.place},
                                       fine_tune::feature_layer(table), tuner.inputs())
               .run({rows})
               .front();
    standardize(targets, table.amounts);
  }
  Matrix features(samples.size(), width);
  for (std::int64_t i = 0; i < rows.size(); ++i) features.values[i] = rows.at(i);

  keep_finite_rows(features, targets);
  if (features.rows < 2) return;
  network.set_state_dict(models::tabular_start(features, targets, tuner.loss() == "mse"), false);
}

}  // namespace oarlock::job
