#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "c_api/boundary.h"
#include "oarlock/job.h"

// NOLINTBEGIN(readability-identifier-naming)
struct oarlock_model {
  oarlock::fine_tune::Tuner tuner;
  std::uint64_t seed = 0;
  int threads = 0;
  oarlock::optimizer::Optimizer optimizer;
  /// None until the tuner's network has been built.
  std::optional<oarlock::Model> model;
  /// For `oarlock_model_cancel`, which may come at any time: that model, and a request that it has
  /// not been given yet.
  std::atomic<const oarlock::Model*> cancellable = nullptr;
  std::atomic<bool> cancel_waits = false;
  /// Until the weights change.
  std::optional<oarlock::inference::Predictor> predictor;
  std::vector<std::string> data_notes;
  /// What the caller was last pointed to.
  std::string description;
  std::string notes;
  std::atomic<bool> busy = false;
};

struct oarlock_data {
  oarlock::io::DatasetPtr samples;
  /// Of data that was made without a model, so that its labels have not been checked.
  oarlock::Tensor last_tensor;
  /// Of other data: the loss that its labels were read and checked for.
  std::string loss;
};

struct oarlock_outputs {
  std::vector<std::string> names;
  std::vector<oarlock::Tensor> tensors;
};
// NOLINTEND(readability-identifier-naming)

namespace oarlock::c_api {

/// As `guarded`, with the model to itself and held to its threads. It builds nothing.
oarlock_status* with_tuner(oarlock_model* model, FunctionRef<void()> work) noexcept;
/// The same, once `model->model` exists.
oarlock_status* with_model(oarlock_model* model, FunctionRef<void()> work) noexcept;

/// The random streams are the process's, so whatever seeds them and then builds holds this.
std::recursive_mutex& seeding();
/// Makes `model.model`. The caller has seeded.
void build(oarlock_model& model);
void pass_on_cancel(oarlock_model& model) noexcept;

std::int64_t batch_size_or_usual(const oarlock_model& model, std::int64_t size);
std::optional<double> unless_zero(double value, const char* name);
double accuracy_in(const Logs& logs);

job::ModelOptions model_options_of(const char* name, const oarlock_model_options& options);
io::DataOptions reading_of(const oarlock_data_options& options);

using OnProgress = std::int32_t (*)(const oarlock_progress*, void*);
/// Calls `progress` after each update and evaluation, and has the model stop if that says so.
Shared<callbacks::Callback> progress_callback(OnProgress progress, void* context,
                                              std::int64_t accumulate);

}  // namespace oarlock::c_api
