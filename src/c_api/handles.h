#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <vector>

#include "c_api/boundary.h"
#include "oarlock/fine_tune.h"

// NOLINTBEGIN(readability-identifier-naming)
struct oarlock_model {
  oarlock::fine_tune::Tuner tuner;
  oarlock::Model model;
  std::uint64_t seed = 0;
  int threads = 0;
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

/// As `guarded`, with the model to itself and held to its threads.
oarlock_status* with_model(oarlock_model* model, FunctionRef<void()> work) noexcept;

std::int64_t batch_size_or_usual(const oarlock_model& model, std::int64_t size);

}  // namespace oarlock::c_api
