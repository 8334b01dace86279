#include "train/output_checks.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <system_error>

#include "base/atomic_file.h"
#include "base/error.h"
#include "oarlock/distributed.h"
#include "oarlock/files.h"
#include "oarlock/usage_error.h"

namespace oarlock::train {
namespace {

namespace fs = std::filesystem;

fs::file_status status_of(const std::string& path) {
  std::error_code reported_by_open;
  return fs::status(path, reported_by_open);
}

[[noreturn]] void refuse(const std::string& path, int reason) {
  fail("cannot write {}: {}", path, std::generic_category().message(reason));
}

}  // namespace

bool writes_outputs() {
  try {
    return distributed::get_rank() == 0;
  } catch (const Error&) {
    // Under a launcher that cannot be joined, the process is alone. Only training refuses that.
    return true;
  }
}

void expect_room(const std::string& path, std::int64_t bytes) {
  if (path.empty() || !writes_outputs()) return;
  if (fs::is_directory(status_of(path))) fail("cannot write {}: it is a folder", path);
  if (fs::is_other(status_of(path))) fail("cannot write {}: it is not an ordinary file", path);
  // The writer would make a missing folder, but that is most often a slip of the keys.
  const fs::path folder = fs::path(path).parent_path();
  if (!folder.empty() && access(folder.c_str(), F_OK) != 0) refuse(path, errno);
  oarlock::expect_writable(path, bytes);
}

void expect_writable(const std::string& path) {
  if (!fs::is_other(status_of(path))) return expect_room(path);
  // Opening and closing a pipe would tell its reader that the text has ended.
  if (!writes_outputs() || fs::is_fifo(status_of(path))) return;
  const int descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  const int reason = descriptor >= 0 && write(descriptor, "", 0) == 0 ? 0 : errno;
  if (descriptor >= 0) close(descriptor);
  if (reason != 0) refuse(path, reason);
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

}  // namespace oarlock::train
