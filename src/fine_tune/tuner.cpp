// Loads and exports, with the metadata that travels along.

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "base/error.h"
#include "fine_tune/state.h"
#include "oarlock/onnx/export.h"
#include "onnx/file.h"
#include "onnx/marks.h"

namespace oarlock::fine_tune {
namespace {

/// Of our keys in an ONNX file. A checkpoint's have none, as its format keeps this one for itself.
constexpr std::string_view kPrefix = "oarlock.";

Metadata without_prefix(const Metadata& all) {
  Metadata ours;
  for (const auto& [key, value] : all) {
    if (key.starts_with(kPrefix)) ours[key.substr(kPrefix.size())] = value;
  }
  return ours;
}

Metadata with_prefix(const Metadata& ours) {
  Metadata all;
  for (const auto& [key, value] : ours) all[std::string(kPrefix) + key] = value;
  return all;
}

std::string text_at(const Metadata& stored, const char* key) {
  return stored.contains(key) ? stored.at(key) : "";
}

std::int64_t count_at(const Metadata& stored, const char* key) {
  const std::string digits = text_at(stored, key);
  std::int64_t count = 0;
  const char* end = digits.data() + digits.size();
  if (std::from_chars(digits.data(), end, count).ptr != end) {
    fail("the metadata '{}' must be a number, not '{}'", key, digits);
  }
  return count;
}

/// How data is read.
Metadata reading_of(const TunerState& tuner) {
  Metadata ours = {{"loss", tuner.options.loss}};
  if (const auto& schema = tuner.schema ? tuner.schema : tuner.inherited) {
    ours["schema"] = schema->to_text();
  }
  if (tuner.options.tokenizer) ours["tokenizer"] = tuner.options.tokenizer->to_json();
  if (tuner.options.max_length) ours["max_length"] = std::to_string(*tuner.options.max_length);
  return ours;
}

void take_reading(const Metadata& stored, bool new_head, TunerState& tuner) {
  Options& options = tuner.options;
  if (options.loss.empty() && !new_head) options.loss = text_at(stored, "loss");
  if (!options.tokenizer && stored.contains("tokenizer")) {
    options.tokenizer = io::Tokenizer::from_json(stored.at("tokenizer"));
  }
  if (!options.max_length && stored.contains("max_length")) {
    options.max_length = count_at(stored, "max_length");
  }
  if (stored.contains("schema")) {
    io::Schema schema = io::Schema::from_text(stored.at("schema"));
    // They named the outputs of the old head.
    if (new_head) schema.classes.clear();
    (new_head ? tuner.inherited : tuner.schema) = std::move(schema);
  }
}

/// Any one of these keys may well be in the metadata of another file.
bool written_by_tuner(const Checkpoint& weights) {
  return weights.layout &&
         std::ranges::all_of(std::array{"classes", "loss", "output", "pool"},
                             [&](const char* key) { return weights.metadata.contains(key); });
}

/// True if the weights bring their own head.
bool take_ending(const Checkpoint& weights, Options& options) {
  if (!written_by_tuner(weights)) return false;
  const Options saved{.output = text_at(weights.metadata, "output"),
                      .pool = text_at(weights.metadata, "pool"),
                      .classes = count_at(weights.metadata, "classes")};
  for (const std::string& name : onnx::marked(weights.metadata, "trainable"))
    options.trainable.push_back(name);
  if (options.output.empty()) options.output = saved.output;
  if (options.pool.empty()) options.pool = saved.pool;
  if (options.classes == 0) options.classes = saved.classes;
  if (saved.classes > 0 && std::tie(options.output, options.pool, options.classes) !=
                               std::tie(saved.output, saved.pool, saved.classes)) {
    fail("{} has a head of its own, so leave out the output, the pooling and the classes",
         options.weights.string());
  }
  return saved.classes > 0;
}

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
  try {
    load_weights(wanted, weights, {.layout = tuner.options.layout});
  } catch (const Error& error) {
    fail("cannot load '{}': {}", tuner.options.weights.string(), error.what());
  }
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

Metadata export_metadata(const std::string& loss, const io::Schema& schema) {
  return with_prefix({{"loss", loss}, {"schema", schema.to_text()}});
}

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
  if (settled.output.empty() && outputs.size() > 1 &&
      std::count(outputs.begin() + 1, outputs.end(), text_at(own, "output")) > 0) {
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
const nn::AnyLayer& Tuner::network() const { return state_->ending.trained; }
const std::vector<InputSpec>& Tuner::inputs() const { return original().inputs(); }
const std::vector<std::string>& Tuner::output_names() const { return state_->output_names; }
const std::string& Tuner::trained_output() const { return state_->trained_output; }
const std::string& Tuner::loss() const { return state_->options.loss; }
const std::string& Tuner::activation() const { return state_->ending.activation; }
const std::optional<io::Schema>& Tuner::schema() const { return state_->schema; }
std::vector<std::string> Tuner::take_notes() const { return std::exchange(state_->notes, {}); }

PrepareOptions Tuner::preparation(const optimizer::Optimizer& optimizer) const {
  PrepareOptions options = fine_tune::preparation(loss(), state_->ending.class_axis);
  options.optimizer = optimizer;
  options.place = CPUPlace(state_->options.threads);
  return options;
}

Metadata Tuner::checkpoint_metadata() const {
  const Options& options = state_->options;
  Metadata ours = reading_of(*state_);
  ours["output"] = options.output;
  for (const std::string& name : options.trainable) ours["trainable"] += onnx::as_line(name);
  ours["pool"] = options.pool;
  ours["classes"] = std::to_string(options.classes);
  return ours;
}

inference::Predictor Tuner::predictor() const {
  inference::Config config;
  config.threads = state_->options.threads;
  return inference::create_predictor(config, state_->ending.shipped, inputs());
}

void Tuner::export_onnx(const std::filesystem::path& path) const {
  Metadata ours = reading_of(*state_);
  ours["output"] = trained_output();
  Metadata metadata = with_prefix(ours);
  metadata.insert(original().metadata().begin(), original().metadata().end());
  onnx::export_network(state_->ending.shipped, path, inputs(), {output_names(), metadata});
}

}  // namespace oarlock::fine_tune
