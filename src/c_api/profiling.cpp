// Times and inspects a model.

#include "oarlock/profiling.h"

#include <cstdlib>
#include <cstring>
#include <mutex>
#include <new>
#include <sstream>

#include "base/error.h"
#include "c_api/job_options.h"
#include "oarlock/threads.h"

namespace ol = oarlock;
using namespace oarlock::c_api;

namespace {

std::vector<std::string> names_in(const char* list) {
  std::vector<std::string> names;
  std::istringstream text(text_of(list));
  for (std::string name; std::getline(text, name, ',');) names.push_back(name);
  return names;
}

ol::profiling::StepOptions step_of(const oarlock_step_options& options) {
  const ol::BuildStrategy strategy = strategy_of(false, options.recompute_budget_mib);
  std::vector<std::string> on = names_in(options.enable);
  if (strategy.recompute) on.emplace_back("recompute");
  ol::profiling::StepOptions step{
      .freeze = text_of(options.freeze),
      .amp = amp_of(options.amp, options.amp_dtype),
      .build_strategy = ol::profiling::with_switches(strategy, on, names_in(options.disable))};
  if (count_or(options.length, 0, "length") > 0) step.length = options.length;
  return step;
}

char* new_text(const std::string& text) {
  char* copy = strdup(text.c_str());
  if (copy == nullptr) throw std::bad_alloc();
  return copy;
}

template <class Found>
char* new_text(const Found& found, bool for_people) {
  return new_text(for_people ? to_string(found) : to_json(found));
}

}  // namespace

oarlock_status* oarlock_job_bench(const oarlock_job* job, const oarlock_step_options* step,
                                  const oarlock_bench_options* options, char** result) {
  return guarded([&] {
    char*& text = cleared(result, "result");
    const JobModel model = model_without_data(job);
    const oarlock_bench_options wanted = options_of(options);
    ol::profiling::BenchOptions timing{.profile = wanted.profile != 0,
                                       .trace = text_of(wanted.trace)};
    timing.seconds = unless_zero(wanted.seconds, "seconds").value_or(timing.seconds);
    const ol::DefaultThreadsGuard threads(model.options.place.threads);
    std::unique_lock lock(seeding());
    ol::seed(model.seed);
    // By the first step all is built, so other threads need not wait for the timing.
    const auto unlock = [&] {
      if (lock) lock.unlock();
    };
    text = new_text(ol::profiling::bench(model.options, step_of(options_of(step)), timing,
                                         {.on_note = model.on_note, .on_step = unlock}),
                    wanted.as_text != 0);
  });
}

oarlock_status* oarlock_job_inspect(const oarlock_job* job, const oarlock_step_options* step,
                                    const oarlock_inspect_options* options, char** result) {
  return guarded([&] {
    char*& text = cleared(result, "result");
    const JobModel model = model_without_data(job);
    const oarlock_inspect_options wanted = options_of(options);
    const ol::DefaultThreadsGuard threads(model.options.place.threads);
    // Building takes random streams, which would change the draws of a model being loaded.
    const std::lock_guard lock(seeding());
    text = new_text(ol::profiling::inspect(model.options, step_of(options_of(step)),
                                           {.train = wanted.train != 0, .dot = text_of(wanted.dot)},
                                           {.on_note = model.on_note}),
                    wanted.as_text != 0);
  });
}

oarlock_status* oarlock_job_inspect_data(const oarlock_job* job, int64_t sample, char** result) {
  return guarded([&] {
    char*& text = cleared(result, "result");
    const oarlock_job wanted = options_of(given(job, "job"));
    const JobModel model = model_of(wanted);
    const std::lock_guard lock(seeding());
    text = new_text(ol::profiling::inspect_data(model.options, data_of(wanted), sample,
                                                {.on_note = model.on_note}));
  });
}

void oarlock_text_free(char* text) { std::free(text); }
