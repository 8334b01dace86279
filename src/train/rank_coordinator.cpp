#include "train/rank_coordinator.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/ints.h"
#include "comm/group.h"
#include "ir/graph.h"
#include "ops/launch.h"
#include "train/parameter_values.h"
#include "train/ranks.h"
#include "train/state_parts.h"

namespace oarlock::train {
namespace {

/// Replaces this process's parts of each fetch that is split by batch with those of all processes.
void gather_parts(std::span<ReplicaFetch> fetches) {
  std::vector<ReplicaFetch*> divided;
  std::vector<Tensor> own;
  for (ReplicaFetch& fetch : fetches) {
    if (!fetch.batch_axis) continue;
    own.push_back(fetch.merged());
    divided.push_back(&fetch);
    fetch.parts.clear();
  }
  if (divided.empty()) return;
  for (const std::vector<Tensor>& theirs : gather_from_ranks(own)) {
    for (std::size_t i = 0; i < theirs.size(); ++i) divided.at(i)->parts.push_back(theirs[i]);
  }
}

/// The name of a field whose first size is not the batch size, and that has no declared spec.
std::optional<std::string> unbatched_field(const Signature& signature,
                                           const std::vector<Tensor>& fields,
                                           std::int64_t samples) {
  for (std::size_t i = 0; !signature.declared() && i < fields.size(); ++i) {
    const Ints& shape = fields[i].shape();
    if (!shape.empty() && shape.front() != samples) return signature.specs().at(i).name;
  }
  return std::nullopt;
}

/// The ranks' fields are joined by rows, which would silently repeat a table that all ranks have.
void expect_rows_to_be_samples(const ModelDefinition& model, const Batch& batch) {
  auto name = unbatched_field(model.inputs, batch.inputs, batch.samples());
  if (!name) name = unbatched_field(model.labels, batch.labels, batch.samples());
  if (batch.idle) name.reset();
  if (sum_over_ranks(name ? 1 : 0) == 0) return;
  fail(
      "{} does not have a row for each sample, so ranks need its InputSpec: with a fixed first "
      "size if all have the same value, or with -1 if their rows are to be joined",
      name ? fmt::format("'{}'", *name) : "a field of another rank's batch");
}

void expect_same_network_on_all_ranks(const NamedParameters& state) {
  std::string types;
  for (const auto& [name, parameter] : state) {
    types +=
        fmt::format("{} {}{}\n", name, to_string(parameter.dtype()), to_string(parameter.shape()));
  }
  expect_ranks_agree(types, "the ranks have different networks: each must build the same one");
}

std::uint64_t seed_of_first_rank(const ModelDefinition& model) {
  return from_first_rank(static_cast<std::int64_t>(model.seed));
}

}  // namespace

void RankCoordinator::agree_on_definition() {
  if (!has_other_ranks()) return;
  const ModelDefinition& model = programs_.model();
  if (ops::add_comm_init(model.startup)) programs_.executor().run(model.startup.prune({}));
  if (sum_over_ranks(agreed_version_ == programs_.version() ? 0 : 1) == 0) return;
  Signature inputs = model.inputs;
  Signature labels = model.labels;
  inputs.merge_across_ranks();
  labels.merge_across_ranks();
  programs_.set_specs(std::move(inputs), std::move(labels));
  programs_.set_seed(seed_of_first_rank(model));
  agreed_version_ = programs_.version();
}

std::vector<Tensor> RankCoordinator::train_step(ProgramKind kind, const Batch& batch) {
  if (!has_other_ranks()) return programs_.run(kind, batch);
  expect_rows_to_be_samples(programs_.model(), batch);
  std::vector<ReplicaFetch> fetched = programs_.run_replicas(kind, batch);
  // The losses already cover all ranks, but the metrics' arguments may be split by batch.
  gather_parts(std::span(fetched).subspan(programs_.get(kind).loss_fetch_count()));
  std::vector<Tensor> results(fetched.size());
  std::ranges::transform(fetched, results.begin(), &ReplicaFetch::merged);
  return results;
}

void RankCoordinator::broadcast_state() {
  if (!has_other_ranks()) return;
  programs_.set_seed(seed_of_first_rank(programs_.model()));
  const NamedParameters state = programs_.model().named_state();
  initialize_missing(state);
  expect_same_network_on_all_ranks(state);
  for (const auto& [name, parameter] : state) {
    const Tensor own = host_value(parameter);
    const Tensor first = from_first_rank(own);
    // Setting an equal value would needlessly drop what was derived from it, such as packed forms.
    if (own.size() == 0 || std::memcmp(first.data(), own.data(), own.bytes()) == 0) continue;
    parameter.set_value(first);
  }
}

std::vector<RankResults> RankCoordinator::run_and_gather(ProgramKind kind, const Batch& batch) {
  programs_.infer_specs(batch, kind != ProgramKind::test);
  if (!has_other_ranks()) return {{programs_.run(kind, batch), batch.samples()}};

  // Each batch gets the run number, and so the random numbers, that it would have in one process.
  const ModelDefinition& model = programs_.model();
  const RunCounter& runs = kind == ProgramKind::test ? model.test_runs : model.eval_runs;
  const bool is_random = ir::Access::graph(programs_.get(kind).program).run_counter != nullptr;
  const std::int64_t runs_before = runs.get();
  if (is_random) runs.set(runs_before + comm::process_rank());

  std::vector<Tensor> own;
  if (!batch.idle) {
    own = programs_.run(kind, batch);
    own.push_back(integer_tensor(batch.samples()));
  }
  std::vector<RankResults> all;
  for (std::vector<Tensor>& theirs : gather_from_ranks(own)) {
    if (theirs.empty()) continue;
    const auto samples = static_cast<std::int64_t>(theirs.back().item());
    theirs.pop_back();
    all.push_back({std::move(theirs), samples});
  }
  if (is_random) runs.set(runs_before + std::ssize(all));
  return all;
}

}  // namespace oarlock::train
