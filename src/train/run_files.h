#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "oarlock/error.h"
#include "train/run_folders.h"
#include "train/snapshot.h"

namespace oarlock::train {

/// A checkpoint could not be written, but the model is sound.
class NotSaved : public Error {
 public:
  using Error::Error;
};

/// Another run has taken one of this run's folders, so not even the callbacks may save.
class FolderLost : public Error {
 public:
  using Error::Error;
};

/// Returns the checkpoint's folder, or "" if the run keeps no checkpoint.
std::string checkpoint_folder(const FitOptions& options);

/// Manages the files of one call of `fit`, and makes sure that it replaces only those of its own
/// run. All ranks must make the same calls.
class RunFiles {
 public:
  RunFiles(const ModelDefinition& model, RunState& state, const FitOptions& options);

  /// The path of the checkpoint, or "" if the run keeps none.
  const std::string& path() const { return path_; }
  const std::string& save_dir() const { return save_dir_; }
  /// Whether this call has written the checkpoint.
  bool has_written() const { return has_written_; }

  /// Locks the checkpoint's folder for this run. Returns the checkpoint to resume, if there is one.
  std::optional<Checkpoint> open();
  void expect_writable() const;
  /// Locks a folder that a callback saves models into, and refuses it if it holds another run's.
  void claim(const std::string& folder, const callbacks::Run& run);
  /// This call has to beat an earlier call's `best_model`. If that was chosen on other data, the
  /// scores cannot be compared, so the file is renamed.
  void rename_incomparable_best_model(const DistributedLoader& eval, bool resumed) const;

  /// A run's id is a checksum of its settings, its seed and its first loss, so that a repeated run
  /// writes the same bytes.
  void identify_new_run(std::int64_t given);
  void identify_resumed_run(const Checkpoint& file, bool has_trained);
  void record_loss(double loss);
  /// Call it once the run has begun. What it saves from then on counts as the model's own files.
  void take_ownership();

  /// Call it before saving. It throws `FolderLost` if another run has taken a folder.
  void expect_locked();
  /// Writes the checkpoint, or throws `NotSaved`.
  void write(const Snapshot& snapshot);
  /// Call it after the callbacks' last hook.
  void close(bool finished);

 private:
  const ModelDefinition& model_;
  RunState& state_;
  SavedFiles& saved_ = state_.saved_files();
  const FitOptions& options_;
  std::filesystem::path initial_directory_;
  std::string folder_;
  std::string path_;
  std::string save_dir_;
  RunFolders folders_;
  std::int64_t run_id_ = 0;
  bool has_id_ = false;
  bool has_written_ = false;
};

}  // namespace oarlock::train
