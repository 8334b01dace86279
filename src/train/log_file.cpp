#include "train/log_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "base/error.h"

namespace oarlock::callbacks {

LogFile::LogFile(std::string path, bool append) : path_(std::move(path)) {
  std::error_code reported_by_open;
  std::filesystem::create_directories(std::filesystem::path(path_).parent_path(), reported_by_open);
  file_.reset(std::fopen(path_.c_str(), append ? "ae" : "we"));
  if (!file_) refuse();
}

void LogFile::write(std::string_view bytes) const {
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size() ||
      std::fflush(file_.get()) != 0) {
    refuse();
  }
}

std::int64_t LogFile::size() const {
  struct stat status{};
  if (fstat(fileno(file_.get()), &status) != 0) refuse();
  return S_ISREG(status.st_mode) ? status.st_size : 0;
}

void LogFile::cut(std::int64_t bytes) const {
  if (bytes < size() && ftruncate(fileno(file_.get()), bytes) != 0) refuse();
}

void LogFile::refuse() const {
  fail("cannot write {}: {}", path_, std::generic_category().message(errno));
}

}  // namespace oarlock::callbacks
