#include "train/session.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <utility>

#include "base/error.h"
#include "comm/launcher.h"
#include "formats/described_network.h"
#include "ir/graph.h"
#include "oarlock/data_parallel.h"
#include "runtime/memory_need.h"
#include "train/ranks.h"
#include "train/snapshot.h"
#include "train/state_parts.h"

namespace oarlock::train {
namespace {

bool all_finite(const Tensor& tensor) {
  const auto finite = [](auto x) { return std::isfinite(x); };
  if (tensor.dtype() == float32) return std::ranges::all_of(tensor.span<const float>(), finite);
  if (!is_floating(tensor.dtype())) return true;
  return std::ranges::all_of(tensor.converted(float64).span<const double>(), finite);
}

void check_metric_names(const PrepareOptions& options) {
  std::set<std::string> names = {"loss"};
  for (const auto& metric : options.metrics) {
    for (const std::string& name : metric->names()) {
      if (!names.insert(name).second) fail("two results are called '{}': name the metric", name);
    }
  }
}

std::string metric_prefix(const metric::Metric& metric) {
  const std::vector<std::string> names = metric.names();
  return (names.empty() ? "" : names.front()) + ".";
}

/// Whether training leaves some of the optimizer's state with other ranks, or in parts with all.
bool scatters_state(const PrepareOptions& options) {
  if (options.build_strategy.reduce_strategy == BuildStrategy::ReduceStrategy::Reduce) return true;
  const auto counts_a_merge = [](const auto& entry) { return entry.first == "merged_batches"; };
  return options.optimizer.defined() &&
         std::ranges::any_of(options.optimizer.shared_state(), counts_a_merge);
}

}  // namespace

LossValues losses_in(const Stage& stage, const std::vector<Tensor>& results) {
  auto next = results.begin();
  LossValues losses;
  for (const LossTerm& term : stage.losses) {
    losses.push_back({.value = (next++)->item(), .denominator = term.weight.denominator});
    if (term.weight.count.defined()) losses.back().weight = (next++)->item();
    if (term.weight.offset.defined()) losses.back().offset = (next++)->item();
  }
  return losses;
}

Session::Entry::Entry(Session& session)
    : lock_(session.mutex_, std::try_to_lock), scope_(session.scope_) {
  if (!lock_) fail("another thread is using this model");
}

Session::Session(const nn::AnyLayer& network, const std::vector<InputSpec>& inputs,
                 const std::vector<InputSpec>& labels)
    : blueprint_{.network = network,
                 .inputs = {"input", inputs},
                 .labels = {"label", labels},
                 .seed = draw_seed()} {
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
  check_metric_names(options);
  executor_ = Executor(options.place);
  PrepareOptions prepared = options;
  if (options.amp_configs && options.optimizer.defined()) {
    const optimizer::Optimizer& decorated = amp::decorate(options.optimizer, *options.amp_configs);
    prepared.optimizer = decorated;
  }
  blueprint_.prepared = prepared;
  first_rate_ = options.optimizer.defined() ? options.optimizer.get_lr() : 0;
  const auto* described = formats::as_described(blueprint_.network);
  if (described != nullptr && options.optimizer.defined()) base.merge(described->base_checksums());
  has_optimizer_state_ = false;
  trainable_.clear();
  drop_gradients();
  discard_programs();
  merge_.reset();
  if (waiting) restore_settings(*this, waiting->values);
}

void Session::discard_programs() {
  for (auto& program : programs_) program.reset();
  settled_ = false;
}

void Session::set_seed(std::uint64_t seed) {
  if (std::exchange(blueprint_.seed, seed) != seed) discard_programs();
}

void Session::drop_gradients() {
  if (!std::exchange(gradients_pending_, false)) return;
  programs_[kMerge].reset();
  merge_.reset();
}

const optimizer::Optimizer& Session::optimizer() const {
  if (!blueprint_.prepared.optimizer.defined()) {
    fail("the model has no optimizer: give one to prepare, with a loss");
  }
  return blueprint_.prepared.optimizer;
}

Batch Session::split(const Share& share, bool labelled) const {
  const io::Fields& fields = share.fields;
  const Signature& inputs = blueprint_.inputs;
  const Signature& labels = blueprint_.labels;
  std::size_t count = inputs.specs().size();
  if (!inputs.declared() && (labelled || count == 0)) {
    const std::size_t last = labels.declared() ? labels.specs().size() : 1;
    count = fields.size() > last ? fields.size() - last : 1;
  }
  const auto middle = fields.begin() + static_cast<std::ptrdiff_t>(std::min(count, fields.size()));
  return {{fields.begin(), middle}, {middle, labelled ? fields.end() : middle}, share.idle};
}

void Session::follow(const Batch& batch, bool labelled) {
  const bool new_inputs = blueprint_.inputs.follow(batch.inputs);
  const bool new_labels =
      labelled && blueprint_.labels.follow(batch.labels, blueprint_.inputs.precision());
  if (new_inputs || new_labels) discard_programs();
}

void Session::follow_freezing() {
  std::vector<bool> now;
  for (const auto& entry : blueprint_.named_state()) now.push_back(entry.second.attr().trainable);
  const std::vector<bool> modes = training_modes(*blueprint_.network);
  now.insert(now.end(), modes.begin(), modes.end());
  if (now == trainable_) return;
  trainable_ = std::move(now);
  for (const Use use : {kTrain, kMerge, kProbe}) programs_.at(use).reset();
}

Stage Session::build(Use use) {
  switch (use) {
    case kTrain:
      return build_train(blueprint_, optimizer());
    case kMerge:
      if (!merge_) merge_.emplace(optimizer(), 1);
      return build_train(blueprint_, *merge_);
    case kProbe:
      return without_changes(compiled(trained_).stage);
    case kEval:
      return build_eval(blueprint_);
    default:
      return build_test(blueprint_);
  }
}

Session::Compiled& Session::compiled(Use use) {
  std::optional<Compiled>& entry = programs_.at(use);
  if (entry) return *entry;
  const Stage stage = build(use);
  if (use == kTrain || use == kMerge) {
    if (waiting) restore_optimizer(*this, waiting->values, waiting->skip_mismatch);
    waiting.reset();
    has_optimizer_state_ = true;
    for (const ir::SlotPtr& slot : slots_of(stage.program, ir::kWrite)) written_.insert(slot->name);
  }
  return entry.emplace(Compiled{stage, compile(use, stage), stage.fetches()});
}

bool Session::is_data_parallel(Use use) const {
  return (use == kTrain || use == kMerge) &&
         (blueprint_.prepared.replicas > 1 || has_other_ranks());
}

CompiledProgram Session::compile(Use use, const Stage& stage) const {
  const PrepareOptions& prepared = blueprint_.prepared;
  CompiledProgram program(stage.program, prepared.build_strategy);
  if (!is_data_parallel(use)) return program;
  const InputSpec& first = blueprint_.inputs.specs().at(0);
  if (first.shape.empty() || !is_free(first.shape.front())) {
    fail("replicas and ranks share each batch, so the first size of '{}' must be free", first.name);
  }
  // Places without a thread count divide the executor's threads.
  const std::vector places(prepared.replicas, Place{.backend = prepared.place.backend});
  return program.with_data_parallel({.loss_name = stage.objective.name(), .places = places});
}

bool Session::create_optimizer_state() {
  if (!has_optimizer_state_ && blueprint_.prepared.optimizer.defined() &&
      blueprint_.inputs.known() && blueprint_.labels.known()) {
    compiled(kTrain);
  }
  return has_optimizer_state_;
}

Feed Session::ready_to_run(Use use, const Batch& batch) {
  Feed feed;
  blueprint_.inputs.bind(batch.inputs, feed, batch.idle);
  if (use != kTest) blueprint_.labels.bind(batch.labels, feed, batch.idle);
  Compiled& entry = compiled(use);
  if (entry.initialized) return feed;
  runtime::expect_room(executor_, entry.program, feed, entry.fetches, scope_);
  initialize_missing(slots_of(entry.stage.program, ir::kRead));
  entry.initialized = true;
  return feed;
}

std::vector<Tensor> Session::run(Use use, const Batch& batch) {
  const Feed feed = ready_to_run(use, batch);
  const Compiled& entry = compiled(use);
  return executor_.run(entry.program, feed, entry.fetches, scope_);
}

LossValues Session::measure(Use use, const std::vector<Tensor>& results) {
  const Stage& stage = compiled(use).stage;
  auto next = results.begin() + stage.loss_fetches();
  for (std::size_t i = 0; i < stage.computed.size(); ++i) {
    const auto first = std::exchange(next, next + std::ssize(stage.computed[i]));
    blueprint_.prepared.metrics[i]->update({first, next});
  }
  return losses_in(stage, results);
}

LossValues Session::train(const Batch& batch, bool update) {
  comm::expect_joinable_launcher();
  follow(batch, true);
  settle_with_ranks();
  if (!gradients_pending_) follow_freezing();
  const Use use = gradients_pending_ || !update ? kMerge : kTrain;
  if (use == kMerge) {
    compiled(use);
    merge_->set_k_steps(update ? 1 : std::numeric_limits<std::int32_t>::max());
  }
  trained_ = use;
  weights_left.reset();
  checked_ = false;
  // Should the step be refused, what is pending stays so.
  gradients_pending_ = gradients_pending_ || !update;
  LossValues losses =
      has_other_ranks() ? step_with_ranks(use, batch) : measure(use, run(use, batch));
  gradients_pending_ = !update;
  return losses;
}

LossValues Session::evaluate(const Batch& batch) {
  follow(batch, true);
  return measure(kEval, run(kEval, batch));
}

std::vector<Tensor> Session::predict(const Batch& batch) {
  follow(batch, false);
  return run(kTest, batch);
}

void Session::check_health() {
  if (checked_) return;
  if (scatters_state(blueprint_.prepared)) gather_state(scope_);
  for (const auto& [name, parameter] : trained_state(*this)) {
    // A buffer that training leaves alone, such as a mask, may well hold infinities.
    if (!written_.contains(parameter.name())) continue;
    if (!parameter.is_initialized() || all_finite(stored_value(parameter))) continue;
    fail("training has diverged: '{}' is no longer finite, so it is not saved. {}", name,
         kDivergenceAdvice);
  }
  if (latest && !latest->idle && blueprint_.prepared.optimizer.defined()) {
    const Tensor runs = blueprint_.train_runs->get();
    if (runs.defined()) blueprint_.train_runs->set(runs.clone());
    const LossValues losses = measure(kProbe, run(kProbe, *latest));
    blueprint_.train_runs->set(runs);
    // One rank's batch may have no label that counts.
    const auto is_sound = [](const LossValue& x) {
      return x.weight == 0 || std::isfinite(x.value);
    };
    if (!std::ranges::all_of(losses, is_sound)) {
      fail(
          "training has diverged: the loss is NaN or infinite after the latest update, so that "
          "is not saved. {}",
          kDivergenceAdvice);
    }
  }
  checked_ = true;
}

std::vector<std::string> Session::result_names() const {
  std::vector<std::string> all = {"loss"};
  for (const auto& metric : blueprint_.prepared.metrics) {
    const std::vector<std::string> names = metric->names();
    all.insert(all.end(), names.begin(), names.end());
  }
  return all;
}

void Session::reset_metrics() const {
  for (const auto& metric : blueprint_.prepared.metrics) metric->reset();
}

Logs Session::metric_logs() const {
  Logs logs;
  for (const auto& metric : blueprint_.prepared.metrics) {
    const std::vector<std::string> names = metric->names();
    const std::vector<double> values = metric->accumulate();
    if (names.size() != values.size()) {
      fail("a metric has {} names, but {} values", names.size(), values.size());
    }
    for (std::size_t i = 0; i < names.size(); ++i) logs[names[i]] = values[i];
  }
  return logs;
}

StateDict Session::metric_state() const {
  StateDict values;
  for (const auto& metric : blueprint_.prepared.metrics) {
    add_under(values, metric_prefix(*metric), metric->state_dict());
  }
  return values;
}

void Session::set_metric_state(const StateDict& values) const {
  reset_metrics();
  for (const auto& metric : blueprint_.prepared.metrics) {
    const StateDict own = part_under(values, metric_prefix(*metric));
    if (!own.empty()) metric->set_state_dict(own);
  }
}

CompileReport Session::train_report() const {
  const std::optional<Compiled>& entry = programs_.at(trained_);
  if (!entry || !entry->initialized) fail("the model has made no training step since prepare");
  return entry->program.report();
}

std::vector<std::string> Session::output_names() {
  std::vector<std::string> names;
  const Variables& outputs = compiled(kTest).stage.outputs;
  for (const Variable& output : outputs) {
    // A name that the builder made up ends in the value's number, which any edit may change.
    const std::string name = output.name();
    const bool made_up = name.ends_with(fmt::format("_{}", ir::Access::id(output)));
    const std::string plain =
        outputs.size() == 1 ? "output" : fmt::format("output_{}", names.size());
    names.push_back(made_up ? plain : name);
  }
  return names;
}

}  // namespace oarlock::train
