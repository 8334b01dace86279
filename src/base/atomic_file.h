#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace oarlock {

/// A file that takes the place of `path` only once all of it is on the disk.
///
/// It is written as `.<name>.partial` beside `path`, under a lock. So writers of one path take
/// turns, and what a killed writer left behind is reused by the next.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  /// Without a `commit`, `path` stays as it was.
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  /// An error unless the disk has room for so many bytes.
  void reserve(std::int64_t bytes) const;
  void write(std::string_view bytes) const;
  void commit();

 private:
  bool claim_partial();
  void check(bool succeeded) const;
  void sync_folder(const std::filesystem::path& folder) const;
  void make_folder(const std::filesystem::path& folder) const;

  std::filesystem::path path_;
  std::filesystem::path target_;
  std::filesystem::path partial_;
  int descriptor_ = -1;
  bool committed_ = false;
};

/// Refuses a path that an `AtomicFile` of so many bytes could not take, and leaves it as it is.
void expect_writable(const std::filesystem::path& path, std::int64_t bytes);

/// As an `AtomicFile`, or straight into a device or a pipe.
void write_text(const std::filesystem::path& path, std::string_view text);

}  // namespace oarlock
