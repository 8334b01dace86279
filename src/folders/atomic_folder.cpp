#include "folders/atomic_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace oarlock::folders {
namespace {

namespace fs = std::filesystem;

void check(bool succeeded, const fs::path& path) {
  if (succeeded) return;
  const std::string reason = std::generic_category().message(errno);
  fail("cannot write '{}': {}", path.string(), reason);
}

/// Makes an empty folder whose name starts with `stem`, and that no other writer has.
fs::path new_folder(const fs::path& parent, const std::string& stem, const fs::path& blamed) {
  for (int number = 1;; ++number) {
    const fs::path path = parent / (number == 1 ? stem : fmt::format("{}-{}", stem, number));
    if (mkdir(path.c_str(), 0777) == 0) return path;
    check(errno == EEXIST, blamed);
  }
}

void sync_folder(const fs::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

bool is_mount_point(const fs::path& folder) {
  struct stat inner{};
  struct stat outer{};
  return stat(folder.c_str(), &inner) == 0 && stat(folder.parent_path().c_str(), &outer) == 0 &&
         inner.st_dev != outer.st_dev;
}

/// The first entry that is neither one of `own_files` nor a folder above one, or else "".
std::string foreign_entry(const fs::path& folder, const std::vector<std::string>& own_files,
                          std::error_code& error) {
  const fs::recursive_directory_iterator end;
  for (fs::recursive_directory_iterator at(folder, error); !error && at != end;
       at.increment(error)) {
    const std::string name = at->path().lexically_relative(folder).string();
    const fs::file_status status = at->symlink_status(error);
    const auto accounts_for_it = [&](const std::string& file) {
      const std::string own = fs::path(file).lexically_normal().string();
      return fs::is_directory(status) ? own.starts_with(name + "/")
                                      : own == name && fs::is_regular_file(status);
    };
    if (std::ranges::none_of(own_files, accounts_for_it)) return name;
  }
  return "";
}

}  // namespace

AtomicFolder::AtomicFolder(const fs::path& path) : path_(path) {
  std::error_code error;
  target_ = fs::weakly_canonical(fs::absolute(path, error), error);
  if (!target_.has_filename()) target_ = target_.parent_path();
  if (!error) fs::create_directories(target_.parent_path(), error);
  if (error) fail("cannot write '{}': {}", path.string(), error.message());
  if (fs::equivalent(target_, ".", error) || !target_.has_filename() || is_mount_point(target_)) {
    fail("cannot write '{}': it cannot be replaced as a whole, so name a folder inside it",
         path.string());
  }
  partial_ =
      new_folder(target_.parent_path(), "." + target_.filename().string() + ".partial", path);
}

AtomicFolder::~AtomicFolder() {
  std::error_code ignored;
  if (!partial_.empty()) fs::remove_all(partial_, ignored);
}

void AtomicFolder::expect_replaceable(const std::vector<std::string>& own_files) const {
  std::error_code error;
  if (!fs::exists(fs::symlink_status(target_, error))) return;
  if (!fs::is_directory(target_, error)) fail("cannot write '{}': it is a file", path_.string());
  const std::string foreign = foreign_entry(target_, own_files, error);
  if (error) fail("cannot write '{}': {}", path_.string(), error.message());
  if (!foreign.empty()) {
    fail(
        "cannot write '{}': it holds {}, which is not part of a model that Oarlock wrote there. "
        "Name a new folder, or an empty one",
        path_.string(), in_quotes(foreign, '\''));
  }
}

void AtomicFolder::exchange() {
  struct stat old{};
  if (stat(target_.c_str(), &old) == 0) chmod(partial_.c_str(), old.st_mode & ALLPERMS);
  if (rename(partial_.c_str(), target_.c_str()) == 0) return partial_.clear();
  check(errno == ENOTEMPTY || errno == EEXIST, path_);
  if (renameat2(AT_FDCWD, partial_.c_str(), AT_FDCWD, target_.c_str(), RENAME_EXCHANGE) == 0)
    return;
  // Some file systems cannot exchange. There the old folder steps aside first, and stays whole.
  check(errno == EINVAL || errno == ENOSYS, path_);
  const fs::path aside =
      new_folder(target_.parent_path(), target_.filename().string() + ".old", path_);
  check(rename(target_.c_str(), aside.c_str()) == 0, path_);
  check(rename(partial_.c_str(), target_.c_str()) == 0, path_);
  partial_ = aside;
}

void AtomicFolder::commit(const std::vector<std::string>& own_files) {
  try {
    expect_replaceable(own_files);
    exchange();
  } catch (const Error& error) {
    // It may have taken hours to compute, so it must outlast the destructor whatever happens next.
    const fs::path finished = std::exchange(partial_, {});
    const fs::path kept =
        new_folder(target_.parent_path(), target_.filename().string() + ".new", path_);
    const bool is_moved = rename(finished.c_str(), kept.c_str()) == 0;
    fail("{}. The new folder is '{}'", error.what(), (is_moved ? kept : finished).string());
  }
  sync_folder(target_.parent_path());
}

}  // namespace oarlock::folders
