#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

namespace oarlock::train {

inline constexpr const char* kCheckpointName = "last.safetensors";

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
