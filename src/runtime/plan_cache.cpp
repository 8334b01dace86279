#include "runtime/plan_cache.h"

#include <algorithm>

#include "base/error.h"
#include "passes/sharding/sharding.h"
#include "runtime/inference.h"
#include "runtime/stopwatch.h"

namespace oarlock::runtime {
namespace {

bool same_shape(const std::optional<Ints>& planned, const Ints* given) {
  return planned ? given != nullptr && *planned == *given : given == nullptr;
}

}  // namespace

const Cells& PlanCache::Entry::cells_in(const Scope& scope) {
  const std::shared_ptr<StateTable>& table = Access::table(scope);
  if (last_scope.lock() != table) {
    last_cells.clear();
    for (const SlotSpec& spec : compilation.slots) last_cells.push_back(table->bind(*spec.slot));
    last_scope = table;
  }
  return last_cells;
}

bool PlanCache::Entry::suits(const Scope& scope) {
  const Cells& cells = cells_in(scope);
  for (std::size_t i = 0; i < cells.size(); ++i) {
    if (!compilation.slots[i].written && cells[i]->format() != formats[i]) return false;
  }
  return true;
}

void PlanCache::configure(BuildStrategy strategy, CompileMode mode) {
  entries_.forget([](const Entry&) { return true; });
  latest_ = previous_ = nullptr;
  strategy_ = std::move(strategy);
  mode_ = std::move(mode);
}

PlanCache::Entry& PlanCache::compile(const ir::Graph& program, const FetchList& fetches,
                                     const Backend& backend, const Scope& scope) {
  const std::uint64_t version = program.version;
  const std::vector<FetchTarget> targets = resolve_fetches(program, fetches);
  const auto matches = [&](const Entry& entry) {
    return entry.fetches == targets && entry.backend == &backend;
  };
  entries_.forget([&](Entry& entry) {
    return entry.version != version || (matches(entry) && !entry.suits(scope));
  });
  return entries_.find_or_make(matches, [&] {
    const Stopwatch stopwatch;
    std::map<std::string, WeightFormat> formats;
    const auto format_of = [&](const ir::Slot& slot) {
      return formats[slot.name] = Access::table(scope)->bind(slot)->format();
    };
    Entry entry{targets, version, &backend,
                Compilation(program, targets, strategy_, backend, mode_, format_of)};
    for (const SlotSpec& spec : entry.compilation.slots)
      entry.formats.push_back(formats[spec.slot->name]);
    for (int i = 0; mode_.replicas && i < mode_.replicas->local; ++i)
      entry.shares.push_back(entry.compilation.for_replica(mode_.replicas->first_rank + i));
    entry.compile_ms = stopwatch.milliseconds();
    return entry;
  });
}

PlanCache::Plans& PlanCache::plan(Entry& entry, const FeedShapes& shapes,
                                  std::span<const Target> targets, const SampleCounts& samples,
                                  ForEachReplica for_each) {
  if (!strategy_.cache_runtime_context) entry.plans.forget([](const auto&) { return true; });
  const std::shared_ptr<Plans>& found = entry.plans.find_or_make(
      [&](const std::shared_ptr<Plans>& known) {
        return std::ranges::equal(known->targets, targets) && known->samples == samples &&
               std::ranges::equal(known->shapes, shapes, same_shape);
      },
      [&] { return make_plans(entry, shapes, targets, samples, for_each); });
  previous_ = std::exchange(latest_, found);
  latest_compile_ms_ = entry.compile_ms + found->compile_ms;
  const Compilation& compilation = entry.compilation;
  splits_nothing_ = compilation.sharding && compilation.sharding->feeds.empty() &&
                    std::ranges::any_of(compilation.feeds, &FeedSpec::needed);
  return *found;
}

std::shared_ptr<PlanCache::Plans> PlanCache::make_plans(const Entry& entry,
                                                        const FeedShapes& shapes,
                                                        std::span<const Target> targets,
                                                        const SampleCounts& samples,
                                                        ForEachReplica for_each) {
  const Stopwatch stopwatch;
  const Compilation& whole = entry.compilation;
  require_needed_feeds(whole.feeds, shapes);
  const Sizes sizes = whole.sizes_of(shapes, samples, 0);
  whole.assumptions.check(sizes);

  auto made = std::make_shared<Plans>(
      Plans{.samples = samples, .targets = {targets.begin(), targets.end()}});
  for (const Ints* shape : shapes)
    made->shapes.push_back(shape != nullptr ? std::optional(*shape) : std::nullopt);
  made->replicas.resize(targets.size());
  ConstantPool& constants = mode_.inference ? mode_.inference->constants : constants_;
  const auto make = [&](int i) {
    made->replicas[i] = std::make_unique<PreparedPlan>(
        entry.compilation_of(i),
        mode_.replicas ? whole.sizes_of(shapes, samples, mode_.replicas->first_rank + i) : sizes,
        strategy_, *targets[i].backend, targets[i].threads, constants);
  };
  if (for_each) {
    for_each(make);
  } else {
    for (int i = 0; i < std::ssize(targets); ++i) make(i);
  }
  made->compile_ms = stopwatch.milliseconds();
  return made;
}

CompileReport PlanCache::report() const {
  if (!latest_) fail("there is no report yet: a CompiledProgram compiles at its first run");
  CompileReport report = latest_->replicas.front()->plan.report();
  report.compile_ms = latest_compile_ms_;
  if (!mode_.replicas) return report;
  report.replicas = mode_.replicas->total;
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
