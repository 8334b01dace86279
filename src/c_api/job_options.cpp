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

JobModel model_without_data(const oarlock_job* pointer) {
  const oarlock_job job = options_of(given(pointer, "job"));
  require(text_of(job.data).empty() && job.data_options == nullptr,
          "bench, inspect and export take no data");
  return model_of(job);
}

job::DataOptions data_of(const oarlock_job& job) {
  const char* path = given(job.data, "data");
  const oarlock_data_options options = options_of(job.data_options);
  require(options.unlabelled == 0 && options.test_split == 0,
          "a job decides on `unlabelled` and `test_split` itself");
  const io::DataOptions reading = reading_of(options);
  job::DataOptions data{.path = path,
                        .label = reading.label,
                        .columns = reading.inputs,
                        .standardize = reading.standardize,
                        .encoding = reading.encoding};
  if (reading.scaling) {
    data.mean = reading.scaling->mean;
    data.std = reading.scaling->std;
  }
  return data;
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
