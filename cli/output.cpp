#include "output.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "oarlock/error.h"

namespace oarlock::cli {
namespace {

[[noreturn]] void refuse_to_write(const std::string& path) {
  throw Error(fmt::format("cannot write {}: {}", path, std::generic_category().message(errno)));
}

}  // namespace

LineFile::LineFile(std::string path)
    : path_(std::move(path)),
      file_(path_.empty() ? nullptr : std::fopen(path_.c_str(), "w"), std::fclose) {
  if (!path_.empty() && !is_open()) refuse_to_write(path_);
}

void LineFile::write(const std::string& line) const {
  if (!is_open()) return;
  if (std::fprintf(file_.get(), "%s\n", line.c_str()) < 0 || std::fflush(file_.get()) != 0)
    refuse_to_write(path_);
}

void expect_writable(const std::string& path) {
  if (path.empty()) return;
  if (std::filesystem::is_directory(path))
    throw Error(fmt::format("cannot write {}: it is a folder", path));
  if (access(std::filesystem::absolute(path).parent_path().c_str(), W_OK) != 0)
    refuse_to_write(path);
}

std::string describe(const std::map<std::string, double>& results) {
  std::string text = fmt::format("loss {:.4f}", results.at("loss"));
  if (results.contains("accuracy"))
    text += fmt::format("  accuracy {:.2f}%", 100 * results.at("accuracy"));
  return text;
}

}  // namespace oarlock::cli
