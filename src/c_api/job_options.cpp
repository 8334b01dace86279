#include "c_api/job_options.h"

#include <cmath>

namespace oarlock::c_api {

JobModel model_of(const oarlock_job& job) {
  const oarlock_model_options model = options_of(job.model_options);
  JobModel result{model_options_of(given(job.model, "model"), model), model.seed};
  if (count_or(job.batch_size, 0, "batch_size") > 0) result.options.batch_size = job.batch_size;
  if (job.note != nullptr)
    result.on_note = [job](const std::string& note) { job.note(note.c_str(), job.context); };
  return result;
}

std::optional<amp::Config> amp_of(const char* level, const char* dtype) {
  if (text_of(level).empty()) {
    require(text_of(dtype).empty(), "amp_dtype needs amp");
    return std::nullopt;
  }
  amp::Config config{.level = amp::parse_level(level)};
  if (!text_of(dtype).empty()) config.dtype = parse_dtype(dtype);
  return config;
}

BuildStrategy strategy_of(bool recompute, double budget_mib) {
  constexpr double kMostMib = 1e12;
  require(budget_mib < kMostMib, "recompute_budget_mib must be a size in MiB");
  const auto budget = unless_zero(budget_mib, "recompute_budget_mib");
  BuildStrategy strategy;
  strategy.recompute = recompute || budget;
  strategy.recompute_budget_bytes = std::llround(budget.value_or(0) * (1 << 20));
  return strategy;
}

}  // namespace oarlock::c_api
