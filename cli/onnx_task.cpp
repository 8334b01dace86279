// The task of an ONNX file.

#include <algorithm>
#include <cmath>

#include "console.h"
#include "files.h"
#include "options.h"
#include "task.h"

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

  std::vector<std::string> external_data() const override {
    const auto& files = tuner_.original().files();
    return {files.begin() + 1, files.end()};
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
  std::vector<std::string> doubts() const override { return tuner_.doubts(); }
  Metadata checkpoint_metadata() const override { return tuner_.checkpoint_metadata(); }
  /// `fit` does, for the network of a tuner.
  void expect_resumable(const std::string&) const override {}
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
    const bool features = flags_.classes == 0 && !(flags_.output + flags_.pool).empty() &&
                          tuner_.activation().empty();
    if (features || tuner_.loss() == "mse") return std::nullopt;
    Classes classes{.names = tuner_.class_names()};
    const std::string& activation = tuner_.activation();
    if (tuner_.loss() == "bce") {
      classes.threshold = activation.empty()              ? 0
                          : activation.starts_with("Log") ? std::log(0.5)
                                                          : 0.5;
    }
    return classes;
  }

 private:
  ModelFlags flags_;
  fine_tune::Tuner tuner_;
};

}  // namespace

std::unique_ptr<Task> onnx_task(const ModelFlags& flags) {
  return std::make_unique<OnnxTask>(flags);
}

}  // namespace oarlock::cli
