#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "folders/config.h"

namespace oarlock::folders {

/// The text of each file, by its path inside the folder.
using Files = std::map<std::string, std::string>;

/// Reads the settings and vocabularies of a model folder, and keeps each file that it has read. A
/// folder that is written back starts from those, whatever has become of the original by then.
class FolderFiles {
 public:
  /// A model in the hub's cache stands for the snapshot of its main branch.
  explicit FolderFiles(const std::filesystem::path& folder);

  const std::filesystem::path& root() const { return root_; }
  const Files& kept() const { return kept_; }

  /// Refuses a path without a config.json, and says what it is instead.
  void expect_model() const;
  bool has(const std::string& name) const;
  const std::string& text(const std::string& name);
  /// One without keys if there is no such file.
  Config config(const std::string& name);

 private:
  std::filesystem::path root_;
  Files kept_;
};

/// The JSON of one of `files`, or an empty object if there is no such file.
Json json_of(const Files& files, const std::string& name);

/// Whether the path is relative, and stays inside the folder that it starts from.
bool lies_inside(const std::filesystem::path& path);

}  // namespace oarlock::folders
