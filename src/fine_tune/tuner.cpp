// The plain members of a Tuner.

#include <utility>

#include "base/error.h"
#include "fine_tune/inputs.h"
#include "fine_tune/language/next_token_loss.h"
#include "fine_tune/longest_input.h"
#include "fine_tune/state.h"
#include "fine_tune/table_network.h"
#include "folders/decoder_folder.h"
#include "formats/described_network.h"
#include "nn/state.h"

namespace oarlock::fine_tune {

Tuner::Tuner(const std::filesystem::path& model, const Options& options)
    : state_(std::make_shared<TunerState>(model.string(), options)) {}

bool Tuner::is_built() const { return state_->is_built(); }

const onnx::Network& Tuner::original() const {
  const onnx::Network* graph = state_->source->graph();
  if (graph == nullptr) fail("{} is no ONNX file", state_->info.name);
  return *graph;
}

const std::vector<InputSpec>& Tuner::inputs() const {
  return state_->pair_inputs.empty() ? state_->model_inputs() : state_->pair_inputs;
}

const std::vector<std::string>& Tuner::output_names() const {
  return state_->network().body.output_names;
}

const std::string& Tuner::trained_output() const { return state_->network().body.trained_output; }
const std::string& Tuner::activation() const { return state_->network().activation; }
const std::string& Tuner::loss() const { return state_->spec.loss; }
const std::optional<io::Schema>& Tuner::schema() const { return state_->spec.schema; }
const ModelDefaults& Tuner::defaults() const { return state_->info.defaults; }
std::vector<std::string> Tuner::take_notes() const { return std::exchange(state_->notes, {}); }
Metadata Tuner::checkpoint_metadata() const { return state_->checkpoint_metadata(); }

std::vector<std::string> Tuner::class_names() const {
  const bool named = schema() && !schema()->classes.empty();
  return named ? schema()->classes : state_->info.class_labels;
}

std::vector<std::filesystem::path> Tuner::files() const {
  std::vector<std::filesystem::path> all = state_->info.files;
  if (!state_->options.weights.empty()) all.push_back(state_->options.weights);
  for (const std::filesystem::path& file : state_->adaptation.files()) all.push_back(file);
  return all;
}

std::optional<std::int64_t> Tuner::fixed_batch_size() const {
  return state_->info.inputs ? batch_size_of(*state_->info.inputs) : std::nullopt;
}

std::int64_t Tuner::batch_size(std::optional<std::int64_t> wanted) const {
  const std::optional<std::int64_t> fixed = fixed_batch_size();
  const std::int64_t size = wanted.value_or(fixed.value_or(defaults().batch_size));
  if (fixed && size != fixed) fail("{} takes only batches of {}", state_->info.name, *fixed);
  return size;
}

std::vector<Tensor> Tuner::example(std::int64_t batch_size, std::int64_t length) const {
  std::vector<Tensor> tensors;
  for (const InputSpec& input : inputs()) {
    Ints shape;
    for (const Dim& size : input.shape) {
      shape.push_back(fixed_size(size).value_or(shape.empty() ? batch_size : length));
    }
    tensors.push_back(Tensor::full(shape, example_value(input, state_->spec), input.dtype));
  }
  return tensors;
}

std::int64_t Tuner::usable_length(std::int64_t wanted) const {
  return longest_input(*state_->network().trained, state_->model_inputs(), state_->spec, wanted);
}

optimizer::Optimizer Tuner::make_optimizer(OptimizerOptions options) const {
  const ModelDefaults& usual = defaults();
  if (options.name.empty()) options.name = usual.optimizer;
  if (!options.learning_rate) {
    const double factor = options.name.starts_with("adam") ? 1 : 10;
    options.learning_rate =
        options.name == usual.optimizer ? usual.learning_rate : factor * usual.adam_rate;
  }
  return fine_tune::make_optimizer(options);
}

PrepareOptions Tuner::preparation(const optimizer::Optimizer& optimizer) const {
  PrepareOptions options = fine_tune::preparation(loss(), state_->network().class_axis);
  if (state_->info.lacks_head && loss() == "cross_entropy") {
    // Such a model can still predict, so only building its loss is an error.
    const auto refuse = [name = state_->info.name](const Variable&, const Variable&) -> Variable {
      fail(
          "{} has no head: give the number of classes (--classes), or open labelled data before "
          "anything else",
          name);
    };
    options.loss = nn::Lambda("CrossEntropyLoss", refuse);
  }
  if (loss() == "mse" && encodes_table(schema()) && !schema()->table->amounts.empty()) {
    options.loss = on_standardized_amounts(options.loss.layers.front(), *schema()->table);
  }
  if (const folders::DecoderFolder* folder = state_->source->decoder_folder()) {
    options = {.loss = next_token_loss(folder->decoder(), state_->network().trained)};
  }
  options.optimizer = optimizer;
  options.place = state_->options.place;
  return options;
}

inference::Predictor Tuner::predictor() const {
  state_->settle_quantization(/*trains=*/false);
  return inference::create_predictor({.place = state_->options.place}, state_->network().exported,
                                     state_->model_inputs());
}

void Tuner::export_onnx(const std::filesystem::path& path) const { state_->export_onnx(path, {}); }

void Tuner::save(const std::filesystem::path& path) const {
  if (path.string().ends_with(".onnx")) return export_onnx(path);
  if (path.string().ends_with(".safetensors")) {
    const nn::AnyLayer tuned = network();
    return oarlock::save(read_state(formats::saved_state(*tuned)), path,
                         formats::with_description(tuned, {}));
  }
  state_->expect_writable(path);
  const Network& built = state_->network();
  if (state_->adaptation.is_wanted()) return state_->adaptation.save(path, checkpoint_metadata());
  state_->source->write(built, path, state_->spec);
}

}  // namespace oarlock::fine_tune
