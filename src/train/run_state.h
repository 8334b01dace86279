#pragma once

#include <atomic>
#include <cstdint>

#include "train/base_weights.h"
#include "train/saved_files.h"

namespace oarlock::train {

/// What a model remembers about its training, from one call to the next.
class RunState {
 public:
  /// Marks a call of `fit` as in progress for as long as it lives.
  class FitGuard {
   public:
    explicit FitGuard(RunState& run);
    ~FitGuard();
    FitGuard(const FitGuard&) = delete;
    FitGuard& operator=(const FitGuard&) = delete;

   private:
    RunState& run_;
  };
  bool is_fitting() const { return fitting_; }

  // Any thread or signal handler may make these requests. `fit` obeys them after an update.
  void request_stop() noexcept { stop_requested_ = true; }
  void request_interrupt() noexcept { interrupt_requested_ = true; }
  bool stop_requested() const { return stop_requested_; }
  bool interrupt_requested() const { return interrupt_requested_; }

  /// Counts over all calls of `fit`, so that a second call shuffles differently from the first.
  std::int64_t epochs_begun() const { return epochs_begun_; }
  void set_epochs_begun(std::int64_t epochs) { epochs_begun_ = epochs; }
  /// The optimizer's updates in the latest `fit`, or in the run that a loaded file came from.
  std::int64_t updates() const { return updates_; }
  void set_updates(std::int64_t updates) { updates_ = updates; }
  /// Identifies the run that trained the weights, and goes into each saved file. 0 means unknown.
  std::int64_t id() const { return id_; }
  void set_id(std::int64_t id) { id_ = id; }
  /// The model has loaded the weights of the run `id`, as they were after `updates`.
  void on_load(std::int64_t id, std::int64_t updates);

  /// The checksums of the values that the model took from files.
  const WeightChecksums& base_weights() const { return base_weights_; }
  /// Adds those of the network's own source file. A loaded value has replaced those, so it stays.
  void add_source_weights(WeightChecksums checksums) { base_weights_.merge(checksums); }
  void add_loaded_weights(const WeightChecksums& checksums);

  SavedFiles& saved_files() { return saved_files_; }

 private:
  bool fitting_ = false;
  std::atomic<bool> stop_requested_{false};
  std::atomic<bool> interrupt_requested_{false};
  std::int64_t epochs_begun_ = 0;
  std::int64_t updates_ = 0;
  std::int64_t id_ = 0;
  WeightChecksums base_weights_;
  SavedFiles saved_files_;
};

}  // namespace oarlock::train
