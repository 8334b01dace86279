#include "train/session.h"

#include <optional>

#include "base/error.h"
#include "comm/launcher.h"
#include "formats/described_network.h"

namespace oarlock::train {

Session::Guard::Guard(Session& session)
    : lock_(session.mutex_, std::try_to_lock), scope_(session.scope_) {
  if (!lock_) fail("another thread is using this model");
}

Session::Session(const nn::AnyLayer& network, const std::vector<InputSpec>& inputs,
                 const std::vector<InputSpec>& labels)
    : programs_({.network = network,
                 .inputs = {"input", inputs},
                 .labels = {"label", labels},
                 .seed = draw_seed()}) {
  if (!network.defined()) fail("a Model needs a network");
}

void Session::prepare(const PrepareOptions& options) {
  if (options.optimizer.defined() && options.loss.layers.empty()) {
    fail("prepare: an optimizer needs a loss");
  }
  if (options.replicas < 1) fail("replicas must be positive, not {}", options.replicas);
  if (options.replicas > 1 && !options.optimizer.defined()) {
    fail("prepare: replicas only share training batches, so they need an optimizer");
  }
  MetricList(options).expect_distinct_names();
  programs_.prepare(options);
  const auto* described = formats::as_described(model().network);
  if (described != nullptr && model().has_optimizer()) {
    run_.add_source_weights(described->begin_training());
  }
  loader_.on_prepare();
}

LossValues Session::train(const Batch& batch, bool update) {
  comm::expect_joinable_launcher();
  programs_.infer_specs(batch, true);
  ranks_.agree_on_definition();
  const ProgramKind kind = programs_.select_training_program(update);
  loader_.on_optimizer_state_created();
  run_.saved_files().on_training_step();
  divergence_.invalidate();
  LossValues losses = record_results(kind, ranks_.train_step(kind, batch));
  // A step that was refused has thrown by now, so the accumulated gradients stay.
  if (update) programs_.end_accumulation();
  return losses;
}

LossValues Session::record_results(ProgramKind kind, const std::vector<Tensor>& results) {
  const ModelProgram& program = programs_.get(kind);
  metrics().update(program, results);
  return program.losses_in(results);
}

Snapshot Session::snapshot() {
  divergence_.run();
  Snapshot snapshot = take_snapshot(model(), run_);
  loader_.add_deferred_to(snapshot);
  return snapshot;
}

std::vector<std::string> Session::restore(const Checkpoint& file, const ModelLoadOptions& options) {
  std::vector<std::string> skipped = loader_.load(file, options);
  programs_.drop_gradients();
  divergence_.set_batch(std::nullopt);
  return skipped;
}

}  // namespace oarlock::train
