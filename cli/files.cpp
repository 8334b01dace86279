#include "files.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <memory>
#include <system_error>

#include "commands.h"
#include "console.h"
#include "oarlock/error.h"
#include "oarlock/files.h"

namespace oarlock::cli {
namespace {

namespace fs = std::filesystem;

fs::file_status status_of(const std::string& path) {
  std::error_code reported_by_open;
  return fs::status(path, reported_by_open);
}

/// A device or a pipe, or else a file beside `path` that takes its place at `commit`.
class Output {
 public:
  explicit Output(std::string path) : path_(std::move(path)) {
    if (fs::is_directory(status_of(path_))) refuse("it is a folder");
    if (!fs::is_other(status_of(path_))) {
      std::error_code error;
      target_ = fs::weakly_canonical(path_, error);
      if (error) refuse(error.message());
      partial_ = target_;
      partial_.replace_filename(fmt::format(".{}.{:07}", target_.filename().string(), getpid()));
    }
    file_.reset(std::fopen(partial_.empty() ? path_.c_str() : partial_.c_str(), "we"));
    check(file_ != nullptr);
  }
  ~Output() {
    if (!partial_.empty()) unlink(partial_.c_str());
  }
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;

  void reserve(std::int64_t bytes) const {
    if (partial_.empty()) return check(write(fileno(file_.get()), "", 0) == 0);
    // A file system that cannot reserve space gives no answer.
    check(fallocate(fileno(file_.get()), 0, 0, std::max<std::int64_t>(bytes, 1)) == 0 ||
          (errno != ENOSPC && errno != EDQUOT && errno != EFBIG));
  }

  void commit(const std::string& text) const {
    check(std::fwrite(text.data(), 1, text.size(), file_.get()) == text.size() &&
          std::fflush(file_.get()) == 0);
    if (partial_.empty()) return;
    if (const fs::file_status old = status_of(path_); fs::exists(old)) {
      std::error_code has_no_modes;
      fs::permissions(partial_, old.permissions(), has_no_modes);
    }
    check(fsync(fileno(file_.get())) == 0 && std::rename(partial_.c_str(), target_.c_str()) == 0);
  }

 private:
  void check(bool succeeded) const {
    if (!succeeded) refuse(std::generic_category().message(errno));
  }
  [[noreturn]] void refuse(const std::string& reason) const {
    throw Error(fmt::format("cannot write {}: {}", path_, reason));
  }

  std::string path_;
  fs::path target_;
  fs::path partial_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
};

}  // namespace

void expect_exists(const std::string& path) {
  if (!fs::exists(path)) throw Error(fmt::format("there is no file or folder {}", path));
}

void expect_room(const std::string& path, std::int64_t bytes) {
  if (path.empty() || !is_first_rank()) return;
  if (fs::is_other(status_of(path)))
    throw Error(fmt::format("cannot write {}: it is not an ordinary file", path));
  Output(path).reserve(bytes);
}

void expect_writable(const std::string& path) {
  // Opening and closing a pipe would tell its reader that the text has ended.
  if (!path.empty() && is_first_rank() && !fs::is_fifo(status_of(path))) Output(path).reserve(1);
}

void expect_apart(const std::string& output, const std::vector<std::string>& others) {
  if (const auto other = replaced_input(output, others)) {
    throw UsageError(
        fmt::format("writing {} would replace {}, which this command also uses", output, *other));
  }
}

void expect_same_kind(const std::string& output, const std::string& kind,
                      const std::vector<std::string>& endings, const std::string& beginning) {
  // These stand for a stream, which may well have been redirected to a file with other text.
  if (output.starts_with("/dev/std") || output.starts_with("/dev/fd/")) return;
  const std::string found = beginning_of(output, beginning.size());
  if (found.empty() || found == beginning ||
      std::ranges::count(endings, fs::path(output).extension().string()) > 0) {
    return;
  }
  throw UsageError(
      fmt::format("writing {} would replace a file that is not {}: name another", output, kind));
}

std::string beginning_of(const std::string& path, std::size_t bytes) {
  if (!fs::is_regular_file(status_of(path))) return "";
  std::string text(bytes, '\0');
  std::ifstream file(path, std::ios::binary);
  text.resize(file.read(text.data(), std::ssize(text)).gcount());
  return text;
}

void write_text(const std::string& path, const std::string& text) { Output(path).commit(text); }

}  // namespace oarlock::cli
