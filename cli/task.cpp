// What all tasks share, and the task of an ONNX file.

#include "task.h"

#include <fmt/core.h>

#include <algorithm>

#include "oarlock/error.h"
#include "output.h"
#include "workloads.h"

namespace oarlock::cli {
namespace {

constexpr std::int64_t kUsualBatchSize = 32;

class OnnxTask : public Task {
 public:
  explicit OnnxTask(const ModelFlags& flags) : flags_(flags), tuner_(open_tuner(flags)) {}

  io::Data open_data(const std::string& path, const DataFlags& flags, io::Split split,
                     bool labelled) override {
    expect_exists(path);
    io::Data data =
        tuner_.open_data(path, {.labels = labelled ? io::Labels::classes : io::Labels::none,
                                .label = flags.label,
                                .inputs = flags.columns,
                                .scaling = scaling_of(flags),
                                .split = split,
                                .standardize = flags.standardize});
    remark(data.notes);
    return data;
  }

  Model make_model() override { return Model(tuner_.network(), tuner_.inputs()); }
  PrepareOptions preparation() const override { return tuner_.preparation(); }
  std::int64_t batch_size() const override {
    return batch_size_for(tuner_, flags_, kUsualBatchSize);
  }

  void freeze(const std::string& pattern) const override {
    tuner_.freeze(pattern);
    remark(tuner_.take_notes());
  }
  Metadata checkpoint_metadata() const override { return tuner_.checkpoint_metadata(); }
  void export_onnx(const std::string& path) const override { tuner_.export_onnx(path); }

  io::NamedTensors predict(const io::Dataset& data) const override {
    io::NamedTensors outputs;
    for (const Tensor& output : fine_tune::predict(tuner_.predictor(), data, batch_size())) {
      outputs.emplace_back(tuner_.output_names()[outputs.size()], output);
    }
    std::ranges::stable_partition(
        outputs, [&](const auto& output) { return output.first == tuner_.trained_output(); });
    if (!flags_.output.empty()) outputs.resize(1);
    return outputs;
  }

  std::optional<Classes> classes() const override {
    const bool features = flags_.classes == 0 && !(flags_.output + flags_.pool).empty();
    if (features || tuner_.loss() == "mse") return std::nullopt;
    Classes classes{.names = tuner_.schema().value_or(io::Schema{}).classes};
    if (tuner_.loss() == "bce") classes.threshold = tuner_.activation().empty() ? 0 : 0.5;
    return classes;
  }

 private:
  ModelFlags flags_;
  fine_tune::Tuner tuner_;
};

}  // namespace

bool is_ready_network(const std::string& model) {
  return std::ranges::count(workloads(), model, &Workload::name) > 0;
}

std::unique_ptr<Task> make_task(const ModelFlags& flags) {
  return is_ready_network(flags.name) ? ready_task(flags) : std::make_unique<OnnxTask>(flags);
}

fine_tune::Tuner open_tuner(const ModelFlags& flags) {
  fine_tune::Options options{.output = flags.output,
                             .pool = flags.pool,
                             .classes = flags.classes,
                             .loss = flags.loss,
                             .max_length = flags.max_length,
                             .update_statistics = flags.update_statistics,
                             .trainable = flags.trainable,
                             .weights = flags.weights,
                             .threads = flags.threads};
  if (!flags.tokenizer.empty()) options.tokenizer = io::Tokenizer::from_file(flags.tokenizer);
  if (!flags.layout.empty()) options.layout = parse_weight_layout(flags.layout);
  fine_tune::Tuner tuner(flags.name, options);
  remark(tuner.take_notes());
  return tuner;
}

std::int64_t batch_size_for(const fine_tune::Tuner& tuner, const ModelFlags& flags,
                            std::int64_t usual) {
  const std::optional<std::int64_t> fixed = tuner.fixed_batch_size();
  const std::int64_t size = flags.batch_size.value_or(fixed.value_or(usual));
  if (fixed && size != fixed)
    throw Error(fmt::format("{} takes only batches of {}", flags.name, *fixed));
  return size;
}

optimizer::Optimizer make_optimizer(const std::string& model, const OptimizerFlags& flags,
                                    std::int64_t updates) {
  fine_tune::OptimizerOptions options{flags.name, flags.learning_rate, flags.weight_decay,
                                      flags.clip, flags.schedule,      flags.warmup,
                                      updates};
  if (is_ready_network(model)) {
    const Workload& workload = workload_named(model);
    if (options.name.empty()) options.name = workload.optimizer;
    const double usual_rate = options.name.starts_with("adam") ? 1e-3 : 0.01;
    options.learning_rate = flags.learning_rate.value_or(
        options.name == workload.optimizer ? workload.learning_rate : usual_rate);
  }
  return fine_tune::make_optimizer(options);
}

std::optional<amp::Config> amp_config(const AmpFlags& flags) {
  if (flags.level.empty()) return std::nullopt;
  return amp::Config{.level = amp::parse_level(flags.level), .dtype = parse_dtype(flags.dtype)};
}

std::optional<io::Normalization> scaling_of(const DataFlags& flags) {
  if (flags.mean.empty() && flags.std.empty()) return std::nullopt;
  io::Normalization scaling;
  if (!flags.mean.empty()) scaling.mean = flags.mean;
  if (!flags.std.empty()) scaling.std = flags.std;
  return scaling;
}

}  // namespace oarlock::cli
