// A Session's steps under a launcher. Training is one data-parallel program. Evaluation and
// prediction need none: each rank runs a batch of its own, and all then take the results in order.
// That gives any metric just the batches that one process would.

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/ints.h"
#include "comm/group.h"
#include "ir/graph.h"
#include "oarlock/data_parallel.h"
#include "ops/launch.h"
#include "train/ranks.h"
#include "train/session.h"
#include "train/snapshot.h"
#include "train/state_parts.h"

namespace oarlock::train {
namespace {

/// Turns this process's parts into those of all processes.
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

/// The name of a field that does not have a row for each sample, and has no spec to say what then.
std::optional<std::string> field_in_doubt(const Signature& signature,
                                          const std::vector<Tensor>& fields, std::int64_t samples) {
  for (std::size_t i = 0; !signature.declared() && i < fields.size(); ++i) {
    const Ints& shape = fields[i].shape();
    if (!shape.empty() && shape.front() != samples) return signature.specs().at(i).name;
  }
  return std::nullopt;
}

/// Joining a table that every rank has would silently repeat its rows.
void expect_rows_to_be_samples(const Blueprint& blueprint, const Batch& batch) {
  auto name = field_in_doubt(blueprint.inputs, batch.inputs, batch.samples());
  if (!name) name = field_in_doubt(blueprint.labels, batch.labels, batch.samples());
  if (batch.idle) name.reset();
  if (sum_over_ranks(name ? 1 : 0) == 0) return;
  fail(
      "{} does not have a row for each sample, so ranks need its InputSpec: with a fixed first "
      "size if all have the same value, or with -1 if their rows are to be joined",
      name ? fmt::format("'{}'", *name) : "a field of another rank's batch");
}

}  // namespace

void Session::settle_with_ranks() {
  if (!has_other_ranks()) return;
  if (ops::add_comm_init(blueprint_.startup)) executor_.run(blueprint_.startup.prune({}));
  if (sum_over_ranks(settled_ ? 0 : 1) == 0) return;
  blueprint_.inputs.follow_ranks();
  blueprint_.labels.follow_ranks();
  blueprint_.seed = from_first_rank(static_cast<std::int64_t>(blueprint_.seed));
  discard_programs();
  settled_ = true;
}

LossValues Session::step_with_ranks(Use use, const Batch& batch) {
  expect_rows_to_be_samples(blueprint_, batch);
  const Feed feed = ready_to_run(use, batch);
  const Compiled& entry = compiled(use);
  std::vector<ReplicaFetch> fetched =
      run_replicas(executor_, entry.program, feed, entry.fetches, scope_);
  std::vector<Tensor> losses(entry.stage.loss_fetches());
  for (std::size_t i = 0; i < losses.size(); ++i) losses[i] = fetched[i].merged();

  std::span rest = std::span(fetched).subspan(losses.size());
  gather_parts(rest);
  for (std::size_t i = 0; i < entry.stage.computed.size(); ++i) {
    const std::size_t count = entry.stage.computed[i].size();
    std::vector<Tensor> arguments(count);
    std::ranges::transform(rest.first(count), arguments.begin(), &ReplicaFetch::merged);
    blueprint_.prepared.metrics[i]->update(arguments);
    rest = rest.subspan(count);
  }
  return losses_in(entry.stage, losses);
}

void Session::take_state_from_first_rank() {
  if (!has_other_ranks()) return;
  set_seed(from_first_rank(static_cast<std::int64_t>(blueprint_.seed)));
  const NamedParameters state = blueprint_.named_state();
  const StateDict values = stored_values(state);
  std::string types;
  for (const auto& [name, value] : values) {
    types += fmt::format("{} {}{}\n", name, to_string(value.dtype()), to_string(value.shape()));
  }
  expect_ranks_agree(types, "the ranks have different networks: each must build the same one");
  for (const auto& [name, parameter] : state) {
    const Tensor& own = values.at(name);
    const Tensor first = from_first_rank(own);
    if (own.size() == 0 || std::memcmp(first.data(), own.data(), own.bytes()) == 0) continue;
    parameter.set_value(first);
  }
}

std::vector<std::vector<Tensor>> Session::run_on_all_ranks(Use use, const Batch& batch) {
  follow(batch, use != kTest);
  // Each batch draws what it would in one process.
  ir::Cell& runs = use == kTest ? *blueprint_.test_runs : *blueprint_.eval_runs;
  const bool draws =
      has_other_ranks() && ir::Access::graph(compiled(use).stage.program).run_counter;
  const auto before = static_cast<std::int64_t>(runs.get().defined() ? runs.get().item() : 0);
  if (draws) runs.set(integer_tensor(before + comm::process_rank()));

  std::vector<Tensor> own;
  if (!batch.idle) {
    own = run(use, batch);
    own.push_back(integer_tensor(batch.samples()));
  }
  std::vector<std::vector<Tensor>> all = gather_from_ranks(own);
  std::erase_if(all, [](const std::vector<Tensor>& results) { return results.empty(); });
  if (draws) runs.set(integer_tensor(before + std::ssize(all)));
  return all;
}

std::vector<std::pair<LossValues, std::int64_t>> Session::evaluate_on_all_ranks(
    const Batch& batch) {
  std::vector<std::pair<LossValues, std::int64_t>> losses;
  for (const std::vector<Tensor>& results : run_on_all_ranks(kEval, batch)) {
    losses.emplace_back(measure(kEval, results), static_cast<std::int64_t>(results.back().item()));
  }
  return losses;
}

std::vector<std::vector<Tensor>> Session::predict_on_all_ranks(const Batch& batch) {
  std::vector<std::vector<Tensor>> outputs = run_on_all_ranks(kTest, batch);
  for (std::vector<Tensor>& results : outputs) results.pop_back();
  return outputs;
}

}  // namespace oarlock::train
