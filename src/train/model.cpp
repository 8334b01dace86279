#include "oarlock/model.h"

#include <algorithm>

#include "base/error.h"
#include "base/ints.h"
#include "formats/described_network.h"
#include "formats/shards.h"
#include "ir/graph.h"
#include "oarlock/onnx/load.h"
#include "onnx/export/eval_graph.h"
#include "train/evaluation.h"
#include "train/option_checks.h"
#include "train/parameter_values.h"
#include "train/ranks.h"
#include "train/snapshot.h"

namespace oarlock {
namespace {

using train::ProgramKind;
using train::Session;

/// Keeps a callback's own evaluations out of the metrics of the epoch in progress.
template <class Action>
auto with_fresh_metrics(Session& session, Action action) {
  const bool is_fitting = session.run().is_fitting();
  const StateDict of_epoch = is_fitting ? session.metrics().state_dict() : StateDict();
  session.metrics().reset();
  auto result = action();
  if (is_fitting) session.metrics().set_state_dict(of_epoch);
  return result;
}

template <class Options>
train::DistributedLoader distributed_loader(const DataSource& data, const char* what,
                                            const Options& options) {
  train::check_loading({&data}, options.batch_size, options.num_workers);
  return {train::loader_of(data, what,
                           {.batch_size = options.batch_size, .num_workers = options.num_workers}),
          what};
}

/// Runs a program in this process alone, even under a launcher.
std::vector<Tensor> run_locally(Session& session, ProgramKind kind, const train::Batch& batch) {
  session.programs().infer_specs(batch, kind != ProgramKind::test);
  return session.programs().run(kind, batch);
}

BatchResult result_of(const Session& session, const train::LossValues& losses) {
  BatchResult result{.metrics = session.metrics().logs()};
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

void export_network(const train::ModelDefinition& model, const std::string& path,
                    const Metadata& metadata) {
  train::initialize_missing(model.network->named_state());
  if (const auto* described = formats::as_described(model.network)) {
    return described->export_onnx(onnx::file_of(path), metadata);
  }
  // A network that was loaded from ONNX declares its inputs more exactly than the batches show
  // them.
  const bool is_loaded = dynamic_cast<const onnx::Network*>(&*model.network) != nullptr;
  onnx::export_network(
      model.network, onnx::file_of(path),
      is_loaded && !model.inputs.declared() ? std::vector<InputSpec>() : model.inputs.specs(),
      {.metadata = metadata});
}

std::string file_of(const std::string& path) {
  if (path.empty() || path.ends_with('/')) fail("'{}' lacks a file name", path);
  return path.ends_with(".safetensors") ? path : path + ".safetensors";
}

/// `save("a")` writes a.safetensors, so that file is preferred to a folder called a.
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
  const Session::Guard guard(*session_);
  session_->prepare(options);
}

Logs Model::evaluate(const DataSource& eval_data, const EvaluateOptions& options) const {
  const Session::Guard guard(*session_);
  const train::DistributedLoader loader = distributed_loader(eval_data, "eval_data", options);
  const std::int64_t steps = std::min(loader.steps(), options.num_iters.value_or(loader.steps()));
  train::expect_positive("num_iters", steps);
  train::CallbackList list(options.callbacks, {.model = this,
                                               .eval_steps = steps,
                                               .log_freq = options.log_freq,
                                               .verbose = options.verbose,
                                               .updates = session_->run().updates()});
  return with_fresh_metrics(
      *session_, [&] { return train::evaluate(*session_, loader, list).value_or(Logs()); });
}

std::vector<std::vector<Tensor>> Model::predict(const DataSource& test_data,
                                                const PredictOptions& options) const {
  const Session::Guard guard(*session_);
  const train::DistributedLoader loader = distributed_loader(test_data, "test_data", options);
  train::CallbackList list(
      options.callbacks, {.model = this, .eval_steps = loader.steps(), .verbose = options.verbose});
  std::vector<std::vector<Tensor>> outputs = train::predict(*session_, loader, list);
  if (options.stack_outputs) {
    for (std::vector<Tensor>& batches : outputs) batches = {stacked(batches)};
  }
  return outputs;
}

BatchResult Model::train_batch(const std::vector<Tensor>& inputs, const std::vector<Tensor>& labels,
                               bool update) const {
  const Session::Guard guard(*session_);
  if (session_->run().is_fitting()) fail("a callback cannot call train_batch");
  const auto schedule = optimizer().schedule();
  session_->metrics().reset();
  BatchResult result = result_of(*session_, session_->train({inputs, labels}, update));
  if (update && schedule) schedule->step();
  if (update) session_->run().saved_files().on_unsaved_update();
  return result;
}

BatchResult Model::eval_batch(const std::vector<Tensor>& inputs,
                              const std::vector<Tensor>& labels) const {
  const Session::Guard guard(*session_);
  return with_fresh_metrics(*session_, [&] {
    const std::vector<Tensor> results = run_locally(*session_, ProgramKind::eval, {inputs, labels});
    return result_of(*session_, session_->record_results(ProgramKind::eval, results));
  });
}

std::vector<Tensor> Model::predict_batch(const std::vector<Tensor>& inputs) const {
  const Session::Guard guard(*session_);
  return run_locally(*session_, ProgramKind::test, {inputs});
}

void Model::stop_training() const noexcept { session_->run().request_stop(); }

void Model::save_and_stop() const noexcept { session_->run().request_interrupt(); }

void Model::save(const std::string& path, const ModelSaveOptions& options) const {
  const Session::Guard guard(*session_);
  if (!options.training) {
    session_->divergence().run();
    if (train::is_first_rank()) export_network(session_->model(), path, options.metadata);
    return;
  }
  const std::string file = file_of(path);
  formats::expect_free_keys(network(), options.metadata);
  const train::Snapshot snapshot = session_->snapshot();
  if (train::is_first_rank()) {
    train::save_snapshot(snapshot, file, formats::with_description(network(), options.metadata));
  }
}

std::vector<std::string> Model::load(const std::string& path,
                                     const ModelLoadOptions& options) const {
  const Session::Guard guard(*session_);
  const Checkpoint file = train::read_on_first_rank(file_to_load(path));
  // With skip_mismatch the weights only start another training, which keeps its own description.
  const auto* described = options.skip_mismatch ? nullptr : formats::as_described(network());
  std::vector<std::string> skipped;
  const auto restore = [&] { skipped = session_->restore(file, options); };
  described == nullptr ? restore() : described->load(file, restore);
  NamedParameters loaded = formats::saved_state(*network());
  std::erase_if(loaded,
                [&](const auto& item) { return std::ranges::count(skipped, item.first) > 0; });
  session_->run().add_loaded_weights(train::checksums_of(loaded));
  return skipped;
}

CompileReport Model::train_report() const {
  const Session::Guard guard(*session_);
  return session_->programs().train_report();
}

std::vector<std::string> Model::output_names() const {
  const Session::Guard guard(*session_);
  std::vector<std::string> names;
  const Variables& outputs = session_->programs().get(ProgramKind::test).outputs;
  for (const Variable& output : outputs) {
    // A generated name ends in the value's number, which any edit of the network may change.
    const std::string name = output.name();
    const bool is_generated = name.ends_with(fmt::format("_{}", ir::Access::id(output)));
    const std::string plain =
        outputs.size() == 1 ? "output" : fmt::format("output_{}", names.size());
    names.push_back(is_generated ? plain : name);
  }
  return names;
}

const nn::AnyLayer& Model::network() const { return session_->model().network; }

const optimizer::Optimizer& Model::optimizer() const { return session_->model().optimizer(); }

}  // namespace oarlock
