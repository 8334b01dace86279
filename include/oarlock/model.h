#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "oarlock/amp.h"
#include "oarlock/callbacks.h"
#include "oarlock/checkpoint.h"
#include "oarlock/executor.h"
#include "oarlock/input_spec.h"
#include "oarlock/io/data.h"
#include "oarlock/metric.h"
#include "oarlock/nn/layer.h"
#include "oarlock/optimizer.h"
#include "oarlock/shared.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock {

namespace train {
class OARLOCK_HIDDEN Session;
}  // namespace train

/// One loss takes all outputs and then all labels, and may give several results. Of a list, each
/// takes the output and the label at its own position. All results are summed.
struct Losses {
  Losses() = default;
  template <std::convertible_to<nn::AnyLayer> Loss>
  Losses(Loss loss) : layers{nn::AnyLayer(std::move(loss))} {}
  Losses(std::initializer_list<nn::AnyLayer> list) : layers(list) {}
  std::vector<nn::AnyLayer> layers;
};

using Callbacks = std::vector<Shared<callbacks::Callback>>;

struct PrepareOptions {
  optimizer::Optimizer optimizer{};
  Losses loss{};
  std::vector<Shared<metric::Metric>> metrics{};
  /// Mixed precision, for all three programs. Give it here, and not a decorated optimizer.
  std::optional<amp::Config> amp_configs{};
  BuildStrategy build_strategy{};
  Place place{};
  /// Replicas in this process, which share each batch and the place's threads.
  int replicas = 1;
};

/// A data set, or a loader with its own batching. A data set that is given by reference is not
/// copied, so it must outlast the call.
struct DataSource {
  DataSource() = default;
  DataSource(const io::Dataset& set) : dataset(io::DatasetPtr(), &set) {}
  template <std::derived_from<io::Dataset> Set>
  DataSource(std::shared_ptr<Set> set) : dataset(std::move(set)) {}
  DataSource(const io::Data& opened) : dataset(opened.dataset) {}
  DataSource(io::DataLoader batches) : loader(std::move(batches)) {}
  bool defined() const { return dataset || loader; }

  io::DatasetPtr dataset;
  std::optional<io::DataLoader> loader;
};

/// An option that the others leave without effect is an error.
struct FitOptions {
  std::int64_t batch_size = 1;
  std::int64_t epochs = 1;
  /// In epochs.
  std::int64_t eval_freq = 1;
  /// In batches; see `ProgBarLogger`.
  std::int64_t log_freq = 10;
  /// Adds a `ModelCheckpoint`, unless `callbacks` has one.
  std::string save_dir{};
  std::int64_t save_freq = 1;
  /// Above 0, adds a `ProgBarLogger`, unless `callbacks` has one.
  int verbose = 1;
  bool drop_last = false;
  bool shuffle = true;
  int num_workers = 0;
  Callbacks callbacks{};
  /// This many batches give one update, as if they were one. An epoch's last group may be smaller.
  std::int64_t accumulate_grad_batches = 1;
  /// Ends the run after this many batches, however many epochs that takes.
  std::optional<std::int64_t> num_iters{};

  /// Holds `last.safetensors`, which has all that it takes to resume. It is replaced after each
  /// epoch. By default it is `save_dir`. A folder that another run uses or has filled is refused.
  std::string checkpoint_dir{};
  /// Replaces it after every so many updates, too.
  std::int64_t checkpoint_every = 0;
  /// Continues from it, or starts afresh if there is none. Other training data is refused.
  bool resume = false;
  /// Goes into that file, for `read_checkpoint` to give back.
  Metadata metadata{};
  /// Lets `resume` go on with training data that has changed.
  bool allow_new_data = false;

  /// Evaluates on this share of `train_data`, drawn at random, and trains on the rest.
  std::optional<double> eval_split{};
  /// Of that draw and of the order. By default the checkpoint's, or else the loader's.
  std::optional<std::uint64_t> seed{};
};

struct FitResult {
  /// The updates of the whole run, those before a resume included.
  std::int64_t updates = 0;
  /// `save_and_stop` ended it.
  bool interrupted = false;
  /// Of the latest epoch, and of the latest evaluation.
  Logs train;
  Logs eval;
};

struct EvaluateOptions {
  std::int64_t batch_size = 1;
  std::int64_t log_freq = 10;
  int verbose = 1;
  int num_workers = 0;
  Callbacks callbacks{};
  /// Takes only this many batches.
  std::optional<std::int64_t> num_iters{};
};

struct PredictOptions {
  std::int64_t batch_size = 1;
  int num_workers = 0;
  /// Joins each output's batches into one tensor.
  bool stack_outputs = false;
  int verbose = 1;
  Callbacks callbacks{};
};

struct BatchResult {
  /// Each result of the losses. In training, they are from before the update.
  std::vector<double> losses;
  /// Of this batch alone.
  Logs metrics;
};

struct ModelSaveOptions {
  /// With the optimizer's state. False exports the network for inference, as `<path>.onnx`.
  bool training = true;
  /// Goes into the file.
  Metadata metadata{};
};

struct ModelLoadOptions {
  /// Leaves alone what the file lacks, or has in another shape.
  bool skip_mismatch = false;
  /// Starts the optimizer and the schedule afresh, instead of taking the file's.
  bool reset_optimizer = false;
  /// For a file that another program wrote: see `LoadWeightsOptions`.
  std::optional<WeightLayout> layout{};
  std::function<std::string(const std::string&)> rename{};
};

struct Summary {
  /// The layers without sublayers, and those with parameters of their own.
  struct Row {
    std::string name;
    std::string kind;
    /// Of its first call; none if it was not called.
    std::vector<Ints> output_shapes;
    std::int64_t parameters = 0;
  };
  std::vector<Row> layers;
  std::int64_t total_params = 0;
  std::int64_t trainable_params = 0;
  /// Of one prediction, in products and convolutions. A multiply-add counts as two.
  double flops = 0;
  CompileReport predict;
  /// Once `prepare` has been given an optimizer.
  std::optional<CompileReport> train;
};

/// A table for people to read.
std::string to_string(const Summary& summary);

/// Trains, evaluates and runs a network. Its three programs (train, eval and test) share the
/// weights; each is built and compiled at its first use, and sets those that have no value yet.
/// Copies of a Model are the same model.
class Model {
 public:
  /// Specs that are left out are taken from the batches. With neither, the last field is the label.
  /// The model keeps to the scope that is current now, and draws its random numbers from `seed`.
  explicit Model(const nn::AnyLayer& network, const std::vector<InputSpec>& inputs = {},
                 const std::vector<InputSpec>& labels = {});

  /// Discards the programs, but no weight. `predict` and `summary` need no `prepare`.
  void prepare(const PrepareOptions& options = {}) const;

  /// A loss that is not finite is an error, and weights that give one in training are never saved.
  /// A network that is wholly in eval mode trains in training mode.
  FitResult fit(const DataSource& train_data, const DataSource& eval_data = {},
                const FitOptions& options = {}) const;
  /// The loss and the metrics of the whole data set, whatever the batch size.
  Logs evaluate(const DataSource& eval_data, const EvaluateOptions& options = {}) const;
  /// For each output, its batches. Fields after the inputs are ignored.
  std::vector<std::vector<Tensor>> predict(const DataSource& test_data,
                                           const PredictOptions& options = {}) const;

  /// Without `update`, the gradients are kept, and join those of the next call.
  BatchResult train_batch(const std::vector<Tensor>& inputs, const std::vector<Tensor>& labels = {},
                          bool update = true) const;
  BatchResult eval_batch(const std::vector<Tensor>& inputs,
                         const std::vector<Tensor>& labels = {}) const;
  std::vector<Tensor> predict_batch(const std::vector<Tensor>& inputs) const;

  // These two are for callbacks, other threads and signal handlers. `fit` obeys after an update.
  /// Ends `fit` as finished: resuming it trains no further.
  void stop_training() const noexcept;
  /// Has `fit` write its checkpoint, if it has a folder for one, and return.
  void save_and_stop() const noexcept;

  /// Writes `<path>.safetensors`, or `path` if it has that ending.
  void save(const std::string& path, const ModelSaveOptions& options = {}) const;
  /// Reads such a file, but never its position in the data. Returns the names that were skipped.
  std::vector<std::string> load(const std::string& path,
                                const ModelLoadOptions& options = {}) const;

  /// For inputs of these shapes; by default the specs', with 1 for each free size. It runs nothing,
  /// so parameters that have no storage get none.
  Summary summary(const std::vector<InputSpec>& inputs = {}) const;
  /// Of the latest training step.
  CompileReport train_report() const;

  const nn::AnyLayer& network() const;
  std::vector<Parameter> parameters() const { return network()->parameters(); }
  const optimizer::Optimizer& optimizer() const;
  /// The names of the network's outputs, in the order that `predict` gives them.
  std::vector<std::string> output_names() const;

 private:
  std::shared_ptr<train::Session> session_;
};

}  // namespace oarlock

OARLOCK_API_END
