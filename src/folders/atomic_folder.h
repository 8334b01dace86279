#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace oarlock::folders {

/// A folder that takes the place of `path` only once all of it is on the disk. It is written under
/// a hidden name beside `path`.
class AtomicFolder {
 public:
  /// Makes the folders above `path` if need be. A link to a folder stays a link.
  explicit AtomicFolder(const std::filesystem::path& path);
  /// Without a `commit`, `path` stays as it was.
  ~AtomicFolder();
  AtomicFolder(const AtomicFolder&) = delete;
  AtomicFolder& operator=(const AtomicFolder&) = delete;

  /// Where to write the files.
  const std::filesystem::path& partial() const { return partial_; }
  /// Refuses a `path` that cannot be replaced, or that holds anything but these files.
  void expect_replaceable(const std::vector<std::string>& own_files) const;
  /// After that check, exchanges the two folders and removes the old one. If it fails, the new
  /// folder is kept beside `path`, and the error says where.
  void commit(const std::vector<std::string>& own_files);

 private:
  void exchange();

  std::filesystem::path path_;
  std::filesystem::path target_;
  std::filesystem::path partial_;
};

}  // namespace oarlock::folders
