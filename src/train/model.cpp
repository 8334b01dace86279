#include "oarlock/model.h"

#include <algorithm>

#include "base/error.h"
#include "base/ints.h"
#include "formats/described_network.h"
#include "formats/shards.h"
#include "oarlock/onnx/load.h"
#include "onnx/export/eval_graph.h"
#include "train/evaluation.h"
#include "train/option_checks.h"
#include "train/ranks.h"
#include "train/snapshot.h"

namespace oarlock {
namespace {

using train::Session;

/// Keeps a callback's own evaluations out of the metrics of the epoch in progress.
template <class Action>
auto with_fresh_metrics(const Session& session, Action action) {
  const StateDict aside = session.fitting ? session.metric_state() : StateDict();
  session.reset_metrics();
  auto result = action();
  if (session.fitting) session.set_metric_state(aside);
  return result;
}

template <class Options>
train::Feeder feeder_of(const DataSource& data, const char* what, const Options& options) {
  train::check_loading({&data}, options.batch_size, options.num_workers);
  return {train::loader_of(data, what,
                           {.batch_size = options.batch_size, .num_workers = options.num_workers}),
          what};
}

BatchResult result_of(const Session& session, const train::LossValues& losses) {
  BatchResult result{.metrics = session.metric_logs()};
  for (const train::LossValue& loss : losses) result.losses.push_back(loss.value);
  return result;
}

Tensor stacked(const std::vector<Tensor>& batches) {
  const auto row_shape = [](const Tensor& batch) {
    return Ints(batch.shape().begin() + (batch.shape().empty() ? 0 : 1), batch.shape().end());
  };
  Ints shape = row_shape(batches.front());
  std::int64_t rows = 0;
  for (const Tensor& batch : batches) {
    if (row_shape(batch) != shape) {
      fail("stack_outputs: batches of {} and {} cannot be joined",
           to_string(batches.front().shape()), to_string(batch.shape()));
    }
    rows += batch.shape().empty() ? 1 : batch.shape().front();
  }
  shape.insert(shape.begin(), rows);
  Tensor whole = Tensor::uninitialized(shape, batches.front().dtype());
  auto* next = static_cast<std::byte*>(whole.data());
  for (const Tensor& batch : batches) {
    next = std::copy_n(static_cast<const std::byte*>(batch.data()), batch.bytes(), next);
  }
  return whole;
}

void export_network(const train::Blueprint& blueprint, const std::string& path,
                    const Metadata& metadata) {
  std::vector<ir::SlotPtr> slots;
  for (const auto& entry : blueprint.network->named_state())
    slots.push_back(ir::Access::slot(entry.second));
  train::initialize_missing(slots);
  if (const auto* described = formats::as_described(blueprint.network)) {
    return described->export_onnx(onnx::file_of(path), metadata);
  }
  // A loaded network knows its inputs better than the batches tell.
  const bool is_loaded = dynamic_cast<const onnx::Network*>(&*blueprint.network) != nullptr;
  onnx::export_network(blueprint.network, onnx::file_of(path),
                       is_loaded && !blueprint.inputs.declared() ? std::vector<InputSpec>()
                                                                 : blueprint.inputs.specs(),
                       {.metadata = metadata});
}

std::string file_of(const std::string& path) {
  if (path.empty() || path.ends_with('/')) fail("'{}' lacks a file name", path);
  return path.ends_with(".safetensors") ? path : path + ".safetensors";
}

/// `save("a")` writes a.safetensors, which therefore goes before a folder called a.
std::string file_to_load(const std::string& path) {
  std::error_code absent;
  const bool is_sharded = std::filesystem::is_directory(path, absent) ||
                          (formats::is_shard_index(path) && std::filesystem::exists(path, absent));
  return is_sharded && !std::filesystem::exists(path + ".safetensors", absent) ? path
                                                                               : file_of(path);
}

}  // namespace

Model::Model(const nn::AnyLayer& network, const std::vector<InputSpec>& inputs,
             const std::vector<InputSpec>& labels)
    : session_(std::make_shared<Session>(network, inputs, labels)) {}

void Model::prepare(const PrepareOptions& options) const {
  const Session::Entry entry(*session_);
  session_->prepare(options);
}

Logs Model::evaluate(const DataSource& eval_data, const EvaluateOptions& options) const {
  const Session::Entry entry(*session_);
  const train::Feeder feeder = feeder_of(eval_data, "eval_data", options);
  const std::int64_t steps = std::min(feeder.steps(), options.num_iters.value_or(feeder.steps()));
  train::expect_positive("num_iters", steps);
  train::CallbackList list(options.callbacks, {.model = this,
                                               .eval_steps = steps,
                                               .log_freq = options.log_freq,
                                               .verbose = options.verbose,
                                               .updates = session_->updates});
  return with_fresh_metrics(
      *session_, [&] { return train::evaluate(*session_, feeder, list).value_or(Logs()); });
}

std::vector<std::vector<Tensor>> Model::predict(const DataSource& test_data,
                                                const PredictOptions& options) const {
  const Session::Entry entry(*session_);
  const train::Feeder feeder = feeder_of(test_data, "test_data", options);
  train::CallbackList list(
      options.callbacks, {.model = this, .eval_steps = feeder.steps(), .verbose = options.verbose});
  std::vector<std::vector<Tensor>> outputs = train::predict(*session_, feeder, list);
  if (options.stack_outputs) {
    for (std::vector<Tensor>& batches : outputs) batches = {stacked(batches)};
  }
  return outputs;
}

BatchResult Model::train_batch(const std::vector<Tensor>& inputs, const std::vector<Tensor>& labels,
                               bool update) const {
  const Session::Entry entry(*session_);
  if (session_->fitting) fail("a callback cannot call train_batch");
  const auto schedule = optimizer().schedule();
  session_->reset_metrics();
  BatchResult result = result_of(*session_, session_->train({inputs, labels}, update));
  if (update && schedule) schedule->step();
  if (update) session_->trained_apart = true;
  return result;
}

BatchResult Model::eval_batch(const std::vector<Tensor>& inputs,
                              const std::vector<Tensor>& labels) const {
  const Session::Entry entry(*session_);
  return with_fresh_metrics(
      *session_, [&] { return result_of(*session_, session_->evaluate({inputs, labels})); });
}

std::vector<Tensor> Model::predict_batch(const std::vector<Tensor>& inputs) const {
  const Session::Entry entry(*session_);
  return session_->predict({inputs});
}

void Model::stop_training() const noexcept { session_->stop_wanted = true; }

void Model::save_and_stop() const noexcept { session_->interrupt_wanted = true; }

void Model::save(const std::string& path, const ModelSaveOptions& options) const {
  const Session::Entry entry(*session_);
  if (!options.training) {
    session_->check_health();
    if (train::is_first_rank()) export_network(session_->blueprint(), path, options.metadata);
    return;
  }
  const std::string file = file_of(path);
  formats::expect_free_keys(network(), options.metadata);
  const StateDict values = train::snapshot(*session_);
  if (train::is_first_rank()) {
    oarlock::save(values, file, formats::with_description(network(), options.metadata));
  }
}

std::vector<std::string> Model::load(const std::string& path,
                                     const ModelLoadOptions& options) const {
  const Session::Entry entry(*session_);
  const Checkpoint file = train::read_on_first_rank(file_to_load(path));
  // Weights that need not fit are a start for other training, with a description of its own.
  const auto* described = options.skip_mismatch ? nullptr : formats::as_described(network());
  std::vector<std::string> skipped;
  const auto restore = [&] { skipped = train::restore(*session_, file, options); };
  described == nullptr ? restore() : described->load(file, restore);
  NamedParameters loaded = network()->named_state();
  std::erase_if(loaded,
                [&](const auto& item) { return std::ranges::count(skipped, item.first) > 0; });
  for (const auto& [name, checksum] : train::checksums_of(loaded)) session_->base[name] = checksum;
  return skipped;
}

CompileReport Model::train_report() const {
  const Session::Entry entry(*session_);
  return session_->train_report();
}

std::vector<std::string> Model::output_names() const {
  const Session::Entry entry(*session_);
  return session_->output_names();
}

const nn::AnyLayer& Model::network() const { return session_->blueprint().network; }

const optimizer::Optimizer& Model::optimizer() const { return session_->optimizer(); }

}  // namespace oarlock
