#include "train/snapshot.h"

#include <set>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/ints.h"
#include "formats/described_network.h"
#include "formats/tensor_source.h"
#include "train/parameter_values.h"
#include "train/ranks.h"
#include "train/state_parts.h"

namespace oarlock::train {
namespace {

constexpr const char* kRunIdKey = "@run_id";

}  // namespace

std::map<std::string, RunCounter> run_counters(const ModelDefinition& model) {
  return {{"@random.train_runs", model.train_runs},
          {"@random.eval_runs", model.eval_runs},
          {"@random.test_runs", model.test_runs}};
}

NamedParameters per_weight_optimizer_state(const ModelDefinition& model) {
  NamedParameters all;
  if (!model.has_optimizer()) return all;
  std::set<std::string> seen;
  for (const auto& [owner, weight] : model.named_state()) {
    if (!seen.insert(weight.name()).second) continue;
    for (const auto& [name, moment] : model.optimizer().state_of(weight)) {
      all.emplace_back(fmt::format("{}{}.{}", kOptimizerPart, owner, name), moment);
    }
  }
  return all;
}

NamedParameters shared_optimizer_state(const ModelDefinition& model) {
  if (!model.has_optimizer()) return {};
  NamedParameters all = model.optimizer().shared_state();
  for (auto& entry : all) entry.first.insert(0, kOptimizerPart);
  return all;
}

NamedParameters state_with_optimizer(const ModelDefinition& model) {
  NamedParameters state = model.named_state();
  for (const auto& more : {per_weight_optimizer_state(model), shared_optimizer_state(model)}) {
    state.insert(state.end(), more.begin(), more.end());
  }
  return state;
}

std::int64_t run_id_in(const StateDict& file) {
  return file.contains(kRunIdKey) ? integer_at(file, kRunIdKey) : 0;
}

Snapshot take_snapshot(const ModelDefinition& model, const RunState& run) {
  std::set<std::string> left_out;
  for (const auto& entry : model.network->named_state()) left_out.insert(entry.first);
  for (const auto& entry : formats::saved_state(*model.network)) left_out.erase(entry.first);
  NamedParameters state = state_with_optimizer(model);
  std::erase_if(state, [&](const auto& entry) { return left_out.contains(entry.first); });
  initialize_missing(state);
  Snapshot snapshot(state.begin(), state.end());
  if (model.has_optimizer()) {
    if (const auto schedule = model.optimizer().schedule()) {
      snapshot[kScheduleKey] = integer_tensor(schedule->last_epoch());
    } else {
      snapshot[kRateKey] = number_tensor(model.optimizer().get_lr());
      snapshot[kInitialRateKey] = number_tensor(model.initial_learning_rate);
    }
  }
  snapshot[kUpdatesKey] = integer_tensor(run.updates());
  snapshot[kRunIdKey] = integer_tensor(run.id());
  snapshot[kSeedKey] = integer_tensor(static_cast<std::int64_t>(model.seed));
  for (const auto& [key, runs] : run_counters(model)) snapshot[key] = integer_tensor(runs.get());
  return snapshot;
}

void save_snapshot(const Snapshot& snapshot, const std::string& path, const Metadata& metadata) {
  formats::TensorSources sources;
  for (const auto& [key, entry] : snapshot) {
    if (const auto* parameter = std::get_if<Parameter>(&entry)) {
      sources[key] = {parameter->shape(), parameter->dtype(),
                      [parameter] { return host_value(*parameter); }};
    } else {
      sources.merge(formats::sources_of({{key, std::get<Tensor>(entry)}}));
    }
  }
  formats::save_checkpoint(sources, path, metadata);
}

void expect_room_for(const nn::Layer& network, const std::string& path) {
  std::int64_t bytes = 0;
  for (const auto& [name, weight] : formats::saved_state(network))
    bytes += element_count(weight.shape()) * static_cast<std::int64_t>(size_of(weight.dtype()));
  on_first_rank([&] { expect_writable(path, bytes); });
}

}  // namespace oarlock::train
