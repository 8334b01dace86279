#include "base/atomic_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "base/error.h"

namespace oarlock {

namespace fs = std::filesystem;

AtomicFile::AtomicFile(const fs::path& path) : path_(path) {
  // Resolving links keeps a link to the file a link.
  std::error_code error;
  target_ = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) fail("cannot write '{}': {}", path.string(), error.message());
  if (!target_.has_filename() ||
      (fs::exists(target_, error) && !fs::is_regular_file(target_, error))) {
    fail("cannot write '{}': it is not the name of an ordinary file", path.string());
  }
  make_folder(target_.parent_path());
  partial_ = target_.parent_path() / ("." + target_.filename().string() + ".partial");
  while (!claim_partial()) close(descriptor_);
}

AtomicFile::~AtomicFile() {
  if (!committed_) unlink(partial_.c_str());
  close(descriptor_);
}

/// False if the file that was opened has been renamed or removed by the writer before.
bool AtomicFile::claim_partial() {
  descriptor_ = open(partial_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
  check(descriptor_ >= 0);
  // A file system without locks still serves a lone writer.
  if (flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) return false;
  struct stat opened{};
  struct stat named{};
  return fstat(descriptor_, &opened) == 0 && stat(partial_.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

void AtomicFile::reserve(std::int64_t bytes) const {
  // A file system that cannot reserve space gives no answer.
  check(fallocate(descriptor_, 0, 0, std::max<std::int64_t>(bytes, 1)) == 0 ||
        (errno != ENOSPC && errno != EDQUOT && errno != EFBIG));
}

void AtomicFile::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    check(written >= 0 || errno == EINTR);
    if (written > 0) bytes.remove_prefix(written);
  }
}

void AtomicFile::commit() {
  // A killed writer may have left a longer file.
  check(ftruncate(descriptor_, lseek(descriptor_, 0, SEEK_CUR)) == 0);
  struct stat old{};
  if (stat(target_.c_str(), &old) == 0) fchmod(descriptor_, old.st_mode & ACCESSPERMS);
  check(fsync(descriptor_) == 0);
  check(rename(partial_.c_str(), target_.c_str()) == 0);
  committed_ = true;
  sync_folder(target_.parent_path());
}

void AtomicFile::check(bool succeeded) const {
  if (succeeded) return;
  const std::string reason = std::generic_category().message(errno);
  fail("cannot write '{}': {}", path_.string(), reason);
}

void AtomicFile::sync_folder(const fs::path& folder) const {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  check(descriptor >= 0);
  // Some file systems cannot sync a folder, and say so with EINVAL.
  const bool synced = fsync(descriptor) == 0 || errno == EINVAL;
  const int reason = errno;
  close(descriptor);
  errno = reason;
  check(synced);
}

void AtomicFile::make_folder(const fs::path& folder) const {
  if (access(folder.c_str(), F_OK) == 0 || folder == folder.parent_path()) return;
  make_folder(folder.parent_path());
  check(mkdir(folder.c_str(), 0777) == 0 || errno == EEXIST);
  sync_folder(folder.parent_path());
}

void expect_writable(const fs::path& path, std::int64_t bytes) { AtomicFile(path).reserve(bytes); }

void write_text(const fs::path& path, std::string_view text) {
  std::error_code absent;
  // A stream may have been redirected to a file, whose earlier text must stay.
  const bool is_stream = path.string().starts_with("/dev/std") || path.parent_path() == "/dev/fd";
  if (is_stream || fs::is_other(path, absent)) {
    if (std::ofstream(path, std::ios::app) << text << std::flush) return;
    fail("cannot write '{}': {}", path.string(), std::generic_category().message(errno));
  }
  AtomicFile file(path);
  file.write(text);
  file.commit();
}

}  // namespace oarlock
