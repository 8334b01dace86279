#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "oarlock/error.h"
#include "oarlock/fine_tune.h"
#include "oarlock/io/npy.h"
#include "oarlock/scorecard.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

/// What `oarlock train`, `eval` and `predict` do, for any model. Each option has the name, the
/// default and the meaning of a flag in docs/command-line.md. An empty string is no value.
///
///     job::train({.name = "lenet"}, {.path = "mnist"}, {.epochs = 5, .out = "lenet.onnx"});
///     job::evaluate({.name = "lenet.onnx"}, {.path = "mnist"}).results.at("acc");
namespace oarlock::job {

struct ModelOptions {
  /// An ONNX file, or one of `fine_tune::ready_networks()`.
  std::string name{};
  std::string weights{};
  /// "paddle" or "torch".
  std::string layout{};
  std::string loss{};
  std::optional<std::int64_t> batch_size{};
  Place place{};

  // The ready networks refuse these.
  std::string output{};
  std::string pool{};
  std::int64_t classes = 0;
  /// The path of a tokenizer.json.
  std::string tokenizer{};
  std::optional<std::int64_t> max_length{};
  bool update_statistics = false;
  std::vector<std::string> trainable{};

  /// The rank of a new adapter, or 0 for none.
  std::int64_t lora = 0;
  std::optional<double> lora_alpha{};
  std::optional<double> lora_dropout{};
  std::string lora_targets{};
  bool rslora = false;
  /// A PEFT folder.
  std::string adapter{};
  /// "int8" or "int4".
  std::string quantize{};
};

struct DataOptions {
  std::string path{};
  std::string label{};
  std::vector<std::string> columns{};
  std::vector<double> mean{};
  std::vector<double> std{};
  bool standardize = false;
  std::string encoding{};
};

struct TrainOptions {
  /// Without it, the job chooses each option that is not given: see docs/recipe.md. With it, such
  /// an option is off.
  std::optional<std::int64_t> epochs{};
  /// By default the test split of the data, if it has one.
  std::string eval_data{};
  std::optional<double> eval_split{};
  /// The split keeps the share of each class.
  std::optional<bool> stratify{};
  /// Ends the run after so many epochs without a better evaluation. 0 is never.
  std::optional<std::int64_t> patience{};
  /// Ends with the weights of the best evaluation, which may be those that it began with.
  std::optional<bool> keep_best{};
  /// A new head first trains alone for at most so many epochs, on features that are computed once.
  std::optional<std::int64_t> head_epochs{};
  /// Crops and flips the training photos at random.
  std::optional<bool> augment{};
  /// The defaults are the model's own. The job counts the `updates`, so leave them 0.
  fine_tune::OptimizerOptions optimizer{};
  std::optional<amp::Config> amp{};
  BuildStrategy build_strategy{};
  std::int64_t accumulate = 1;
  int replicas = 1;
  bool shuffle = true;
  /// By default 0, or that of the run that is resumed.
  std::optional<std::int64_t> seed{};
  /// A regular expression.
  std::string freeze{};

  std::string checkpoint_dir{};
  std::int64_t checkpoint_every = 0;
  bool resume = false;
  bool allow_new_data = false;

  std::string log{};
  std::string report{};
  /// An .onnx or a .safetensors file.
  std::string out{};
};

/// How a caller follows a job, which prints nothing itself.
struct Observer {
  /// What was assumed, skipped or changed, for the user to see.
  std::function<void(const std::string& note)> on_note{};
  /// Just before training starts. The model may be kept: to stop it, or for its weights.
  std::function<void(const Model& model)> on_start{};
  /// For `Model::fit` and `Model::evaluate`.
  Callbacks callbacks{};
};

struct TrainResult : FitResult {
  /// The file that holds the trained weights: `out`, a name beside it if the run was interrupted,
  /// or else the checkpoint. Empty if there is none.
  std::string saved{};
  /// Of an interrupted run: how far it came, and how to go on.
  std::string interruption{};
  /// Of the final weights, on the held-out data or else on training data. Empty if it was stopped.
  Scorecard scorecard{};
  /// What the job chose, as the flags that repeat the run. Empty if `epochs` was given.
  std::string recipe{};
  /// With `keep_best`: the epoch whose weights were kept, from 1. 0 is before the first.
  std::optional<std::int64_t> best_epoch{};
};

/// Something failed once training had begun. The job went on to save all that it could.
class TrainError : public Error {
 public:
  TrainError(std::vector<std::string> all_problems, TrainResult so_far);
  /// In the order that they came up. `what()` has a line for each.
  std::vector<std::string> problems;
  TrainResult result;
};

/// Outputs that cannot be written, or that would replace an input, are refused before training.
/// It calls `oarlock::seed`.
TrainResult train(const ModelOptions& model, const DataOptions& data,
                  const TrainOptions& options = {}, const Observer& observer = {});

struct Evaluation {
  std::int64_t samples = 0;
  /// "loss", and "acc" for cross_entropy.
  Logs results{};
  Scorecard scorecard{};
  /// Of a language model: how many tokens the loss is the mean of.
  std::int64_t tokens = 0;
};

Evaluation evaluate(const ModelOptions& model, const DataOptions& data,
                    const Observer& observer = {});

struct Predictions {
  /// The trained output comes first. Under a launcher, only the first rank has any.
  io::NamedTensors outputs{};
  /// The file of each sample, where each has its own.
  std::vector<std::string> files{};
  /// The likeliest class of each sample, where the first output is a row of class scores. A row
  /// with NaN has "".
  std::vector<std::string> classes{};
  /// For such scores: [samples, classes], and the name of each class.
  Tensor probabilities{};
  std::vector<std::string> class_names{};
  /// A table's ids and names.
  std::vector<io::Data::Ids> ids{};
  /// Why a sample has no prediction, by its index. Its outputs are NaN.
  std::map<std::int64_t, std::string> problems{};
};

/// Also writes them to `out`, a .csv or an .npz, unless that is empty.
Predictions predict(const ModelOptions& model, const DataOptions& data, const std::string& out = "",
                    const Observer& observer = {});

/// Writes the model with its adapter merged in: as a folder, a .gguf or an .onnx file. `dtype` is
/// "float32" by default, or "float16", "bfloat16", or for GGUF "q8_0".
void export_model(const ModelOptions& model, const std::string& out, const std::string& dtype = "",
                  const Observer& observer = {});

/// The model as a job opens it, for a training loop of your own.
fine_tune::Tuner open_model(const ModelOptions& model);

}  // namespace oarlock::job

OARLOCK_API_END
