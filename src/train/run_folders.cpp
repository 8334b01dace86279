#include "train/run_folders.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <optional>
#include <thread>

#include "base/error.h"
#include "train/ranks.h"
#include "train/snapshot.h"
#include "train/state_parts.h"

namespace oarlock::train {
namespace {

namespace fs = std::filesystem;

// A run that was killed keeps its lock until its last write is done, and a launcher may start the
// next one before that.
constexpr std::chrono::milliseconds kPause{20};
constexpr int kAttempts = 50;

fs::path real_path(const std::string& folder) {
  std::error_code reported_by_first_write;
  return fs::weakly_canonical(fs::absolute(folder, reported_by_first_write) / ".",
                              reported_by_first_write);
}

/// The epoch of a model that is saved under its epoch's number.
std::optional<std::int64_t> epoch_of(const fs::path& file) {
  const std::string stem = file.stem();
  std::int64_t epoch = 0;
  const auto [end, error] = std::from_chars(stem.data(), stem.data() + stem.size(), epoch);
  if (error != std::errc() || end != stem.data() + stem.size() || epoch < 0) return std::nullopt;
  return epoch;
}

bool is_saved_by_runs(const fs::path& file) {
  const std::string stem = file.stem();
  return file.extension() == ".safetensors" &&
         (epoch_of(file) || stem == "last" || stem == "final" || stem == "best_model");
}

FileTimes saved_files(const fs::path& folder) {
  FileTimes files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); entry != fs::directory_iterator();
       entry.increment(error)) {
    if (is_saved_by_runs(entry->path())) files[entry->path()] = entry->last_write_time(error);
  }
  return files;
}

/// Returns 0 for a file that is missing or damaged, too.
std::int64_t run_id_of(const fs::path& file) {
  try {
    return run_id_in(read_checkpoint(file).tensors);
  } catch (const Error&) {
    return 0;
  }
}

[[noreturn]] void refuse_models(const std::string& folder, const std::string& example) {
  fail(
      "the folder '{}' holds models of an earlier run, such as {}, which this one would "
      "replace. Choose another folder, or delete them",
      folder, example);
}

}  // namespace

fs::path finished_backup_of(const fs::path& checkpoint) {
  return checkpoint.parent_path() / "last_finished.safetensors";
}

void back_up_if_finished(const fs::path& checkpoint) {
  std::error_code error;
  if (!fs::is_regular_file(checkpoint, error)) return;
  const StateDict run = part_under(read_checkpoint(checkpoint).tensors, kRunPart);
  // The earliest checkpoints do not say whether their run has finished, so they are backed up too.
  if (run.contains("finished") && integer_at(run, "finished") == 0) return;
  remove_backup(checkpoint);
  fs::create_hard_link(fs::canonical(checkpoint, error), finished_backup_of(checkpoint), error);
  if (error && !fs::copy_file(checkpoint, finished_backup_of(checkpoint), error))
    fail("cannot write {}: {}", finished_backup_of(checkpoint).string(), error.message());
}

void remove_backup(const fs::path& checkpoint) {
  std::error_code does_no_harm;
  fs::remove(finished_backup_of(checkpoint), does_no_harm);
}

/// An exclusive lock on a folder. The system releases it when the process ends, so a killed run
/// never blocks the next one. It locks a file, because NFS does not share locks on folders.
class RunFolders::Lock {
 public:
  explicit Lock(const fs::path& folder) : path_(folder / ".oarlock.lock") {}
  ~Lock() {
    if (descriptor_ < 0) return;
    if (!is_lost()) unlink(path_.c_str());
    close(descriptor_);
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

  /// Returns false if another run holds the lock. A folder that cannot be written needs no lock,
  /// and a single run still works on a file system without locks.
  bool acquire() {
    for (;;) {
      const int opened = open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
      if (opened < 0) return true;
      const bool taken = flock(opened, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
      if (!taken && is_still_named(opened)) {
        descriptor_ = opened;
        return true;
      }
      close(opened);
      if (taken) return false;
    }
  }

  /// Whether the lock's file, or the whole folder, has been deleted or moved.
  bool is_lost() const { return descriptor_ >= 0 && !is_still_named(descriptor_); }

 private:
  /// The run before may have removed the file between our opening and our locking it.
  bool is_still_named(int descriptor) const {
    struct stat opened{};
    struct stat named{};
    return fstat(descriptor, &opened) == 0 && stat(path_.c_str(), &named) == 0 &&
           opened.st_ino == named.st_ino;
  }

  fs::path path_;
  int descriptor_ = -1;
};

RunFolders::RunFolders(SavedFiles& own) : own_(own) {}

RunFolders::~RunFolders() {
  if (!owns_files_) return;
  for (const auto& [folder, lock] : locks_) {
    if (lock->is_lost()) continue;
    for (const auto& [file, time] : saved_files(folder)) own_.add(file, time);
  }
}

void RunFolders::lock(const std::string& folder) {
  on_first_rank([&] {
    std::error_code reported_by_first_write;
    fs::create_directories(folder, reported_by_first_write);
    const fs::path real = real_path(folder);
    if (real.empty() || locks_.contains(real)) return;
    auto lock = std::make_unique<Lock>(real);
    for (int attempt = 1; !lock->acquire(); ++attempt) {
      std::this_thread::sleep_for(kPause);
      if (attempt < kAttempts) continue;
      fail("the folder '{}' is in use by another run: wait for that, or give this one its own",
           folder);
    }
    locks_[real] = std::move(lock);
  });
}

FileTimes RunFolders::files_of_other_runs(const std::string& folder) const {
  FileTimes files = saved_files(real_path(folder));
  std::erase_if(files, [&](const auto& file) { return own_.contains(file.first, file.second); });
  return files;
}

void RunFolders::expect_no_checkpoint(const std::string& folder) const {
  on_first_rank([&] {
    if (!files_of_other_runs(folder).contains(real_path(folder) / kCheckpointName)) return;
    fail(
        "the folder '{}' holds the checkpoint of an earlier run, which this one would replace. "
        "Resume that run (--resume), choose another folder, or delete its files",
        folder);
  });
}

void RunFolders::expect_no_models(const std::string& folder, bool restarting) const {
  on_first_rank([&] {
    for (const auto& entry : files_of_other_runs(folder)) {
      const std::string name = entry.first.filename();
      if (name == kCheckpointName || (restarting && name == "0.safetensors")) continue;
      refuse_models(folder, name);
    }
  });
}

void RunFolders::expect_own_models(const std::string& folder, std::int64_t run_id,
                                   std::int64_t epoch) const {
  on_first_rank([&] {
    const fs::path checkpoint = real_path(folder) / kCheckpointName;
    for (const auto& entry : files_of_other_runs(folder)) {
      const fs::path& file = entry.first;
      if (file == checkpoint || epoch_of(file).value_or(epoch) < epoch) continue;
      const std::int64_t writer = run_id_of(file);
      if (writer == run_id || (writer == 0 && run_id_of(checkpoint) == run_id)) continue;
      refuse_models(folder, file.filename());
    }
  });
}

void RunFolders::renew_locks(std::int64_t run_id) {
  on_first_rank([&] {
    for (auto& [folder, lock] : locks_) {
      if (!lock->is_lost()) continue;
      std::error_code reported_by_next_write;
      fs::create_directories(folder, reported_by_next_write);
      auto again = std::make_unique<Lock>(folder);
      const auto is_this_runs = [&](const auto& file) { return run_id_of(file.first) == run_id; };
      if (!again->acquire() || !std::ranges::all_of(saved_files(folder), is_this_runs)) {
        fail("another run has taken the folder '{}', so this one saves no more there",
             folder.string());
      }
      lock = std::move(again);
    }
  });
}

bool RunFolders::is_own(const fs::path& file) const {
  const fs::path real = real_path(file.parent_path()) / file.filename();
  std::error_code absent;
  return own_.contains(real, fs::last_write_time(real, absent));
}

}  // namespace oarlock::train
