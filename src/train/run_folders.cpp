#include "train/run_folders.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <thread>

#include "base/error.h"
#include "train/ranks.h"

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

bool is_saved_by_runs(const fs::path& file) {
  const std::string stem = file.stem();
  const bool is_epoch = stem.find_first_not_of("0123456789") == std::string::npos;
  return file.extension() == ".safetensors" &&
         (is_epoch || stem == "last" || stem == "final" || stem == "best_model");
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

}  // namespace

/// The system releases it when the process ends, so a killed run never blocks the next one. It is
/// on a file, because NFS does not show other machines a lock on a folder.
class RunFolders::Lock {
 public:
  explicit Lock(const fs::path& folder) : path_(folder / ".oarlock.lock") {}
  ~Lock() {
    if (descriptor_ < 0) return;
    unlink(path_.c_str());
    close(descriptor_);
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

  /// False if another run holds it. A folder that cannot be written needs no lock, and a file
  /// system without locks still serves a lone run.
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

RunFolders::RunFolders(FileTimes& own) : own_(own) {}

RunFolders::~RunFolders() {
  if (!adopted_) return;
  for (const auto& entry : locks_) {
    for (const auto& [file, time] : saved_files(entry.first)) own_[file] = time;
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
  std::erase_if(files, [&](const auto& file) {
    return own_.contains(file.first) && own_.at(file.first) == file.second;
  });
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
      fail(
          "the folder '{}' holds models of an earlier run, such as {}, which this one would "
          "replace. Choose another folder, or delete them",
          folder, name);
    }
  });
}

}  // namespace oarlock::train
