#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "train/saved_files.h"

namespace oarlock::train {

inline constexpr const char* kCheckpointName = "last.safetensors";
inline constexpr const char* kBestModelName = "best_model.safetensors";

/// Backs up the checkpoint of a finished run before further training replaces it, because the
/// weights may diverge and yet stay finite for long enough to be saved. Only rank 0 calls these.
void back_up_if_finished(const std::filesystem::path& checkpoint);
/// Removes that backup, once the longer run has finished too.
void remove_backup(const std::filesystem::path& checkpoint);
std::filesystem::path finished_backup_of(const std::filesystem::path& checkpoint);

/// Files, each with the time at which it was last written.
using FileTimes = std::map<std::filesystem::path, SavedFiles::Time>;

/// Locks the folders that one call of `fit` saves into, for as long as this lives. All ranks make
/// these calls, but only rank 0 looks at the disk.
class RunFolders {
 public:
  /// `own` lists the files of the model's earlier calls of `fit`. This call may replace them, since
  /// it continues from those weights.
  explicit RunFolders(SavedFiles& own);
  ~RunFolders();
  RunFolders(const RunFolders&) = delete;
  RunFolders& operator=(const RunFolders&) = delete;

  /// Throws if another run holds the folder's lock.
  void lock(const std::string& folder);
  /// Throws if another run has left its checkpoint in the folder.
  void expect_no_checkpoint(const std::string& folder) const;
  /// The same for what `ModelCheckpoint` and `EarlyStopping` save. A run that was killed just
  /// before its first checkpoint has left the model of epoch 0, which `restarting` lets it replace.
  void expect_no_models(const std::string& folder, bool restarting) const;
  /// For a run with `run_id` that resumes in `epoch`. Throws if the folder has another run's model
  /// that this run might replace. Beside the run's own checkpoint, a file without a run id is
  /// assumed to come from the run's callbacks.
  void expect_own_models(const std::string& folder, std::int64_t run_id, std::int64_t epoch) const;
  /// Call it before saving. It locks a folder again that was deleted or moved, and throws if
  /// another run has taken its place.
  void renew_locks(std::int64_t run_id);
  /// Whether an earlier call of the model wrote this file, and nothing has since. Only rank 0
  /// knows.
  bool is_own(const std::filesystem::path& file) const;
  bool empty() const { return locks_.empty(); }
  /// Call it once the run has begun. What it leaves in the folders then counts as the model's own.
  void take_ownership() { owns_files_ = true; }

 private:
  class Lock;
  FileTimes files_of_other_runs(const std::string& folder) const;

  SavedFiles& own_;
  std::map<std::filesystem::path, std::unique_ptr<Lock>> locks_;
  bool owns_files_ = false;
};

}  // namespace oarlock::train
