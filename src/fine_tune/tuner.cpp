// Loads a model, and gives it its ending and its weights.

#include <algorithm>
#include <utility>

#include "base/error_context.h"
#include "data/unicode.h"
#include "fine_tune/metadata.h"
#include "fine_tune/state.h"
#include "nn/origin.h"

namespace oarlock::fine_tune {
namespace {

/// The file need not have what the cut leaves out, and may have it.
void take_weights(Checkpoint weights, const TunerState& tuner, bool with_head) {
  const nn::Layer& network = *tuner.ending.trained;
  const nn::Layer wanted;
  for (const auto& [name, parameter] : network.named_state()) {
    if (with_head || network.parameter(name).defined()) wanted.add_parameter(name, parameter);
  }
  for (const auto& [name, parameter] : tuner.original.named_state()) {
    if (wanted.parameter(name).defined()) continue;
    weights.tensors.erase(name);
    if (const Origin* origin = origin_of(parameter)) weights.tensors.erase(origin->stored_name);
  }
  with_context("cannot load '" + tuner.options.weights.string() + "'",
               [&] { load_weights(wanted, weights, {.layout = tuner.options.layout}); });
}

/// A new head takes the name of the output that it stands in for.
TrainedValue trained_value(const Source& source, const Options& options) {
  const std::string& value = options.output.empty() ? source.first_scores : options.output;
  const bool renamed = options.classes > 0 && std::ranges::count(source.outputs, value) == 0 &&
                       !source.first_scores.empty();
  return {value, renamed ? source.first_scores : value, scores_of(built(source.graph, value))};
}

/// Refuses those of the user's options that can have no effect.
void expect_effect(const Options& given, const TunerState& tuner) {
  const std::vector<onnx::Verdict>& verdicts = tuner.ending.verdicts;
  if (given.layout && given.weights.empty()) fail("a layout needs a file of weights");
  const std::vector<InputSpec>& inputs = tuner.original.inputs();
  const auto has_that_length = [&](const InputSpec& input) {
    return !input.shape.empty() &&
           std::count(input.shape.begin() + 1, input.shape.end(), Dim(*given.max_length)) > 0;
  };
  if (given.max_length && !tuner.options.tokenizer &&
      std::ranges::none_of(inputs, has_that_length)) {
    fail("a greatest length needs a tokenizer, or a model with loops over a free length");
  }
  if (given.tokenizer && std::ranges::none_of(inputs, is_integer, &InputSpec::dtype)) {
    fail("a tokenizer gives ids, but the model takes no integers: leave out --tokenizer");
  }
  if (given.update_statistics &&
      std::ranges::count(verdicts, onnx::Verdict::Kind::statistic, &onnx::Verdict::kind) == 0) {
    fail(
        "--update-statistics has no effect, since the trained part of the model has no batch norm. "
        "Exporters fold those into the layers before them: export in training mode, or without "
        "constant folding, or leave the option out");
  }
  for (const std::string& name : given.trainable) {
    const auto is_named = [&](const onnx::Verdict& one) {
      return one.name == name || one.stored_name == name;
    };
    if (std::ranges::none_of(verdicts, is_named)) {
      fail("--trainable {} has no effect, since the trained output does not depend on it", name);
    }
  }
}

/// Only the graph's own outputs can be followed by the file's own nodes.
void settle_outputs(const Source& source, TunerState& tuner) {
  const Options& options = tuner.options;
  const bool is_output = std::ranges::count(source.outputs, tuner.trained_output) > 0;
  if (is_output && options.classes == 0 && options.pool.empty()) tuner.copied = source.copied;
  std::vector<std::string> lost = source.outputs;
  std::erase_if(lost, [&](const std::string& name) {
    return std::ranges::count(tuner.ending.output_names, name) +
               std::ranges::count(tuner.copied.outputs, name) >
           0;
  });
  if (is_output && !lost.empty()) {
    tuner.notes.push_back(fmt::format("an export will lack the output {}", io::listed(lost)));
  }
}

}  // namespace

Tuner::Tuner(const std::filesystem::path& model, const Options& options) {
  Options settled = options;
  const Checkpoint weights =
      options.weights.empty() ? Checkpoint() : read_checkpoint(options.weights);
  const bool saved_head = take_ending(weights, settled);
  Source source = load_source(model, settled);
  if (const auto more = trained_besides(source.graph, weights); !more.empty()) {
    settled.trainable.insert(settled.trainable.end(), more.begin(), more.end());
    source = load_source(model, settled);
  }
  state_ = std::make_shared<TunerState>(TunerState{settled, source.graph, source.first_scores});
  TunerState& tuner = *state_;
  tuner.notes = tuner.original.notes();
  const Metadata own = without_prefix(original().metadata());
  if (settled.output.empty() && own.contains("output") && own.at("output") != source.first_scores &&
      std::ranges::count(original().output_names(), own.at("output")) > 0) {
    tuner.options.output = own.at("output");
  }
  const TrainedValue target = trained_value(source, tuner.options);
  tuner.trained_output = target.output;
  if (settled.classes == 0) tuner.class_labels = source.class_labels;

  const bool new_head = settled.classes > 0 && !saved_head;
  take_reading(written_by_tuner(weights) ? weights.metadata : own, new_head, tuner);
  if (loss().empty()) {
    const bool sigmoid = target.scores.activation() == "Sigmoid" && !new_head;
    tuner.options.loss = sigmoid ? "bce" : "cross_entropy";
  }
  labels_for(loss());
  tuner.ending = make_ending(original(), target, tuner.options, tuner.notes);
  if (holds_replaced_layer(weights, tuner)) {
    tuner.options.output = target.value;
    tuner.notes = original().notes();
    tuner.ending = make_ending(original(), target, tuner.options, tuner.notes);
  }
  expect_effect(options, tuner);
  if (new_head) note_outdated_metadata(tuner, tuner.notes);
  settle_outputs(source, tuner);
  if (!options.weights.empty()) take_weights(weights, tuner, saved_head);
}

const onnx::Network& Tuner::original() const { return state_->original; }
const std::vector<InputSpec>& Tuner::inputs() const { return original().inputs(); }
const std::vector<std::string>& Tuner::output_names() const { return state_->ending.output_names; }
const std::string& Tuner::trained_output() const { return state_->trained_output; }
const std::string& Tuner::loss() const { return state_->options.loss; }
const std::string& Tuner::activation() const { return state_->ending.activation; }
const std::optional<io::Schema>& Tuner::schema() const { return state_->schema; }
std::vector<std::string> Tuner::take_notes() const { return std::exchange(state_->notes, {}); }

std::vector<std::string> Tuner::class_names() const {
  const bool named = schema() && !schema()->classes.empty();
  return named ? schema()->classes : state_->class_labels;
}

std::vector<std::filesystem::path> Tuner::files() const {
  std::vector<std::filesystem::path> all = original().files();
  if (!state_->options.weights.empty()) all.push_back(state_->options.weights);
  return all;
}

PrepareOptions Tuner::preparation(const optimizer::Optimizer& optimizer) const {
  PrepareOptions options = fine_tune::preparation(loss(), state_->ending.class_axis);
  options.optimizer = optimizer;
  options.place = CPUPlace(state_->options.threads);
  return options;
}

inference::Predictor Tuner::predictor() const {
  inference::Config config;
  config.threads = state_->options.threads;
  return inference::create_predictor(config, state_->ending.shipped, inputs());
}

}  // namespace oarlock::fine_tune
