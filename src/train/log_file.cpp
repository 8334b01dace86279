#include "train/log_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <tuple>

#include "base/error.h"

namespace oarlock::callbacks {

LogFile::LogFile(std::string path, bool append) : path_(std::move(path)) {
  std::error_code reported_by_open;
  std::filesystem::create_directories(std::filesystem::path(path_).parent_path(), reported_by_open);
  descriptor_ =
      open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | (append ? 0 : O_TRUNC), 0666);
  if (descriptor_ < 0) refuse(errno);
}

LogFile::~LogFile() { close(descriptor_); }

void LogFile::write(std::string_view record) {
  for (std::int64_t done = 0; failure_ == 0 && done < std::ssize(record);) {
    const ssize_t written = ::write(descriptor_, record.data() + done, record.size() - done);
    if (written >= 0) {
      done += written;
    } else if (errno != EINTR) {
      failure_ = errno;
      if (done > 0) std::ignore = ftruncate(descriptor_, size() - done);
    }
  }
}

void LogFile::expect_complete() const {
  if (failure_ != 0) refuse(failure_);
}

std::int64_t LogFile::size() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) refuse(errno);
  return S_ISREG(status.st_mode) ? status.st_size : 0;
}

void LogFile::cut(std::int64_t bytes) const {
  if (bytes < size() && ftruncate(descriptor_, bytes) != 0) refuse(errno);
}

void LogFile::refuse(int error) const {
  fail("cannot write {}: {}", path_, std::generic_category().message(error));
}

}  // namespace oarlock::callbacks
