#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>

namespace oarlock::train {

inline constexpr const char* kCheckpointName = "last.safetensors";
inline constexpr const char* kBestModelName = "best_model.safetensors";

/// Keeps the checkpoint of a finished run beside it, before further training replaces that: the
/// weights may diverge, and stay finite for long enough to be saved. Only rank 0 calls these.
void keep_if_finished(const std::filesystem::path& checkpoint);
/// For when the longer run has finished too.
void drop_kept(const std::filesystem::path& checkpoint);
std::filesystem::path kept_beside(const std::filesystem::path& checkpoint);

/// Files, each with the time at which it was last written.
using FileTimes = std::map<std::filesystem::path, std::filesystem::file_time_type>;

/// The folders that one call of `fit` saves into. While this lives, no other run can have them.
/// All ranks make these calls, but only the first looks at the disk.
class RunFolders {
 public:
  /// `own` is what the model's earlier calls of `fit` have left. A later call may replace that,
  /// since it goes on from those weights.
  explicit RunFolders(FileTimes& own);
  ~RunFolders();
  RunFolders(const RunFolders&) = delete;
  RunFolders& operator=(const RunFolders&) = delete;

  /// An error if another live run has the folder.
  void lock(const std::string& folder);
  /// An error if another run has left its checkpoint there.
  void expect_no_checkpoint(const std::string& folder) const;
  /// The same for what `ModelCheckpoint` and `EarlyStopping` save. A run that was killed just
  /// before its first checkpoint has left the model of epoch 0, which `restarting` lets it replace.
  void expect_no_models(const std::string& folder, bool restarting) const;
  /// For a resumed run, which has the `run_id` and stands in `epoch`: an error if a model there
  /// that it may yet replace is another run's. In its checkpoint's folder, a file that names no run
  /// is the work of its callbacks.
  void expect_own_models(const std::string& folder, std::int64_t run_id, std::int64_t epoch) const;
  /// Call it before saving. A folder that was deleted or moved is locked again, which is an error
  /// if another run has taken its place.
  void renew_locks(std::int64_t run_id);
  /// Whether the model's earlier calls have left this file, as it is now. Only rank 0 knows.
  bool is_own(const std::filesystem::path& file) const;
  bool empty() const { return locks_.empty(); }
  /// The run has begun, so what it leaves in the folders will count as the model's own.
  void adopt() { adopted_ = true; }

 private:
  class Lock;
  FileTimes files_of_other_runs(const std::string& folder) const;

  FileTimes& own_;
  std::map<std::filesystem::path, std::unique_ptr<Lock>> locks_;
  bool adopted_ = false;
};

}  // namespace oarlock::train
