#include "task.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "oarlock/error.h"
#include "oarlock/lazy.h"
#include "oarlock/nn.h"
#include "oarlock/ops.h"

namespace oarlock::cli {
namespace {

bool reads_text(const Task& task) { return models::workload(task.network).text; }

void take_stored(const Metadata& stored, const std::string& path, Task& task) {
  for (const char* key : {"network", "loss", "outputs", "schema"}) {
    if (!stored.contains(key)) return;
  }
  const std::string& network = stored.at("network");
  // gpt and gpt-dropout have the same weights.
  if (network != task.network && !(reads_text(task) && network.starts_with("gpt"))) {
    throw Error(fmt::format("{} holds weights of {}, not of {}", path, network, task.network));
  }
  const std::string& digits = stored.at("outputs");
  std::from_chars(digits.data(), digits.data() + digits.size(), task.outputs);
  task.loss = stored.at("loss");
  task.schema = io::Schema::from_text(stored.at("schema"));
}

void expect_kind(const Task& task, const std::string& path, io::DataKind kind) {
  const char* wanted = nullptr;
  if (reads_text(task)) {
    if (kind != io::DataKind::text && kind != io::DataKind::arrays)
      wanted = "a text file or an .npz";
  } else if (kind == io::DataKind::text) {
    wanted = "a folder of IDX files or images, an .npz, or a .csv or .tsv table";
  } else if (kind == io::DataKind::table && task.network != "mlp") {
    wanted = "images (mlp takes a table)";
  }
  if (wanted != nullptr)
    throw Error(fmt::format("{} needs {}, which {} is not", task.network, wanted, path));
}

std::optional<io::Normalization> scaling_of(const Task& task, const DataFlags& flags) {
  if (flags.mean.empty() && flags.std.empty()) return std::nullopt;
  if (reads_text(task)) {
    throw UsageError(
        fmt::format("--mean and --std scale numbers, but {} reads text", task.network));
  }
  io::Normalization scaling;
  if (!flags.mean.empty()) scaling.mean = flags.mean;
  if (!flags.std.empty()) scaling.std = flags.std;
  if (task.schema &&
      (scaling.mean != task.schema->scaling.mean || scaling.std != task.schema->scaling.std)) {
    throw Error(
        "the weights were trained with another scaling, which they carry; drop --mean and --std");
  }
  return scaling;
}

io::Labels labels_of(const Task& task) {
  if (task.loss == "cross_entropy") return io::Labels::classes;
  return task.loss == "bce" ? io::Labels::binary : io::Labels::values;
}

models::ImageTask fitted(const Task& task, const Ints& sample) {
  if (sample.size() == 3) return {sample[0], sample[1], sample[2], task.outputs};
  return {1, 1, Tensor(sample, uint8).size(), task.outputs};
}

// The labels of a regression come as [N] or [N, K], in any dtype.
nn::Lambda with_label_like_output(const nn::AnyLayer& loss) {
  return {"Loss", [loss](const Variable& output, const Variable& label) {
            return loss(output, reshape(cast(label, float32), output.shape()));
          }};
}

}  // namespace

Metadata Task::to_metadata() const {
  return {{"network", network},
          {"loss", loss},
          {"outputs", std::to_string(outputs)},
          {"schema", schema.value().to_text()}};
}

Task Task::of(const ModelFlags& flags) {
  Task task{.network = flags.name};
  if (!flags.weights.empty())
    take_stored(read_checkpoint(flags.weights).metadata, flags.weights, task);
  if (!flags.loss.empty()) task.loss = flags.loss;
  if (reads_text(task) && task.loss != "cross_entropy") {
    throw UsageError(fmt::format("{} predicts bytes, so its loss is cross_entropy", task.network));
  }
  return task;
}

io::Data open_data(Task& task, const std::string& path, const DataFlags& flags, io::Split split,
                   bool labelled) {
  if (!std::filesystem::exists(path))
    throw Error(fmt::format("there is no file or folder {}", path));
  const io::DataKind kind = io::data_kind(path);
  expect_kind(task, path, kind);
  io::DataOptions options{.labels = labelled ? labels_of(task) : io::Labels::none,
                          .label = flags.label,
                          .schema = task.schema,
                          .scaling = scaling_of(task, flags),
                          .split = split,
                          .as_images = !reads_text(task) && task.network != "mlp",
                          .standardize = kind == io::DataKind::table};
  io::Data data = io::open_data(path, options);
  io::Fields sample = data.dataset->sample(0);
  if (kind == io::DataKind::arrays && task.network == "mlp" && sample[0].shape().size() > 1) {
    options.as_images = true;
    data = io::open_data(path, options);
  }
  if (sample.size() != (labelled ? 2 : 1)) {
    throw Error(
        fmt::format("{} takes one input, but {} has {} arrays", task.network, path, sample.size()));
  }
  for (const std::string& note : data.notes) fmt::print(stderr, "{}\n", note);
  if (!task.schema) task.schema = data.schema;
  if (task.outputs == 0 && labelled)
    task.outputs = task.loss == "cross_entropy" ? data.classes : sample[1].size();
  return data;
}

Model make_model(const Task& task, const io::Dataset& data, const ModelFlags& flags) {
  const models::Workload& workload = models::workload(task.network);
  const io::Fields sample = data.sample(0);
  const auto spec_of = [&](const char* name, const Tensor& field) {
    Shape shape(field.shape().begin(), field.shape().end());
    shape.insert(shape.begin(), -1);
    if (workload.text) shape.back() = -1;
    return std::vector{InputSpec{name, shape, field.dtype()}};
  };
  if (!workload.text && task.outputs < 1) {
    throw Error(
        "cannot tell how many outputs the network has: the labels are no classes, or the "
        "weights were not saved by oarlock train");
  }
  const LazyGuard lazy;  // what the file supplies is never initialised
  const Model model(workload.network(fitted(task, sample[0].shape())),
                    spec_of(workload.text ? "ids" : "image", sample[0]),
                    sample.size() > 1 ? spec_of("label", sample[1]) : std::vector<InputSpec>());
  lazy.close();
  if (flags.weights.empty()) return model;
  ModelLoadOptions options{.reset_optimizer = true};
  if (!flags.layout.empty()) options.layout = parse_weight_layout(flags.layout);
  model.load(flags.weights, options);
  return model;
}

std::int64_t batch_size_of(const ModelFlags& flags) {
  return flags.batch_size.value_or(models::workload(flags.name).batch_shape.front());
}

PrepareOptions preparation(const Task& task, const ModelFlags& flags) {
  PrepareOptions options{.place = CPUPlace(flags.threads)};
  if (task.loss == "cross_entropy") {
    options.loss = nn::CrossEntropyLoss();
    options.metrics = {metric::Accuracy({1}, "accuracy")};
  } else {
    options.loss = task.loss == "mse" ? with_label_like_output(nn::MSELoss())
                                      : with_label_like_output(nn::BCEWithLogitsLoss());
  }
  return options;
}

}  // namespace oarlock::cli
