#include "folders/folder_files.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"
#include "formats/mapped_file.h"

namespace oarlock::folders {
namespace {

namespace fs = std::filesystem;

/// Settings can name tens of thousands of classes, and a vocabulary a million tokens.
constexpr std::size_t kLargestConfig = 16 << 20;
constexpr std::size_t kLargestFile = 128 << 20;

}  // namespace

FolderFiles::FolderFiles(const fs::path& folder) : root_(folder) {
  if (has("config.json") || !has("snapshots")) return;
  if (!has("refs/main")) fail("it has no refs/main, so name one of the folders in its snapshots/");
  std::string commit = text("refs/main");
  commit.erase(commit.find_last_not_of(" \r\n") + 1);
  if (commit.empty() || !lies_inside(commit) || !has("snapshots/" + commit)) {
    fail("refs/main names the snapshot {}, which is not there", in_quotes(commit.substr(0, 64)));
  }
  root_ = folder / "snapshots" / commit;
  kept_.clear();
}

void FolderFiles::expect_model() const {
  if (has("config.json")) return;
  if (has("adapter_config.json"))
    fail("it is an adapter: name its base model here, and give this folder to --adapter");
  if (std::error_code absent; !fs::is_directory(root_, absent))
    fail("there is no such folder. Oarlock downloads no model, and reads no GGUF file");
  fail("it has no config.json, so it is not a folder as Transformers or timm saves a model");
}

bool FolderFiles::has(const std::string& name) const {
  // A link whose target is gone counts, so that its settings are not taken for absent.
  std::error_code absent;
  return fs::exists(fs::symlink_status(root_ / name, absent));
}

const std::string& FolderFiles::text(const std::string& name) {
  if (!kept_.contains(name)) {
    const formats::MappedFile file = formats::map_file(root_ / name);
    if (file.size > kLargestFile) fail("{} may take {} MiB", name, kLargestFile >> 20);
    kept_.emplace(name, std::string_view(file.data.get(), file.size));
  }
  return kept_.at(name);
}

Config FolderFiles::config(const std::string& name) {
  if (!has(name)) return {Json::object(), name};
  if (text(name).size() > kLargestConfig) fail("{} may take {} MiB", name, kLargestConfig >> 20);
  return {parse_json(text(name), name), name};
}

Json json_of(const Files& files, const std::string& name) {
  return files.contains(name) ? parse_json(files.at(name), name) : Json::object();
}

bool lies_inside(const fs::path& path) {
  return path.is_relative() && std::ranges::count(path, fs::path("..")) == 0 &&
         path.native().find('\0') == std::string::npos;
}

}  // namespace oarlock::folders
