// Loads a model, and gives it its ending and its weights.

#include <algorithm>
#include <utility>

#include "base/error_context.h"
#include "fine_tune/metadata.h"
#include "fine_tune/state.h"
#include "onnx/file.h"

namespace oarlock::fine_tune {
namespace {

/// The file need not have what the cut leaves out, and may have it.
void take_weights(Checkpoint weights, const TunerState& tuner, bool with_head) {
  const nn::Layer& network = *tuner.ending.trained;
  const nn::Layer wanted;
  for (const auto& [name, parameter] : network.named_state()) {
    if (with_head || network.parameter(name).defined()) wanted.add_parameter(name, parameter);
  }
  std::erase_if(weights.tensors, [&](const auto& entry) {
    return !wanted.parameter(entry.first).defined() &&
           tuner.original.parameter(entry.first).defined();
  });
  with_context("cannot load '" + tuner.options.weights.string() + "'",
               [&] { load_weights(wanted, weights, {.layout = tuner.options.layout}); });
}

/// Fills in the names of the file's outputs.
onnx::Network load_graph(const std::filesystem::path& path, const Options& options,
                         std::vector<std::string>& outputs) {
  onnx::LoadOptions loading{.update_statistics = options.update_statistics,
                            .trainable = options.trainable};
  try {
    onnx::Network whole = onnx::load(path, loading);
    outputs = whole.output_names();
    return whole;
  } catch (const Error&) {
    // The fault may lie beyond the cut.
    if (options.output.empty()) throw;
  }
  loading.outputs = {options.output};
  onnx::Network part = onnx::load(path, loading);
  for (const onnx::ValueInfo& output : onnx::read_file(path).graph.outputs) {
    outputs.push_back(output.name);
  }
  return part;
}

/// A new head takes the name of the output that it stands in for.
void name_outputs(const std::vector<std::string>& own, TunerState& tuner) {
  const Options& options = tuner.options;
  const bool renamed = options.classes > 0 && std::ranges::count(own, options.output) == 0;
  tuner.trained_output =
      (options.output.empty() || renamed) && !own.empty() ? own[0] : options.output;
  const std::vector<std::string>& loaded = tuner.original.output_names();
  const bool whole = options.classes == 0 && options.pool.empty() &&
                     std::ranges::count(loaded, tuner.trained_output) > 0;
  tuner.output_names = whole ? loaded : std::vector{tuner.trained_output};
}

}  // namespace

Tuner::Tuner(const std::filesystem::path& model, const Options& options) {
  Options settled = options;
  const Checkpoint weights =
      options.weights.empty() ? Checkpoint() : read_checkpoint(options.weights);
  const bool saved_head = take_ending(weights, settled);
  std::vector<std::string> outputs;
  state_ = std::make_shared<TunerState>(TunerState{settled, load_graph(model, settled, outputs)});
  TunerState& tuner = *state_;
  tuner.notes = tuner.original.notes();
  const Metadata own = without_prefix(original().metadata());
  if (settled.output.empty() && outputs.size() > 1 && own.contains("output") &&
      std::count(outputs.begin() + 1, outputs.end(), own.at("output")) > 0) {
    settled.output = tuner.options.output = own.at("output");
  }
  name_outputs(outputs, tuner);

  const bool new_head = settled.classes > 0 && !saved_head;
  take_reading(written_by_tuner(weights) ? weights.metadata : own, new_head, tuner);
  if (tuner.options.max_length && !tuner.options.tokenizer) {
    fail("a greatest length needs a tokenizer");
  }
  if (loss().empty()) {
    const std::string& value = settled.output.empty() ? outputs.front() : settled.output;
    const bool sigmoid = activation_of(original(), value) == "Sigmoid" && !new_head;
    tuner.options.loss = sigmoid ? "bce" : "cross_entropy";
  }
  labels_for(loss());
  tuner.ending = make_ending(original(), tuner.options, tuner.notes);
  if (!options.weights.empty()) take_weights(weights, tuner, saved_head);
}

const onnx::Network& Tuner::original() const { return state_->original; }
const std::vector<InputSpec>& Tuner::inputs() const { return original().inputs(); }
const std::vector<std::string>& Tuner::output_names() const { return state_->output_names; }
const std::string& Tuner::trained_output() const { return state_->trained_output; }
const std::string& Tuner::loss() const { return state_->options.loss; }
const std::string& Tuner::activation() const { return state_->ending.activation; }
const std::optional<io::Schema>& Tuner::schema() const { return state_->schema; }
std::vector<std::string> Tuner::take_notes() const { return std::exchange(state_->notes, {}); }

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
