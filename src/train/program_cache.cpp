#include "train/program_cache.h"

#include <limits>
#include <utility>

#include "base/error.h"
#include "ir/graph.h"
#include "runtime/memory_need.h"
#include "train/parameter_values.h"
#include "train/ranks.h"

namespace oarlock::train {
namespace {

bool updates_weights(ProgramKind kind) {
  return kind == ProgramKind::train || kind == ProgramKind::accumulate;
}

}  // namespace

ProgramCache::ProgramCache(ModelDefinition model)
    : model_(std::move(model)), executor_(model_.options.place) {}

void ProgramCache::prepare(const PrepareOptions& options) {
  const Executor executor(options.place);
  PrepareOptions decorated = options;
  if (options.amp_configs && options.optimizer.defined()) {
    const optimizer::Optimizer& mixed = amp::decorate(options.optimizer, *options.amp_configs);
    decorated.optimizer = mixed;
  }
  executor_ = executor;
  model_.options = decorated;
  model_.initial_learning_rate = options.optimizer.defined() ? options.optimizer.get_lr() : 0;
  has_optimizer_state_ = false;
  accumulating_ = false;
  gradient_merge_.reset();
  freezing_.clear();
  discard_all();
}

void ProgramCache::set_seed(std::uint64_t seed) {
  if (std::exchange(model_.seed, seed) != seed) discard_all();
}

void ProgramCache::set_specs(Signature inputs, Signature labels) {
  model_.inputs = std::move(inputs);
  model_.labels = std::move(labels);
  discard_all();
}

void ProgramCache::infer_specs(const Batch& batch, bool labelled) {
  const bool new_inputs = model_.inputs.infer_from(batch.inputs);
  const bool new_labels =
      labelled && model_.labels.infer_from(batch.labels, model_.inputs.precision());
  // A packed loss declares its own feeds.
  if (new_inputs || (new_labels && model_.packed_loss() == nullptr)) discard_all();
}

void ProgramCache::discard_all() {
  programs_.clear();
  ++version_;
}

void ProgramCache::discard_training_if_freezing_changed() {
  std::vector<bool> freezing;
  for (const auto& entry : model_.named_state()) freezing.push_back(entry.second.attr().trainable);
  const std::vector<bool> modes = training_modes(*model_.network);
  freezing.insert(freezing.end(), modes.begin(), modes.end());
  if (freezing == freezing_) return;
  freezing_ = std::move(freezing);
  programs_.erase(ProgramKind::train);
  programs_.erase(ProgramKind::accumulate);
  programs_.erase(ProgramKind::train_forward);
}

ProgramKind ProgramCache::select_training_program(bool update) {
  // Freezing takes effect between updates, so all batches of one update train the same weights.
  if (!accumulating_) discard_training_if_freezing_changed();
  const ProgramKind kind = accumulating_ || !update ? ProgramKind::accumulate : ProgramKind::train;
  compiled(kind);
  if (kind == ProgramKind::accumulate) {
    gradient_merge_->set_k_steps(update ? 1 : std::numeric_limits<std::int32_t>::max());
    accumulating_ = true;
  }
  latest_training_ = kind;
  return kind;
}

void ProgramCache::drop_gradients() {
  if (!std::exchange(accumulating_, false)) return;
  programs_.erase(ProgramKind::accumulate);
  gradient_merge_.reset();
}

ModelProgram ProgramCache::build(ProgramKind kind) {
  switch (kind) {
    case ProgramKind::train:
      return build_train(model_, model_.optimizer());
    case ProgramKind::accumulate:
      if (!gradient_merge_) gradient_merge_.emplace(model_.optimizer(), 1);
      return build_train(model_, *gradient_merge_);
    case ProgramKind::train_forward:
      return forward_only(get(latest_training_));
    case ProgramKind::eval:
      return build_eval(model_);
    default:
      return build_test(model_);
  }
}

CompiledProgram ProgramCache::compile(ProgramKind kind, const ModelProgram& source) const {
  const PrepareOptions& options = model_.options;
  CompiledProgram program(source.program, options.build_strategy);
  if (!updates_weights(kind) || (options.replicas == 1 && !has_other_ranks())) return program;
  const InputSpec& first = model_.inputs.specs().at(0);
  if (first.shape.empty() || !is_free(first.shape.front())) {
    fail("replicas and ranks share each batch, so the first size of '{}' must be free", first.name);
  }
  // Replicas whose places name no thread count divide the executor's threads among them.
  Place place = options.place;
  place.threads = 0;
  return program.with_data_parallel(
      {.loss_name = source.objective.name(), .places = std::vector(options.replicas, place)});
}

ProgramCache::Compiled& ProgramCache::compiled(ProgramKind kind) {
  if (const auto found = programs_.find(kind); found != programs_.end()) return found->second;
  const ModelProgram source = build(kind);
  if (updates_weights(kind)) {
    has_optimizer_state_ = true;
    for (const ir::SlotPtr& slot : slots_of(source.program, ir::kWrite))
      written_.insert(slot->name);
  }
  return programs_.emplace(kind, Compiled{source, compile(kind, source), source.fetches()})
      .first->second;
}

Feed ProgramCache::feed_of(ProgramKind kind, const Batch& batch) {
  if (const PackedLoss* packed = model_.packed_loss();
      packed != nullptr && kind != ProgramKind::test) {
    return packed->pack(batch, {.rows = kind == ProgramKind::eval ? 1 : model_.options.replicas,
                                .deterministic = !ir::Access::graph(get(kind).program).run_counter,
                                .across_ranks = updates_weights(kind)});
  }
  Feed feed;
  model_.inputs.bind(batch.inputs, feed, batch.idle);
  if (kind != ProgramKind::test) model_.labels.bind(batch.labels, feed, batch.idle);
  return feed;
}

Feed ProgramCache::prepare_run(ProgramKind kind, const Batch& batch) {
  Feed feed = feed_of(kind, batch);
  Compiled& entry = compiled(kind);
  if (entry.initialized) return feed;
  // A model that cannot fit is refused before its lazy weights take any memory.
  runtime::expect_room(executor_, entry.program, feed, entry.fetches, global_scope());
  initialize_missing(slots_of(entry.source.program, ir::kRead));
  entry.initialized = true;
  return feed;
}

std::vector<Tensor> ProgramCache::run(ProgramKind kind, const Batch& batch) {
  const Feed feed = prepare_run(kind, batch);
  const Compiled& entry = compiled(kind);
  return executor_.run(entry.program, feed, entry.fetches);
}

std::vector<ReplicaFetch> ProgramCache::run_replicas(ProgramKind kind, const Batch& batch) {
  const Feed feed = prepare_run(kind, batch);
  const Compiled& entry = compiled(kind);
  return oarlock::run_replicas(executor_, entry.program, feed, entry.fetches);
}

bool ProgramCache::create_optimizer_state() {
  if (!has_optimizer_state_ && model_.has_optimizer() && model_.inputs.known() &&
      model_.labels.known()) {
    compiled(ProgramKind::train);
  }
  return has_optimizer_state_;
}

CompileReport ProgramCache::train_report() const {
  const auto found = programs_.find(latest_training_);
  if (found == programs_.end() || !found->second.initialized) {
    fail("the model has made no training step since prepare");
  }
  return found->second.program.report();
}

}  // namespace oarlock::train
