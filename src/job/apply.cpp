// The jobs that use trained weights: evaluating and predicting.

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "fine_tune/state.h"
#include "job/options.h"
#include "train/output_checks.h"

namespace oarlock::job {
namespace {

using fine_tune::Tuner;

Tuner open_trained(const ModelOptions& model, const Observer& observer) {
  if (model.weights.empty() && is_ready_network(model.name)) {
    tell(observer, {"No --weights: the network is untrained."});
  } else if (model.weights.empty() && model.classes > 0) {
    tell(observer, {"No --weights: the head is untrained."});
  }
  Tuner tuner = open_tuner(model, "", /*keep_head=*/true);
  tell(observer, tuner.take_notes());
  return tuner;
}

bool lacks_head(const Tuner& tuner) { return fine_tune::TunerState::of(tuner).info.lacks_head; }

/// Whether the trained output has a row of class scores for each sample.
bool scores_classes(const Tuner& tuner, const ModelOptions& model, const Tensor& output) {
  const bool features =
      model.classes == 0 && !(model.output + model.pool).empty() && tuner.activation().empty();
  return !features && !lacks_head(tuner) && tuner.loss() != "mse" && is_floating(output.dtype()) &&
         output.shape().size() == 2 && (tuner.loss() == "bce") == (output.shape()[1] == 1);
}

/// A lone score above this means class 1.
double threshold_after(const std::string& activation) {
  if (activation.empty()) return 0;
  return activation.starts_with("Log") ? std::log(0.5) : 0.5;
}

/// The likeliest class of each row, by name where it has one. A row with NaN has none.
std::vector<std::string> classes_of(const Tuner& tuner, const Tensor& scores) {
  const std::vector<std::string> names = tuner.class_names();
  const double threshold = threshold_after(tuner.activation());
  const std::int64_t width = scores.shape().back();
  std::vector<std::string> column;
  for (std::int64_t first = 0; first < scores.size(); first += width) {
    std::int64_t best = width == 1 && scores.at(first) > threshold ? 1 : 0;
    bool has_nan = std::isnan(scores.at(first));
    for (std::int64_t i = 1; i < width; ++i) {
      has_nan = has_nan || std::isnan(scores.at(first + i));
      if (scores.at(first + i) > scores.at(first + best)) best = i;
    }
    const bool named = best < std::ssize(names);
    column.push_back(has_nan ? "" : named ? names[best] : std::to_string(best));
  }
  return column;
}

void note_nan(const std::string& name, const Tensor& output, const Observer& observer) {
  if (!is_floating(output.dtype()) || output.shape().empty() || output.size() == 0) return;
  const std::int64_t width = output.size() / output.shape().front();
  Ints rows;
  for (std::int64_t at = 0; at < output.size(); ++at) {
    if (std::isnan(output.at(at)) && (rows.empty() || rows.back() != at / width))
      rows.push_back(at / width);
  }
  if (rows.empty()) return;
  tell(observer,
       {fmt::format("'{}' has NaN for {} of {} samples, first for sample {} (counting from 0)",
                    name, rows.size(), output.shape().front(), rows.front())});
}

void write_table(const std::string& path, const Predictions& predictions) {
  std::vector<io::CsvColumn> columns;
  if (!predictions.files.empty()) columns.push_back({"file", predictions.files});
  if (!predictions.classes.empty()) columns.push_back({"class", predictions.classes});
  for (const auto& [name, output] : predictions.outputs) columns.push_back({name, output});
  io::write_csv(path, columns);
}

}  // namespace

Evaluation evaluate(const ModelOptions& model, const DataOptions& data, const Observer& observer) {
  const Tuner tuner = open_trained(model, observer);
  if (lacks_head(tuner)) fail("{} has no head to evaluate: train one first", model.name);
  const io::DatasetPtr samples = open_data(tuner, data, io::Split::test, true, observer).dataset;
  const Model prepared(tuner.network(), tuner.inputs());
  tell(observer, tuner.take_notes());
  prepared.prepare(tuner.preparation());
  const Logs results = prepared.evaluate(samples, {.batch_size = tuner.batch_size(model.batch_size),
                                                   .verbose = 0,
                                                   .callbacks = observer.callbacks});
  if (!std::isfinite(results.at("loss")))
    fail("the loss is not finite; check the data and the weights");
  return {.samples = samples->size(), .results = results};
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

  Predictions predictions{.files = opened.sample_names};
  io::NamedTensors& outputs = predictions.outputs;
  const std::int64_t batch_size = tuner.batch_size(model.batch_size);
  for (const Tensor& output : fine_tune::predict(tuner.predictor(), *opened.dataset, batch_size)) {
    outputs.emplace_back(names[outputs.size()], output);
  }
  std::ranges::stable_partition(
      outputs, [&](const auto& output) { return output.first == tuner.trained_output(); });
  if (!model.output.empty()) outputs.resize(1);
  const auto& [name, scores] = outputs.front();
  note_nan(name, scores, observer);
  if (scores_classes(tuner, model, scores)) predictions.classes = classes_of(tuner, scores);

  if (out.ends_with(".csv")) write_table(out, predictions);
  if (out.ends_with(".npz")) io::write_npz(out, outputs);
  return predictions;
}

}  // namespace oarlock::job
