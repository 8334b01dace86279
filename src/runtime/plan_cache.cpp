#include "runtime/plan_cache.h"

#include "base/error.h"
#include "base/parallel.h"
#include "runtime/replicas/replicas.h"
#include "runtime/stopwatch.h"

namespace oarlock::runtime {
namespace {

bool same_shape(const std::optional<Ints>& planned, const Ints* given) {
  return planned ? given != nullptr && *planned == *given : given == nullptr;
}

}  // namespace

PlanCache::Entry& PlanCache::compile(const ir::Graph& source, const FetchList& fetches,
                                     const Place& target) {
  const std::uint64_t version = source.version;
  const std::vector<FetchTarget> targets = resolve_fetches(source, fetches);
  entries_.forget([&](const Entry& entry) { return entry.version != version; });
  return entries_.find_or_make(
      [&](const Entry& entry) {
        return entry.fetches == targets && entry.backend == target.backend;
      },
      [&] {
        const Stopwatch stopwatch;
        return Entry{targets, version, target.backend,
                     Compilation(source, targets, strategy_, backend_of(target), inference),
                     stopwatch.milliseconds()};
      });
}

const Plan& PlanCache::plan(Entry& entry, const FeedShapes& shapes, const Place& target) {
  const int wanted = inference && inference->threads > 0 ? inference->threads : target.threads;
  const int threads = wanted > 0 ? wanted : default_thread_count();
  if (!strategy_.cache_runtime_context) entry.plans.forget([](const ShapedPlan&) { return true; });
  const ShapedPlan& found = entry.plans.find_or_make(
      [&](const ShapedPlan& known) {
        return known.threads == threads && std::ranges::equal(known.shapes, shapes, same_shape);
      },
      [&] {
        const Stopwatch stopwatch;
        const Compilation& compilation = entry.compilation;
        require_needed_feeds(compilation.feeds, shapes);
        ShapedPlan made{.threads = threads};
        for (const Ints* shape : shapes)
          made.shapes.push_back(shape != nullptr ? std::optional(*shape) : std::nullopt);
        made.plan = std::make_shared<const Plan>(compilation, Sizes(compilation.feeds, shapes),
                                                 strategy_, backend_of(target), threads);
        made.compile_ms = stopwatch.milliseconds();
        return made;
      });
  latest_ = found.plan;
  latest_compile_ms_ = entry.compile_ms + found.compile_ms;
  return *latest_;
}

CompileReport PlanCache::report() const {
  if (replicas) return replicas->report();
  if (!latest_) fail("there is no report yet: a CompiledProgram compiles at its first run");
  CompileReport result = latest_->report();
  result.compile_ms = latest_compile_ms_;
  return result;
}

}  // namespace oarlock::runtime
