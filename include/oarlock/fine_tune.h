#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "oarlock/inference.h"
#include "oarlock/io/data.h"
#include "oarlock/model.h"
#include "oarlock/nn/lora.h"
#include "oarlock/nn/quantize.h"
#include "oarlock/onnx/load.h"
#include "oarlock/usage_error.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

/// A model of any source, with its head, its loss and its way of reading data. oarlock/job.h runs
/// whole jobs on it, and docs/fine-tuning.md is the manual.
namespace oarlock::fine_tune {

struct OptimizerOptions {
  /// "sgd", "momentum", "adam", or by default "adamw".
  std::string name{};
  /// By default 1e-4 for the two Adams, and 1e-3 for the others.
  std::optional<double> learning_rate{};
  /// By default 0.01 for AdamW, and 0 for the others.
  std::optional<double> weight_decay{};
  /// Of the gradients' global norm.
  std::optional<double> clip{};
  /// "cosine", "linear", "step", "exponential", or by default "constant".
  std::string schedule{};
  std::optional<std::int64_t> warmup{};
  /// Of the whole run, for a schedule to spread over.
  std::int64_t updates = 0;
};

optimizer::Optimizer make_optimizer(const OptimizerOptions& options = {});

/// The loss "cross_entropy", "mse" or "bce", and the metrics that go with it.
PrepareOptions preparation(const std::string& loss);
/// How data must be read for that loss.
io::Labels labels_for(const std::string& loss);

/// Freezes each weight whose whole name matches the regular expression. A layer whose running
/// statistics match runs in eval mode. No match is an error.
void freeze(const nn::Layer& network, const std::string& pattern);

/// For an exported network: with it, a Tuner reads data as it was read in training.
Metadata export_metadata(const std::string& loss, const io::Schema& schema);

/// For each output, all samples. Where batches differ in a size, zeros fill up the smaller. If the
/// model gives labels too, a sample whose scores are NaN is an error, since it has no label.
std::vector<Tensor> predict(const inference::Predictor& predictor, const io::Dataset& data,
                            std::int64_t batch_size);

/// mlp, lenet, resnet18, mobilenetv2, gpt and gpt-dropout.
std::vector<std::string> ready_networks();

/// What a model is run with where the user does not say.
struct ModelDefaults {
  std::int64_t batch_size = 32;
  std::string optimizer = "adamw";
  /// For that optimizer.
  double learning_rate = 1e-4;
  /// For another one: this for the two Adams, and ten times as much for the others.
  double adam_rate = 1e-4;
};

/// What is not given is taken from `weights`, or else from the model's metadata. An option that can
/// have no effect is an error.
struct Options {
  /// The value to cut the graph at. By default, its first output of floats.
  std::string output{};
  /// "mean" or "first": one vector for each sample, from a sequence or an image.
  std::string pool{};
  /// The outputs of a new linear head. Without `output`, it replaces a last linear layer.
  std::int64_t classes = 0;
  /// By default "bce" for independent probabilities, such as a sigmoid's, else "cross_entropy".
  std::string loss{};
  /// With it, the input of a table is its text.
  std::optional<io::Tokenizer> tokenizer{};
  /// The most tokens of a text. By default the tokenizer's, and never more than the model takes.
  std::optional<std::int64_t> max_length{};
  /// Batch norm uses each batch's statistics, and updates the stored ones.
  bool update_statistics = false;
  /// Initializers to train although they look like constants.
  std::vector<std::string> trainable{};
  /// A safetensors file to take the weights from.
  std::filesystem::path weights{};
  std::optional<WeightLayout> layout{};
  /// Unless 0, it replaces the place's.
  int threads = 0;
  /// For `preparation` and `predictor`.
  Place place{};
  /// The checkpoint that `fit` or `Model::load` will be given, if it exists. Whatever it has
  /// trained is made trainable.
  std::filesystem::path resumes{};
  /// For evaluating and predicting: labels that do not fit a model folder's head are an error,
  /// instead of getting a new head. An ONNX file always keeps its head.
  bool keep_head = false;
  /// Freezes the model's own weights, and trains a new adapter instead.
  std::optional<nn::LoraOptions> lora{};
  /// A PEFT folder to take an adapter from, which then trains further.
  std::filesystem::path adapter{};
  /// How the frozen matrices are stored.
  nn::Quantization quantize = nn::Quantization::none;
};

struct OARLOCK_HIDDEN TunerState;

/// An ONNX file or a ready network, made ready to train. A ready network is built when it is first
/// needed, to suit the data that is open by then. Copies are the same tuner; one thread may use it
/// at a time.
///
///     fine_tune::Tuner tuner("model.onnx", {.pool = "mean", .classes = 4});
///     const io::Data data = tuner.open_data("train.npz");
///     Model model(tuner.network(), tuner.inputs());
///     model.prepare(tuner.preparation(fine_tune::make_optimizer()));
///     model.fit(data.dataset, {}, {.batch_size = 32});
///     tuner.export_onnx("tuned.onnx");
class Tuner {
 public:
  explicit Tuner(const std::filesystem::path& model, const Options& options = {});

  /// False while a ready network can still be fitted to data.
  bool is_built() const;
  /// The graph as an ONNX file has it, which shares its weights with `network`. For any other
  /// model it is an error.
  const onnx::Network& original() const;
  /// Every file that the model was read from: the ONNX file, its external data, and `weights`.
  std::vector<std::filesystem::path> files() const;
  /// Gives what the loss takes, which is logits where the output is probabilities. A Model of it
  /// saves and loads `checkpoint_metadata` with the weights, and exports as `export_onnx` does.
  nn::AnyLayer network() const;
  const std::vector<InputSpec>& inputs() const;
  /// Where the file's batch size could not be freed.
  std::optional<std::int64_t> fixed_batch_size() const;
  /// `wanted`, or else the model's own. It is an error if the model takes only another.
  std::int64_t batch_size(std::optional<std::int64_t> wanted = {}) const;
  const ModelDefaults& defaults() const;
  /// Of the export and of `predictor`.
  const std::vector<std::string>& output_names() const;
  /// The one of those that the loss is about.
  const std::string& trained_output() const;
  const std::string& loss() const;
  /// What the trained output holds, by the name of the op that gives such numbers: "Softmax",
  /// "LogSoftmax", "Sigmoid" or "LogSigmoid". It is "" for logits, and for a regression.
  const std::string& activation() const;
  /// The model's own, or else that of the first labelled data.
  const std::optional<io::Schema>& schema() const;
  /// Those of the schema, or else the labels that the file stores. Empty if they have only numbers.
  std::vector<std::string> class_names() const;
  /// Where `network` has its classes, unless the shape of the labels says otherwise.
  std::int64_t class_axis() const;
  /// JSON: `inputs`, `outputs`, `initializers` (each with `trained` and its verdict), the `values`
  /// to cut at, the `loss` and the `schema`.
  std::string describe() const;
  /// A sentence for each value that the model's author may have trained or kept otherwise, with the
  /// flag that changes it. Weights that `freeze` has frozen are left out.
  std::vector<std::string> doubts() const;
  /// What was assumed or changed since the last call, for the user to see.
  std::vector<std::string> take_notes() const;

  /// As `fine_tune::freeze`; a head's weights are `head.*`. It is an error if that changes nothing,
  /// or if it leaves no weight to train.
  void freeze(const std::string& pattern) const;

  /// Reads data into the shapes and dtypes of the inputs, and checks the labels against the output.
  /// Of `options.labels`, only `none` counts.
  io::Data open_data(const std::string& path, io::DataOptions options = {}) const;
  /// The same for texts in memory: see `io::Texts`.
  io::DatasetPtr texts(const std::vector<std::vector<std::string>>& columns,
                       const Tensor& labels = {}) const;
  /// Inputs that the model takes, of ones and zeros. Each free size but the first is `length`.
  std::vector<Tensor> example(std::int64_t batch_size, std::int64_t length) const;
  /// The greatest such length up to `wanted` that the model runs on, as its graph shows.
  std::int64_t usable_length(std::int64_t wanted) const;

  /// What the options leave open is taken from `defaults`.
  optimizer::Optimizer make_optimizer(OptimizerOptions options = {}) const;
  /// The loss, the metrics and the place, for `Model::prepare`.
  PrepareOptions preparation(const optimizer::Optimizer& optimizer = {}) const;
  /// To save with the weights, so that `Options::weights` needs no other option.
  Metadata checkpoint_metadata() const;

  /// Runs what `export_onnx` would write now.
  inference::Predictor predictor() const;
  /// The graph takes what it always took: the scaling of `schema` is in its metadata, not its ops.
  void export_onnx(const std::filesystem::path& path) const;
  /// By the path's ending: that export, or a safetensors file that `Options::weights` takes.
  void save(const std::filesystem::path& path) const;

 private:
  friend struct TunerState;
  std::shared_ptr<TunerState> state_;
};

}  // namespace oarlock::fine_tune

OARLOCK_API_END
