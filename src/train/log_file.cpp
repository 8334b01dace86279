#include "train/log_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <tuple>
#include <utility>

#include "base/error.h"

namespace oarlock::callbacks {
namespace {

bool is_open_as(const struct stat& file, int stream) {
  struct stat other{};
  return fstat(stream, &other) == 0 && other.st_dev == file.st_dev && other.st_ino == file.st_ino;
}

}  // namespace

LogFile::LogFile(std::string path, bool append) : path_(std::move(path)) {
  std::error_code reported_by_open;
  std::filesystem::create_directories(std::filesystem::path(path_).parent_path(), reported_by_open);
  descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (descriptor_ < 0) refuse(errno);
  struct stat status{};
  const auto is_stream = [&](int stream) {
    return stream != descriptor_ && is_open_as(status, stream);
  };
  is_own_ = fstat(descriptor_, &status) == 0 && S_ISREG(status.st_mode) &&
            !is_stream(STDOUT_FILENO) && !is_stream(STDERR_FILENO);
  must_empty_ = is_own_ && !append;
  // The first line is read here, since closing any descriptor of the file later would release the
  // lock.
  if (is_own_ && append) std::getline(std::ifstream(path_, std::ios::binary), first_line_);
}

LogFile::~LogFile() { close(descriptor_); }

void LogFile::expect_start(std::string_view start) const {
  if (!is_own_) return;
  std::ifstream file(path_, std::ios::binary);
  std::string found(start.size(), '\0');
  (file >> std::ws).read(found.data(), std::ssize(found));
  found.resize(file.gcount());
  if (start.starts_with(found)) return;
  fail("cannot write the log to {}: it would replace a file that is not a log", path_);
}

void LogFile::lock() const {
  // Unlike flock, this never conflicts with an earlier callback of the same process.
  struct flock whole{};
  whole.l_type = F_WRLCK;
  if (!is_own_ || fcntl(descriptor_, F_SETLK, &whole) == 0) return;
  // A single run still works on a file system without locks.
  if (errno != EAGAIN && errno != EACCES) return;
  fail("the log {} is in use by another run: give this one its own", path_);
}

void LogFile::write(std::string_view record) {
  if (std::exchange(must_empty_, false) && ftruncate(descriptor_, 0) != 0) failure_ = errno;
  if (is_own_ && first_line_.empty()) first_line_ = record.substr(0, record.find('\n'));
  for (std::int64_t done = 0; failure_ == 0 && done < std::ssize(record);) {
    const ssize_t written = ::write(descriptor_, record.data() + done, record.size() - done);
    if (written >= 0) {
      done += written;
    } else if (errno != EINTR) {
      failure_ = errno;
      if (done > 0 && is_own_) std::ignore = ftruncate(descriptor_, size() - done);
    }
  }
}

void LogFile::expect_complete() const {
  if (failure_ != 0) refuse(failure_);
}

std::int64_t LogFile::size() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) refuse(errno);
  return is_own_ && !must_empty_ ? status.st_size : 0;
}

void LogFile::cut(std::int64_t bytes) {
  if (bytes == 0) first_line_.clear();
  if (bytes < size() && ftruncate(descriptor_, bytes) != 0) refuse(errno);
}

void LogFile::refuse(int error) const {
  fail("cannot write {}: {}", path_, std::generic_category().message(error));
}

}  // namespace oarlock::callbacks
