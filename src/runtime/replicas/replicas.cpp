#include "runtime/replicas/replicas.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/parallel.h"
#include "comm/group.h"
#include "runtime/plan_cache.h"
#include "runtime/replicas/replica_state.h"
#include "runtime/stopwatch.h"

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
void publish(const Compilation& compilation, const Worker& worker,
             const std::vector<Tensor>& results, TrackedCommunicator& link) {
  for (const auto& [name, owner] : compilation.sharding->owners) {
    if (!owner.publishes || (owner.changed && results[*owner.changed].item() == 0)) continue;
    const std::size_t index = compilation.slot_index(name);
    const ir::Slot& slot = *compilation.slots[index].slot;
    const std::int64_t count = TensorDesc::row_major(slot.dtype, slot.shape).size();
    if (count == 0) continue;
    link.start({.kind = Communicator::Exchange::Kind::broadcast,
                .data = worker.slot_address(index),
                .count = count,
                .dtype = slot.dtype,
                .root = owner.rank});
  }
  link.finish_all();
}

bool is_distributed(const SlotSpec& spec) { return spec.read && !spec.slot->master; }

}  // namespace

struct Replicas::Planned {
  WholeBatch batch;
  std::vector<std::shared_ptr<const Plan>> plans;
  double compile_ms = 0;
};

struct Replicas::Entry {
  std::vector<FetchTarget> fetches;
  std::uint64_t version = 0;
  Place place;
  /// What all replicas share, and then each one's own.
  Compilation whole;
  std::vector<Compilation> compilations;
  /// For each of the whole's slots.
  std::vector<Distribution> distributions;
  double compile_ms = 0;
  Recent<Planned> planned{kMostPlans};
};

/// What the processes have agreed on for one step.
struct Replicas::Meeting {
  Entry* entry = nullptr;
  std::vector<Feed> feeds;
  FeedShares shares;
  /// The scope's, for each of the whole's slots.
  Cells cells;
  /// The positions of those that some process does not hold as wanted.
  Ints stale;
};

Replicas::Replicas(const BuildStrategy& strategy, DataParallelOptions options)
    : strategy_(strategy),
      options_(std::move(options)),
      count_(static_cast<int>(options_.places.size())),
      entries_(kMostFetchLists) {}

Replicas::~Replicas() = default;

int Replicas::rank_of(int replica) const { return comm::process_rank() * count_ + replica; }

int Replicas::threads_of(int replica, const Place& place) const {
  if (options_.places[replica].threads > 0) return options_.places[replica].threads;
  int threads = options_.exec_strategy.num_threads;
  if (threads == 0) threads = place.threads > 0 ? place.threads : default_thread_count();
  return std::max(1, threads / count_);
}

Replicas::Entry& Replicas::entry_for(const ir::Graph& program, const Place& place,
                                     const FetchList& fetch) {
  if (place.backend == Place::Backend::cpu &&
      std::ranges::count(options_.places, ReferencePlace()) > 0)
    fail("the places ask for the reference backend, but the executor runs on CPUPlace");
  const std::uint64_t version = program.version;
  const std::vector<FetchTarget> targets = resolve_fetches(program, fetch);
  entries_.forget([&](const auto& entry) { return entry->version != version; });
  return *entries_.find_or_make(
      [&](const auto& entry) { return entry->fetches == targets && entry->place == place; },
      [&] {
        const Stopwatch stopwatch;
        const auto sharding = std::make_shared<passes::Sharding>(passes::Sharding{
            .replicas = count_ * comm::process_count(), .loss_name = options_.loss_name});
        auto entry = std::make_unique<Entry>(
            Entry{targets, version, place,
                  Compilation(program, targets, strategy_, backend_of(place), {}, sharding)});
        for (int i = 0; i < count_; ++i)
          entry->compilations.push_back(entry->whole.for_replica(rank_of(i)));
        for (const SlotSpec& spec : entry->whole.slots)
          entry->distributions.push_back(Distribution::of(*spec.slot, *sharding, count_));
        entry->compile_ms = stopwatch.milliseconds();
        return entry;
      });
}

Replicas::Planned& Replicas::plans_for(Entry& entry, const WholeBatch& batch, const Place& place) {
  if (!strategy_.cache_runtime_context) entry.planned.forget([](const Planned&) { return true; });
  Planned& found = entry.planned.find_or_make(
      [&](const Planned& known) { return known.batch == batch; },
      [&] {
        const Stopwatch stopwatch;
        batch.check(entry.whole);
        Planned made{batch, std::vector<std::shared_ptr<const Plan>>(count_)};
        std::vector<int> threads(count_);
        for (int i = 0; i < count_; ++i) threads[i] = threads_of(i, place);
        threads_.get_or_make(count_).run(
            [&](int i) {
              made.plans[i] = std::make_shared<const Plan>(
                  entry.compilations[i], batch.sizes_of(entry.whole, rank_of(i)), strategy_,
                  backend_of(place), threads[i]);
            },
            // The other processes may have got through.
            [&](int i, const char* reason) {
              if (comm::process_count() > 1 && !links_.empty()) links_[i]->abort(reason);
            });
        made.compile_ms = stopwatch.milliseconds();
        return made;
      });
  latest_ = found.plans.front();
  latest_compile_ms_ = entry.compile_ms + found.compile_ms;
  splits_nothing_ = entry.whole.sharding->feeds.empty() &&
                    std::ranges::any_of(entry.whole.feeds, &FeedSpec::needed);
  return found;
}

Replicas::Meeting Replicas::meet(const ir::Graph& program, const Place& place,
                                 const ReplicaFeed& feed, const FetchList& fetch,
                                 const Scope& scope) {
  const bool is_alone = comm::process_count() == 1;
  Meeting meeting;
  std::optional<std::string> problem;
  Ints message;
  try {
    meeting.entry = &entry_for(program, place, fetch);
    const Compilation& whole = meeting.entry->whole;
    meeting.feeds = divide_feed(whole, feed, count_);
    meeting.shares =
        shares_of(whole, meeting.feeds, !is_alone || !std::holds_alternative<Feed>(feed));
    for (std::size_t i = 0; i < whole.slots.size(); ++i) {
      const ir::Slot& slot = *whole.slots[i].slot;
      ir::Cell& cell = *meeting.cells.emplace_back(Access::table(scope)->bind(slot));
      if (is_distributed(whole.slots[i]) &&
          !prepare_cell(cell, slot, meeting.entry->distributions[i], scope)) {
        meeting.stale.push_back(static_cast<std::int64_t>(i));
      }
    }
    if (is_alone) return meeting;
    message = {count_, options_.exec_strategy.num_iteration_per_run,
               static_cast<std::int64_t>(whole.fingerprint)};
  } catch (const Error& error) {
    if (is_alone) throw;
    problem = error.what();
  }
  const Ints own = message;
  append_to(message, std::exchange(meeting.shares, {}));
  message.insert(message.end(), meeting.stale.begin(), meeting.stale.end());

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
    read_shares(rest, meeting.shares);
    meeting.stale.insert(meeting.stale.end(), rest.begin(), rest.end());
  }
  std::ranges::sort(meeting.stale);
  meeting.stale.erase(std::ranges::unique(meeting.stale).begin(), meeting.stale.end());
  return meeting;
}

// The replicas allocate at the same moment, so none would see what the others take.
void Replicas::expect_room(const Meeting& meeting, const Planned& planned) const {
  const Entry& entry = *meeting.entry;
  MemoryNeed need;
  for (int i = 0; i < count_; ++i)
    workers_[i].add_need(entry.compilations[i], *planned.plans[i], {}, need);
  if (need.arena == 0 && meeting.stale.empty()) return;
  for (const std::int64_t i : meeting.stale) {
    if (entry.distributions[i].kind != Distribution::Kind::owned)
      need.add_state(*entry.whole.slots[i].slot, count_ - 1);
  }
  try {
    need.expect_available(entry.whole);
  } catch (const Error& error) {
    // The other processes may have got through.
    if (comm::process_count() > 1) links_.front()->abort(error.what());
    throw;
  }
}

// Each replica's cells. A slot that is only written gets new ones.
std::vector<Cells> Replicas::mirror_state(const Meeting& meeting) const {
  const Entry& entry = *meeting.entry;
  std::vector<Redistribution> stale;
  for (const std::int64_t i : meeting.stale)
    stale.push_back(
        {meeting.cells[i].get(), entry.whole.slots[i].slot.get(), entry.distributions[i]});
  distribute(stale);

  std::vector<Cells> cells(count_);
  for (std::size_t i = 0; i < entry.whole.slots.size(); ++i) {
    const SlotSpec& spec = entry.whole.slots[i];
    const bool is_read = spec.read || spec.slot->master;
    const Cells mirrors = is_read ? mirrors_of(*meeting.cells[i]) : Cells();
    for (int replica = 0; replica < count_; ++replica) {
      const std::vector<SlotSpec>& own = entry.compilations[replica].slots;
      const std::size_t next = cells[replica].size();
      if (next == own.size() || own[next].slot != spec.slot) continue;
      cells[replica].push_back(is_read ? mirrors[replica] : std::make_shared<ir::Cell>());
    }
  }
  return cells;
}

void Replicas::connect(const Place& place) {
  if (!links_.empty()) return;
  workers_.clear();
  for (std::unique_ptr<Communicator>& member : comm::make_group(count_)) {
    links_.push_back(std::make_unique<TrackedCommunicator>(std::move(member)));
    workers_.emplace_back(backend_of(place)).set_communicator(links_.back().get());
  }
}

std::vector<Tensor> Replicas::step(int replica, const Meeting& meeting, const Plan& plan,
                                   const Cells& cells, const Scope& scope,
                                   std::vector<KernelTime>* times) {
  const Compilation& compilation = meeting.entry->compilations[replica];
  Worker& worker = workers_[replica];
  std::vector<Tensor> results;
  for (int round = 0; round < options_.exec_strategy.num_iteration_per_run; ++round) {
    if (times != nullptr) times->clear();
    Held held;
    worker.bind_feeds(compilation, meeting.feeds[replica], held);
    results = worker.run(compilation, plan, cells, scope, held, times);
    publish(compilation, worker, results, *links_[replica]);
  }
  return results;
}

std::vector<ReplicaFetch> Replicas::run(const ir::Graph& program, const Place& place,
                                        const ReplicaFeed& feed, const FetchList& fetch,
                                        const Scope& scope, std::vector<KernelTime>* times) {
  const Meeting meeting = meet(program, place, feed, fetch, scope);
  const Compilation& whole = meeting.entry->whole;
  connect(place);
  const Planned& planned = plans_for(*meeting.entry, WholeBatch(whole, meeting.shares), place);
  expect_room(meeting, planned);
  const std::vector<Cells> cells = mirror_state(meeting);

  std::vector<std::vector<Tensor>> results(count_);
  std::optional<std::string> refusal;
  const auto run_replica = [&](int i) {
    try {
      results[i] = step(i, meeting, *planned.plans[i], cells[i], scope, i == 0 ? times : nullptr);
    } catch (const AgreedRefusal& error) {
      links_[i]->finish_all();
      if (i == 0) refusal = error.what();
    }
  };
  try {
    threads_.get_or_make(count_).run(run_replica,
                                     [&](int i, const char* reason) { links_[i]->abort(reason); });
  } catch (const std::exception&) {
    links_.clear();
    for (const auto& cell : meeting.cells) forget_copies(*cell);
    throw;
  }
  for (std::size_t i = 0; i < whole.slots.size(); ++i) {
    const SlotSpec& spec = whole.slots[i];
    if (!spec.written || spec.slot->master) continue;
    if (spec.read) {
      meeting.cells[i]->set_narrowed({}, meeting.cells[i]->own());
    } else if (!refusal) {
      meeting.cells[i]->set(
          cells[0][meeting.entry->compilations[0].slot_index(spec.slot->name)]->get());
    }
  }
  if (refusal) fail("{}", *refusal);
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
  Entry& entry = entry_for(program, place, fetch);
  const FeedShares own = shares_of(entry.whole, shapes, count_);
  FeedShares all;
  for (int i = 0; i < comm::process_count(); ++i) all.insert(all.end(), own.begin(), own.end());
  plans_for(entry, WholeBatch(entry.whole, all), place);
}

CompileReport Replicas::report() const {
  if (!latest_) fail("there is no report yet: a CompiledProgram compiles at its first run");
  CompileReport report = latest_->report();
  report.compile_ms = latest_compile_ms_;
  report.replicas = std::int64_t{count_} * comm::process_count();
  if (splits_nothing_) {
    report.notes.emplace_back(
        "no feed has a free batch size, so every replica computes the whole batch; declare the "
        "first size of the feeds as -1");
  }
  report.notes.emplace_back(
      "num_iteration_per_drop_scope has nothing to do: a step leaves no temporaries behind");
  return report;
}

}  // namespace oarlock::runtime
