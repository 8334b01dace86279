#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "oarlock/error.h"
#include "train/session.h"

namespace oarlock::train {

/// A checkpoint could not be written, but the model is sound.
class NotSaved : public Error {
 public:
  using Error::Error;
};

/// Another run has taken a folder of this one's, so not even the callbacks may save.
class FolderLost : public Error {
 public:
  using Error::Error;
};

/// Empty if the run keeps no checkpoint.
std::string checkpoint_folder(const FitOptions& options);

/// The files of one call of `fit`: which are its run's own, and so which it may replace. All ranks
/// make these calls.
class RunFiles {
 public:
  RunFiles(Session& session, const FitOptions& options);

  /// The checkpoint's. Empty if the run keeps none.
  const std::string& path() const { return path_; }
  const std::string& save_dir() const { return save_dir_; }
  /// This call has replaced the checkpoint.
  bool has_written() const { return has_written_; }

  /// Takes the checkpoint's folder for this run. Returns the checkpoint to resume, if there is one.
  std::optional<Checkpoint> open();
  void expect_writable() const;
  /// For a callback that saves models into `folder`.
  void claim(const std::string& folder, const callbacks::Run& run);
  /// An earlier call's `best_model` is the one to beat, unless it was chosen on other data.
  void set_aside_incomparable_best(const Feeder& eval, bool resumed) const;

  /// A run's id follows from what it is given and from its first loss, so that a run which is
  /// repeated writes the same bytes.
  void identify_new_run(std::int64_t given);
  void identify_resumed_run(const Checkpoint& file, bool has_trained);
  void note_loss(double loss);
  /// The run has begun, so what it saves is the model's own.
  void adopt();

  /// Call it before saving. Throws `FolderLost`.
  void expect_held();
  /// Throws `NotSaved`.
  void write(const StateDict& checkpoint);
  /// After the callbacks' last hook.
  void close(bool finished);

 private:
  Session& session_;
  const FitOptions& options_;
  std::filesystem::path first_folder_;
  std::string folder_;
  std::string path_;
  std::string save_dir_;
  RunFolders folders_;
  std::int64_t run_id_ = 0;
  bool has_id_ = false;
  bool has_written_ = false;
};

}  // namespace oarlock::train
