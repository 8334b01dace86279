#include "oarlock/data_parallel.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <string_view>

#include "base/error.h"
#include "base/usable_cores.h"
#include "comm/group.h"
#include "runtime/place.h"
#include "runtime/replicas/replicas.h"

namespace oarlock {
namespace {

constexpr int kMostReplicas = 1024;

int default_replica_count() {
  const char* given = std::getenv("CPU_NUM");
  if (given == nullptr || *given == '\0')
    return comm::process_count() > 1 ? 1 : std::min(usable_cores(), kMostReplicas);
  const std::string_view text = given;
  int count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size() || count < 1)
    fail("CPU_NUM must be a positive number of replicas, not '{}'", text);
  return count;
}

void check_replica_count(std::int64_t count) {
  if (count < 1 || count > kMostReplicas)
    fail("the number of places must lie in [1, {}], not {}", kMostReplicas, count);
}

void check_trainers(const BuildStrategy& strategy) {
  comm::expect_joinable_launcher();
  const std::int64_t endpoints = std::ssize(strategy.trainers_endpoints);
  const std::int64_t trainers = strategy.num_trainers.value_or(comm::process_count());
  const std::int64_t id = strategy.trainer_id.value_or(comm::process_rank());
  if (id < 0 || id >= trainers) fail("trainer_id is {}, but num_trainers is {}", id, trainers);
  if (endpoints > 0 && endpoints != trainers)
    fail("trainers_endpoints names {} trainers, but num_trainers is {}", endpoints, trainers);
  if (trainers != comm::process_count()) {
    fail("num_trainers is {}, but this job has {}; start it with mpirun -np {}, or srun", trainers,
         comm::process_count() == 1 ? "one process"
                                    : fmt::format("{} processes", comm::process_count()),
         trainers);
  }
  if (id != comm::process_rank())
    fail("trainer_id is {}, but the launcher made this process rank {}", id, comm::process_rank());
}

void check_execution(const DataParallelOptions& options) {
  const ExecutionStrategy& strategy = options.exec_strategy;
  if (strategy.use_cuda) CUDAPlace();
  runtime::check_thread_count(strategy.num_threads, "num_threads");
  if (strategy.num_iteration_per_run < 1)
    fail("num_iteration_per_run must be at least 1, not {}", strategy.num_iteration_per_run);
  check_replica_count(std::ssize(options.places));
  for (const Place& place : options.places) runtime::check_thread_count(place.threads);
}

}  // namespace

std::vector<Place> cpu_places(std::optional<int> count) {
  const int replicas = count ? *count : default_replica_count();
  check_replica_count(replicas);
  return std::vector<Place>(replicas, CPUPlace());
}

Tensor ReplicaFetch::merged() const {
  if (parts.empty()) fail("the fetch has no parts");
  return batch_axis && parts.size() > 1 ? runtime::joined(parts, *batch_axis) : parts.front();
}

void runtime::make_data_parallel(CompiledState& compiled, DataParallelOptions options) {
  const BuildStrategy strategy = options.build_strategy.value_or(compiled.plans.strategy());
  check_strategy(strategy);
  check_trainers(strategy);
  check_execution(options);
  const auto local = static_cast<int>(options.places.size());
  compiled.plans.configure(strategy, {.replicas = {{.local = local,
                                                    .total = local * comm::process_count(),
                                                    .first_rank = local * comm::process_rank(),
                                                    .loss_name = options.loss_name}}});
  compiled.replicas = std::make_shared<Replicas>(compiled.plans, std::move(options));
}

CompiledProgram CompiledProgram::with_data_parallel(const DataParallelOptions& options) const {
  DataParallelOptions settled = options;
  if (options.share_vars_from) {
    runtime::CompiledState& other = *options.share_vars_from->state_;
    const std::lock_guard lock(other.mutex);
    if (!other.replicas) fail("share_vars_from: that program is not data parallel");
    if (settled.places.empty()) settled.places = other.replicas->options().places;
  }
  if (settled.places.empty()) settled.places = cpu_places();

  const std::lock_guard lock(state_->mutex);
  if (state_->replicas) fail("with_data_parallel: this program is data parallel already");
  if (state_->plans.mode().inference)
    fail("with_data_parallel cannot be combined with with_inference_optimize");
  if (state_->plans.has_planned())
    fail("with_data_parallel must come before the program's first run");
  if (!options.loss_name.empty() && !program().has_var(options.loss_name))
    fail("loss_name: the program has no variable '{}'", options.loss_name);
  runtime::make_data_parallel(*state_, std::move(settled));
  return *this;
}

}  // namespace oarlock
