#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <utility>

#include "oarlock/nn/layer.h"

namespace oarlock::train {

/// The files that a model's calls of `fit` have saved. A later call may replace them, as long as it
/// continues from the same weights. Only rank 0 looks at the disk, so only it knows any files.
class SavedFiles {
 public:
  using Time = std::filesystem::file_time_type;

  void add(const std::filesystem::path& file, Time written) { files_[file] = written; }
  /// Whether the model saved this file, and nothing has written it since.
  bool contains(const std::filesystem::path& file, Time written) const;
  bool empty() const { return files_.empty(); }

  /// Forgets the files if the network was given other weights since the latest `fit`, as for the
  /// next fold of a cross-validation. Such a model starts a run of its own.
  void on_fit_begin(const nn::Layer& network);
  void on_fit_end(const nn::Layer& network);
  /// Training between two calls of `fit` changes the weights, but continues the same run.
  void on_training_step() { weights_after_fit_.reset(); }
  /// The model has been updated by `train_batch`, or by a `fit` that keeps no checkpoint.
  void on_unsaved_update() { has_unsaved_updates_ = true; }
  void on_checkpoint() { has_unsaved_updates_ = false; }
  void on_load();

  /// Whether going back to the model's own checkpoint would undo such updates.
  bool has_unsaved_updates() const { return has_unsaved_updates_; }
  /// Stores the fingerprint of the data on which `best_model` is chosen, and returns the last one.
  Ints exchange_best_model_data(Ints fingerprint) {
    return std::exchange(best_model_data_, std::move(fingerprint));
  }

 private:
  std::map<std::filesystem::path, Time> files_;
  /// The checksum of the weights when the latest `fit` ended, unless they have been trained since.
  std::optional<std::int64_t> weights_after_fit_;
  bool has_unsaved_updates_ = false;
  Ints best_model_data_;
};

}  // namespace oarlock::train
