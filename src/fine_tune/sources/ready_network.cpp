// The ready networks as a model source. Each is built to suit its data.

#include <algorithm>

#include "base/error.h"
#include "base/ints.h"
#include "fine_tune/metadata.h"
#include "fine_tune/source.h"
#include "models/workloads.h"
#include "oarlock/lazy.h"

namespace oarlock::fine_tune {
namespace {

using io::DataKind;
using models::Workload;

class ReadyNetwork : public Source {
 public:
  ReadyNetwork(const Workload& workload, const SourceRequest& request)
      : workload_(workload), has_weights_(!request.options.weights.empty()) {
    const Checkpoint& weights = request.weights;
    if (!describes_data(weights) || !weights.metadata.contains("network")) return;
    const std::string& network = weights.metadata.at("network");
    // gpt and gpt-dropout have the same weights.
    if (network != workload.name && !(workload.text && network.starts_with("gpt"))) {
      fail("{} holds weights of {}, not of {}", origin_of_head(request.options), network,
           workload.name);
    }
    saved_outputs_ = count_at(weights.metadata, "outputs");
    const auto first = weights.tensors.find(network == "tabular" ? "heights" : "0.weight");
    if (takes_rows() && first != weights.tensors.end() && first->second.shape().size() == 2) {
      saved_row_ = {first->second.shape().front()};
    }
  }

  ModelInfo info(Notes& /*notes*/) const override {
    ModelInfo info{.name = workload_.name,
                   .waits_for_data = true,
                   .takes_head = false,
                   .defaults = {.batch_size = workload_.batch_shape.front(),
                                .optimizer = workload_.optimizer,
                                .learning_rate = workload_.learning_rate,
                                .adam_rate = 1e-3}};
    if (workload_.text) {
      for (const DataKind kind : {DataKind::idx, DataKind::images, DataKind::table})
        info.refused_data[kind] = "a text file or an .npz";
      info.longest = workload_.batch_shape.back();
      info.predicts_bytes = true;
      return info;
    }
    info.refused_data[DataKind::text] =
        "a folder of IDX files or images, an .npz, or a .csv or .tsv table";
    if (!takes_rows()) info.refused_data[DataKind::table] = "images (mlp takes a table)";
    info.image_arrays = {.least_rank = takes_rows() ? 3U : 1U};
    info.standardizes = true;
    return info;
  }

  Body body(const DataSpec& spec, const std::optional<DataShape>& data, Notes& /*notes*/) override {
    const Ints sample = data ? data->sample : usual_sample(spec);
    const std::int64_t outputs = count_outputs(data);
    Shape shape(sample.begin(), sample.end());
    shape.insert(shape.begin(), -1);
    if (workload_.text) shape.back() = -1;
    const DType usual_dtype = workload_.text ? int64 : float32;

    // What a file supplies is never initialised.
    const LazyGuard lazy;
    Body body{
        .inputs = {{workload_.text ? "ids" : "image", shape, data ? data->dtype : usual_dtype}},
        .layer = workload_.network(sample.size() == 3
                                       ? models::ImageTask{sample[0], sample[1], sample[2], outputs}
                                       : models::ImageTask{1, 1, element_count(sample), outputs}),
        .metadata = {{"network", workload_.name}, {"outputs", std::to_string(outputs)}}};
    if (has_weights_) body.stored = body.layer->named_state();
    return body;
  }

 private:
  bool takes_rows() const { return !workload_.text && workload_.batch_shape.size() == 2; }

  /// Without data: what the weights were trained on, or else the benchmark's.
  Ints usual_sample(const DataSpec& spec) const {
    if (spec.schema && !spec.schema->image_shape.empty()) return spec.schema->image_shape;
    if (!saved_row_.empty()) return saved_row_;
    return {workload_.batch_shape.begin() + 1, workload_.batch_shape.end()};
  }

  std::int64_t count_outputs(const std::optional<DataShape>& data) const {
    if (saved_outputs_ > 0) return saved_outputs_;
    const bool labelled = data && data->outputs;
    if (workload_.text || (!labelled && !has_weights_)) return workload_.task.classes;
    if (labelled && *data->outputs > 0) return *data->outputs;
    fail(
        "cannot tell how many outputs the network has: the labels are no classes, or the weights "
        "were not saved by oarlock train");
  }

  const Workload& workload_;
  bool has_weights_;
  /// Of the weights, as far as their file says.
  std::int64_t saved_outputs_ = 0;
  Ints saved_row_;
};

}  // namespace

std::unique_ptr<Source> open_ready_network(const SourceRequest& request) {
  // The automatic recipe trains `tabular` where the user has named `mlp`.
  const bool is_tabular = text_at(request.weights.metadata, "network") == "tabular" ||
                          text_at(request.resumed.metadata, "network") == "tabular";
  const Workload* workload =
      models::find_workload(request.name == "mlp" && is_tabular ? "tabular" : request.name);
  return workload == nullptr ? nullptr : std::make_unique<ReadyNetwork>(*workload, request);
}

std::vector<std::string> ready_networks() {
  std::vector<std::string> names;
  for (const Workload& workload : models::workloads()) names.push_back(workload.name);
  return names;
}

}  // namespace oarlock::fine_tune
