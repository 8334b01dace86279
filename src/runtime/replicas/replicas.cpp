#include "runtime/replicas/replicas.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "base/error.h"
#include "base/parallel.h"
#include "comm/group.h"
#include "runtime/place.h"
#include "runtime/replicas/replica_state.h"

namespace oarlock::runtime {
namespace {

// Each process's numbers; or, in all of them, the error of the first that has one.
std::vector<Ints> exchange_or_refuse(const Ints& numbers, const std::optional<std::string>& error) {
  std::string own = error ? "!" + *error : " ";
  if (!error)
    own.append(reinterpret_cast<const char*>(numbers.data()), std::span(numbers).size_bytes());
  std::vector<Ints> all;
  for (const auto& bytes : comm::processes().all_gather(std::as_bytes(std::span(own)))) {
    const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    if (text.front() == '!') fail("rank {}: {}", all.size(), text.substr(1));
    Ints& received = all.emplace_back((text.size() - 1) / sizeof(std::int64_t));
    std::memcpy(received.data(), text.data() + 1, text.size() - 1);
  }
  return all;
}

// Under Reduce, owners send their parameters straight into the others' slots.
void broadcast_parameters(const Compilation& compilation, const std::vector<Tensor>& results,
                          Worker& worker) {
  std::vector<Worker::Broadcast> slots;
  for (const auto& [name, owner] : compilation.sharding->owners) {
    if (!owner.publishes || (owner.changed && results[*owner.changed].item() == 0)) continue;
    const std::size_t index = compilation.slot_index(name);
    if (compilation.slots[index].bytes() > 0) slots.push_back({.slot = index, .root = owner.rank});
  }
  if (!slots.empty()) worker.broadcast(compilation, slots);
}

// All replicas give the reason of the lowest rank whose own check has failed.
std::string agree_on_reason(Communicator& communicator, std::string_view own) {
  for (const auto& text : communicator.all_gather(std::as_bytes(std::span(own)))) {
    if (!text.empty()) return {reinterpret_cast<const char*>(text.data()), text.size()};
  }
  throw_internal("no replica has a reason to refuse the step");
}

}  // namespace

/// What the processes have agreed on for one step.
struct Replicas::AgreedStep {
  std::vector<Target> targets;
  PlanCache::Entry* entry = nullptr;
  std::vector<Feed> feeds;
  FeedShares shares;
  /// The scope's, for each slot of the whole program.
  Cells cells;
  /// The positions of those that some process does not hold as wanted.
  Ints stale;

  const Compilation& whole() const { return entry->compilation; }
  Distribution distribution(std::size_t slot) const {
    return Distribution::of(*whole().slots[slot].slot, *whole().sharding,
                            static_cast<int>(targets.size()));
  }
};

Replicas::Replicas(PlanCache& plans, DataParallelOptions options)
    : plans_(plans),
      options_(std::move(options)),
      count_(static_cast<int>(options_.places.size())) {}

// A replica's place may name a device of its own. The default, CPUPlace, means the executor's.
std::vector<Target> Replicas::targets_for(const Place& place) const {
  int shared_threads = options_.exec_strategy.num_threads;
  if (shared_threads == 0)
    shared_threads = place.threads > 0 ? place.threads : default_thread_count();
  const Backend& executors = backend_of(place);
  std::vector<Target> targets;
  for (const Place& own : options_.places) {
    const Backend& backend = own.backend == Place::Backend::cpu ? executors : backend_of(own);
    if (backend.name() != executors.name()) {
      fail("the places ask for the {} backend, but the executor runs on {}", backend.name(),
           place.backend == Place::Backend::cpu ? "CPUPlace" : executors.name());
    }
    targets.push_back(
        {&backend, own.threads > 0 ? own.threads : std::max(1, shared_threads / count_)});
  }
  return targets;
}

PlanCache::Plans& Replicas::plans_for(PlanCache::Entry& entry, const FeedShares& shares,
                                      const std::vector<Target>& targets) {
  const WholeBatch batch(entry.compilation, shares);
  const auto on_threads = [&](FunctionRef<void(int)> task) {
    threads_.get_or_make(count_).run(task, [&](int i, const char* reason) {
      // The other processes may have got through.
      if (comm::process_count() > 1 && !communicators_.empty()) communicators_[i]->abort(reason);
    });
  };
  return plans_.plan(entry, batch.shapes(), targets, batch.samples(), on_threads);
}

Replicas::AgreedStep Replicas::agree_on_step(const ir::Graph& program, const Place& place,
                                             const ReplicaFeed& feed, const FetchList& fetch,
                                             const Scope& scope) {
  const bool is_alone = comm::process_count() == 1;
  AgreedStep step;
  std::optional<std::string> problem;
  Ints message;
  try {
    step.targets = targets_for(place);
    step.entry = &plans_.compile(program, fetch, backend_of(place), scope);
    const Compilation& whole = step.whole();
    step.feeds = divide_feed(whole, feed, count_);
    step.shares = shares_of(whole, step.feeds, !is_alone || !std::holds_alternative<Feed>(feed));
    for (std::size_t i = 0; i < whole.slots.size(); ++i) {
      const ir::Slot& slot = *whole.slots[i].slot;
      Cell& cell = *step.cells.emplace_back(Access::table(scope)->bind(slot));
      if (whole.slots[i].read && !prepare_cell(cell, slot, step.distribution(i), scope))
        step.stale.push_back(static_cast<std::int64_t>(i));
    }
    if (is_alone) return step;
    message = {count_, options_.exec_strategy.num_iteration_per_run,
               static_cast<std::int64_t>(whole.fingerprint)};
  } catch (const Error& error) {
    if (is_alone) throw;
    problem = error.what();
  }
  const Ints own = message;
  append_to(message, std::exchange(step.shares, {}));
  message.insert(message.end(), step.stale.begin(), step.stale.end());

  const std::vector<Ints> all = exchange_or_refuse(message, problem);
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    if (all[rank][0] != all[0][0]) {
      fail("rank {} has {} replicas, but rank 0 has {}", rank, all[rank][0], all[0][0]);
    }
    if (!std::equal(all[0].begin(), all[0].begin() + std::ssize(own), all[rank].begin())) {
      fail(
          "ranks 0 and {} run different programs: all ranks must build the same one, after the "
          "same seed(), and run it with the same strategies and fetch list. Names count, and a "
          "layer or a program that only one rank makes changes those of later ones",
          rank);
    }
    std::span<const std::int64_t> rest = std::span(all[rank]).subspan(own.size());
    read_shares(rest, step.shares);
    step.stale.insert(step.stale.end(), rest.begin(), rest.end());
  }
  std::ranges::sort(step.stale);
  step.stale.erase(std::ranges::unique(step.stale).begin(), step.stale.end());
  return step;
}

// The replicas allocate at the same moment, so none would see what the others take. Without their
// `cells`, this counts the copies of the state that are about to be made.
void Replicas::expect_room(const AgreedStep& step, PlanCache::Plans& plans,
                           const std::vector<Cells>* cells) const {
  std::map<const Device*, MemoryNeed> needs;
  for (int i = 0; i < count_; ++i) {
    const Device& device = workers_[i].backend().device();
    MemoryNeed& need = needs[&device];
    workers_[i].add_need(step.entry->compilation_of(i), *plans.replicas[i],
                         cells != nullptr ? &(*cells)[i] : nullptr, need);
    if (cells != nullptr) continue;
    for (const std::int64_t slot : step.stale) {
      // The first replica takes over the scope's own buffer.
      if (step.distribution(slot).kind != Distribution::Kind::owned &&
          (i > 0 || !step.cells[slot]->is_on(device))) {
        need.add_state(*step.whole().slots[slot].slot);
      }
    }
  }
  try {
    for (const auto& [device, need] : needs) {
      if (need.arena > 0 || need.state > 0 || need.derived > 0)
        need.expect_available(step.whole(), *device);
    }
  } catch (const Error& error) {
    // The other processes may have got through.
    if (comm::process_count() > 1) communicators_.front()->abort(error.what());
    throw;
  }
}

// Returns each replica's cells. A slot that is only written gets new ones.
std::vector<Cells> Replicas::distribute_state(const AgreedStep& step) const {
  const std::vector<SlotSpec>& slots = step.whole().slots;
  std::vector<Redistribution> stale;
  for (const std::int64_t i : step.stale)
    stale.push_back({step.cells[i].get(), slots[i].slot.get(), step.distribution(i)});
  distribute(stale);

  std::vector<Cells> cells(count_);
  for (std::size_t i = 0; i < slots.size(); ++i) {
    const Cells copies = slots[i].read ? copies_of(*step.cells[i]) : Cells();
    for (int replica = 0; replica < count_; ++replica) {
      const std::vector<SlotSpec>& own = step.entry->compilation_of(replica).slots;
      const std::size_t next = cells[replica].size();
      if (next == own.size() || own[next].slot != slots[i].slot) continue;
      cells[replica].push_back(slots[i].read ? copies[replica] : std::make_shared<Cell>());
    }
  }
  return cells;
}

void Replicas::connect(const std::vector<Target>& targets) {
  const auto backend_of_worker = [](const Worker& worker) { return &worker.backend(); };
  if (std::ranges::equal(workers_, targets, {}, backend_of_worker, &Target::backend)) return;
  workers_.clear();
  if (communicators_.empty()) communicators_ = comm::make_group(count_);
  for (int i = 0; i < count_; ++i)
    workers_.emplace_back(*targets[i].backend, communicators_[i].get());
}

std::vector<Tensor> Replicas::run_replica(int replica, const AgreedStep& step, PreparedPlan& plan,
                                          const Cells& cells, const Scope& scope,
                                          std::vector<KernelTime>* times) {
  const Compilation& compilation = step.entry->compilation_of(replica);
  Worker& worker = workers_[replica];
  std::vector<Tensor> results;
  for (int round = 0; round < options_.exec_strategy.num_iteration_per_run; ++round) {
    results = worker.run(compilation, plan, step.feeds[replica], cells, scope, times);
    broadcast_parameters(compilation, results, worker);
  }
  return results;
}

std::vector<ReplicaFetch> Replicas::run(const ir::Graph& program, const Place& place,
                                        const ReplicaFeed& feed, const FetchList& fetch,
                                        const Scope& scope, std::vector<KernelTime>* times) {
  AgreedStep step = agree_on_step(program, place, feed, fetch, scope);
  connect(step.targets);
  PlanCache::Plans* plans = &plans_for(*step.entry, step.shares, step.targets);
  expect_room(step, *plans, nullptr);
  const std::vector<Cells> cells = distribute_state(step);
  // A narrow value has been widened if another process did not hold it that way.
  if (!step.stale.empty() && !step.entry->suits(scope)) {
    step.entry = &plans_.compile(program, fetch, backend_of(place), scope);
    plans = &plans_for(*step.entry, step.shares, step.targets);
  }
  if (!step.stale.empty() || plans->replicas.front()->prologue.is_new())
    expect_room(step, *plans, &cells);
  const Compilation& whole = step.whole();

  std::vector<std::vector<Tensor>> results(count_);
  std::optional<std::string> refusal;
  const auto task = [&](int i) {
    try {
      results[i] =
          run_replica(i, step, *plans->replicas[i], cells[i], scope, i == 0 ? times : nullptr);
    } catch (const StepRefused& error) {
      std::string reason = agree_on_reason(*communicators_[i], error.what());
      if (i == 0) refusal = std::move(reason);
    }
  };
  try {
    threads_.get_or_make(count_).run(
        task, [&](int i, const char* reason) { communicators_[i]->abort(reason); });
  } catch (const std::exception&) {
    workers_.clear();
    communicators_.clear();
    for (const auto& cell : step.cells) forget_copies(*cell);
    throw;
  }
  if (refusal) fail("{}", *refusal);
  for (std::size_t i = 0; i < whole.slots.size(); ++i) {
    if (whole.slots[i].read) continue;
    const std::size_t own = step.entry->compilation_of(0).slot_index(whole.slots[i].slot->name);
    step.cells[i]->set(cells[0][own]->get());
  }
  first_scope = scope;

  std::vector<ReplicaFetch> fetched(fetch.size());
  for (std::size_t i = 0; i < fetched.size(); ++i) {
    fetched[i].batch_axis = whole.sharding->fetch_axes[i];
    for (std::vector<Tensor>& own : results) fetched[i].parts.push_back(std::move(own[i]));
  }
  return fetched;
}

void Replicas::compile(const ir::Graph& program, const Place& place,
                       const std::map<std::string, Ints>& shapes, const FetchList& fetch) {
  const std::vector<Target> targets = targets_for(place);
  PlanCache::Entry& entry = plans_.compile(program, fetch, backend_of(place), global_scope());
  const FeedShares own = shares_of(entry.compilation, shapes, count_);
  FeedShares all;
  for (int i = 0; i < comm::process_count(); ++i) all.insert(all.end(), own.begin(), own.end());
  plans_for(entry, all, targets);
}

}  // namespace oarlock::runtime
