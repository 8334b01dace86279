#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "c_api/handles.h"

/// The options that training, timing and inspecting a job's model have in common.
namespace oarlock::c_api {

struct JobModel {
  job::ModelOptions options;
  std::uint64_t seed = 0;
  std::function<void(const std::string&)> on_note{};
};

JobModel model_of(const oarlock_job& job);
JobModel model_without_data(const oarlock_job* pointer);
job::DataOptions data_of(const oarlock_job& job);
std::optional<amp::Config> amp_of(const char* level, const char* dtype);
BuildStrategy strategy_of(bool recompute, double budget_mib);

}  // namespace oarlock::c_api
