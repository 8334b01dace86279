// The task of a ready network, which is built to fit the data.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "console.h"
#include "files.h"
#include "oarlock/error.h"
#include "oarlock/lazy.h"
#include "oarlock/onnx/export.h"
#include "options.h"
#include "task.h"

namespace oarlock::cli {
namespace {

std::string text_of(const Ints& sizes) { return to_string(Shape(sizes.begin(), sizes.end())); }

bool is_of_ready_network(const Metadata& stored) {
  return std::ranges::all_of(std::array{"network", "loss", "outputs", "schema"},
                             [&](const char* key) { return stored.contains(key); });
}

class ReadyTask : public Task {
 public:
  ReadyTask(const Workload& workload, const ModelFlags& flags)
      : flags_(flags), workload_(workload) {
    if (!flags.weights.empty()) take_stored(read_checkpoint(flags.weights).metadata);
    if (!flags.loss.empty()) loss_ = flags.loss;
    if (workload_.text && loss_ != "cross_entropy") {
      throw UsageError(fmt::format("{} predicts bytes, so its loss is cross_entropy", flags.name));
    }
    fits_outputs_ = outputs_ == 0;
  }

  io::Data open_data(const std::string& path, const DataFlags& flags, io::Split split,
                     bool labelled) override {
    io::Data data = read(path, flags, split, labelled);
    const io::Fields sample = data.dataset->sample(0);
    if (sample.size() != (labelled ? 2 : 1)) {
      throw Error(fmt::format("{} takes one input, but {} has {} arrays", flags_.name, path,
                              sample.size()));
    }
    if (!sample_.empty() && !workload_.text && sample_[0].shape() != sample[0].shape()) {
      throw Error(fmt::format("the training samples are {}, but those to evaluate on are {}",
                              text_of(sample_[0].shape()), text_of(sample[0].shape())));
    }
    remark(data.notes);
    if (!schema_) schema_ = data.schema;
    if (sample_.empty()) {
      sample_ = sample;
      schema_->take_names_of(data.schema);
    }
    if (labelled && fits_outputs_) {
      outputs_ = std::max(outputs_, loss_ == "cross_entropy" ? data.classes : sample[1].size());
    }
    if (!labelled && flags_.weights.empty()) outputs_ = workload_.task.classes;
    return data;
  }

  Model make_model() override {
    if (!workload_.text && outputs_ < 1) {
      throw Error(
          "cannot tell how many outputs the network has: the labels are no classes, or the "
          "weights were not saved by oarlock train");
    }
    const LazyGuard lazy;  // what the file supplies is never initialised
    network_ = workload_.network(fitted(sample_[0].shape()));
    const Model model(network_, inputs(),
                      sample_.size() > 1 ? spec_of("label", sample_[1]) : std::vector<InputSpec>());
    lazy.close();
    if (flags_.weights.empty()) return model;
    ModelLoadOptions options{.reset_optimizer = true};
    if (!flags_.layout.empty()) options.layout = parse_weight_layout(flags_.layout);
    model.load(flags_.weights, options);
    return model;
  }

  PrepareOptions preparation() const override {
    PrepareOptions options = fine_tune::preparation(loss_);
    options.place = CPUPlace(flags_.threads);
    return options;
  }

  std::int64_t batch_size() const override {
    return flags_.batch_size.value_or(workload_.batch_shape.front());
  }

  void freeze(const std::string& pattern) const override { fine_tune::freeze(*network_, pattern); }

  Metadata checkpoint_metadata() const override {
    return {{"network", flags_.name},
            {"loss", loss_},
            {"outputs", std::to_string(outputs_)},
            {"schema", schema_.value().to_text()}};
  }

  void expect_resumable(const std::string& checkpoint) const override {
    const Metadata stored = read_checkpoint(checkpoint).metadata;
    if (!is_of_ready_network(stored)) return;
    const std::string other =
        stored.at("loss") != loss_
            ? "loss"
            : schema_.value().difference(io::Schema::from_text(stored.at("schema")));
    if (other.empty()) return;
    throw Error(fmt::format(
        "{0} and this run differ in their {1}, so the data or the flags have changed. Give a new "
        "run another folder. To go on with changed data, read as it was in training, add "
        "--weights {0} --allow-new-data",
        checkpoint, other));
  }

  void export_onnx(const std::string& path) const override {
    onnx::export_network(network_, path, inputs(),
                         {{"output"}, fine_tune::export_metadata(loss_, schema_.value())});
  }

  io::NamedTensors predict(const io::Dataset& data) const override {
    inference::Config config;
    config.threads = flags_.threads;
    const inference::Predictor predictor = inference::create_predictor(config, network_, inputs());
    return {{"output", fine_tune::predict(predictor, data, batch_size()).front()}};
  }

  std::optional<Classes> classes() const override {
    if (loss_ == "mse") return std::nullopt;
    return Classes{schema_.value().classes, loss_ == "bce" ? std::optional(0.0) : std::nullopt};
  }

 private:
  void take_stored(const Metadata& stored) {
    if (!is_of_ready_network(stored)) return;
    const std::string& network = stored.at("network");
    // gpt and gpt-dropout have the same weights.
    if (network != flags_.name && !(workload_.text && network.starts_with("gpt"))) {
      throw Error(
          fmt::format("{} holds weights of {}, not of {}", flags_.weights, network, flags_.name));
    }
    const std::string& digits = stored.at("outputs");
    std::from_chars(digits.data(), digits.data() + digits.size(), outputs_);
    loss_ = stored.at("loss");
    schema_ = io::Schema::from_text(stored.at("schema"));
  }

  void expect_kind(const std::string& path, io::DataKind kind) const {
    const char* wanted = nullptr;
    if (workload_.text) {
      if (kind != io::DataKind::text && kind != io::DataKind::arrays)
        wanted = "a text file or an .npz";
    } else if (kind == io::DataKind::text) {
      wanted = "a folder of IDX files or images, an .npz, or a .csv or .tsv table";
    } else if (kind == io::DataKind::table && flags_.name != "mlp") {
      wanted = "images (mlp takes a table)";
    }
    if (wanted != nullptr)
      throw Error(fmt::format("{} needs {}, which {} is not", flags_.name, wanted, path));
  }

  void check_scaling(const io::Normalization& scaling) const {
    if (workload_.text) {
      throw UsageError(
          fmt::format("--mean and --std scale numbers, but {} reads text", flags_.name));
    }
    if (schema_ && (scaling.mean != schema_->scaling.mean || scaling.std != schema_->scaling.std)) {
      throw Error(
          "the weights were trained with another scaling, which they carry; drop --mean and --std");
    }
  }

  io::Data read(const std::string& path, const DataFlags& flags, io::Split split,
                bool labelled) const {
    expect_exists(path);
    const io::DataKind kind = io::data_kind(path);
    expect_kind(path, kind);
    io::DataOptions options{.labels = labelled ? fine_tune::labels_for(loss_) : io::Labels::none,
                            .label = flags.label,
                            .inputs = flags.columns,
                            .schema = schema_,
                            .split = split,
                            .as_images = !workload_.text && flags_.name != "mlp",
                            .standardize = kind == io::DataKind::table};
    if (options.schema && kind == io::DataKind::table && !flags.columns.empty())
      options.schema->columns = flags.columns;
    if (kind == io::DataKind::arrays && flags_.name == "mlp") {
      const io::Data plain = io::open_data(path, {.labels = options.labels,
                                                  .label = flags.label,
                                                  .inputs = flags.columns,
                                                  .schema = schema_});
      options.as_images = plain.dataset->sample(0)[0].shape().size() > 1;
    }
    options.scaling = scaling_of(flags);
    if (options.scaling) check_scaling(*options.scaling);
    return io::open_data(path, options);
  }

  models::ImageTask fitted(const Ints& sample) const {
    if (sample.size() == 3) return {sample[0], sample[1], sample[2], outputs_};
    return {1, 1, Tensor(sample, uint8).size(), outputs_};
  }

  std::vector<InputSpec> spec_of(const char* name, const Tensor& field) const {
    Shape shape(field.shape().begin(), field.shape().end());
    shape.insert(shape.begin(), -1);
    if (workload_.text) shape.back() = -1;
    return {{name, shape, field.dtype()}};
  }

  std::vector<InputSpec> inputs() const {
    return spec_of(workload_.text ? "ids" : "image", sample_[0]);
  }

  ModelFlags flags_;
  const Workload& workload_;
  std::string loss_ = "cross_entropy";
  /// The classes, or the numbers that the network predicts.
  std::int64_t outputs_ = 0;
  bool fits_outputs_ = true;
  std::optional<io::Schema> schema_;
  /// Of the first data.
  io::Fields sample_;
  nn::AnyLayer network_;
};

}  // namespace

std::unique_ptr<Task> ready_task(const Workload& workload, const ModelFlags& flags) {
  return std::make_unique<ReadyTask>(workload, flags);
}

}  // namespace oarlock::cli
