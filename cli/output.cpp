#include "output.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "oarlock/distributed.h"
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

bool is_first_rank() { return distributed::get_rank() == 0; }

void remark(const std::vector<std::string>& notes) {
  if (!is_first_rank()) return;
  for (const std::string& note : notes) fmt::print(stderr, "{}\n", note);
}

void expect_exists(const std::string& path) {
  if (!std::filesystem::exists(path))
    throw Error(fmt::format("there is no file or folder {}", path));
}

void expect_writable(const std::string& path) {
  if (path.empty() || !is_first_rank()) return;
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
