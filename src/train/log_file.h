#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace oarlock::callbacks {

/// A file that others can read as it is written. Its folder is made if need be.
///
/// A full disk must not end a training run. So a record that cannot be written is left out whole,
/// as are all later ones, and `expect_complete` tells of it.
class LogFile {
 public:
  LogFile(std::string path, bool append);
  ~LogFile();
  LogFile(const LogFile&) = delete;
  LogFile& operator=(const LogFile&) = delete;

  void write(std::string_view record);
  void expect_complete() const;
  /// 0 for a pipe or a terminal.
  std::int64_t size() const;
  /// Drops what lies beyond `bytes`.
  void cut(std::int64_t bytes) const;

 private:
  [[noreturn]] void refuse(int error) const;
  std::string path_;
  int descriptor_ = -1;
  /// The errno of the write that failed.
  int failure_ = 0;
};

}  // namespace oarlock::callbacks
