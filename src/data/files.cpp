#include "oarlock/files.h"

#include <fmt/core.h>

#include <filesystem>

#include "data/idx.h"
#include "data/image/image_folder.h"
#include "data/input_file.h"

namespace oarlock {
namespace {

namespace fs = std::filesystem;

/// Where a write to `path` ends up, also through a link whose target does not exist yet.
fs::path resolved(fs::path path) {
  constexpr int kMostLinks = 40;
  std::error_code error;
  for (int links = 0; links < kMostLinks && fs::is_symlink(path, error); ++links) {
    path = path.parent_path() / fs::read_symlink(path, error);
  }
  return fs::weakly_canonical(fs::absolute(path, error), error);
}

std::vector<std::string> data_files(const std::string& folder) {
  const std::vector<std::string> idx = io::idx_files(folder);
  return idx.empty() ? io::image_files(folder) : idx;
}

bool is_taken(const std::string& path) {
  std::error_code absent;
  return fs::is_regular_file(path, absent) ||
         (fs::is_directory(path, absent) && !fs::is_empty(path, absent));
}

}  // namespace

std::optional<std::string> replaced_input(const std::string& output,
                                          const std::vector<std::string>& inputs) {
  std::error_code absent;
  // Writing to a device or a pipe replaces nothing.
  if (output.empty() || fs::is_other(output, absent)) return std::nullopt;
  const fs::path target = resolved(output);
  for (const std::string& input : inputs) {
    if (input.empty()) continue;
    if (fs::equivalent(output, input, absent) || (!target.empty() && target == resolved(input))) {
      return input;
    }
    if (!io::is_folder(input) || !fs::exists(output, absent)) continue;
    for (const std::string& file : data_files(input)) {
      if (fs::equivalent(output, file, absent)) return file;
    }
  }
  return std::nullopt;
}

std::string path_for_unfinished(const std::string& path) {
  const std::string name = path.substr(0, path.find_last_not_of('/') + 1);
  const std::string ending = fs::path(name).extension();
  const std::string stem = name.substr(0, name.size() - ending.size());
  std::string free = path;
  for (int number = 1; is_taken(free); ++number) {
    free = number == 1 ? fmt::format("{}.unfinished{}", stem, ending)
                       : fmt::format("{}.unfinished-{}{}", stem, number, ending);
  }
  return free;
}

}  // namespace oarlock
