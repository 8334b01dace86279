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
  /// Unless it appends, what the file holds is dropped: but only at the first write, so that a run
  /// which fails before its first step leaves an earlier log as it was.
  LogFile(std::string path, bool append);
  ~LogFile();
  LogFile(const LogFile&) = delete;
  LogFile& operator=(const LogFile&) = delete;

  /// An error unless the file is empty or starts so, apart from blanks: a log replaces only a log.
  void expect_start(std::string_view start) const;
  /// An error if another process has called this for the file, and still has it open.
  void lock() const;

  void write(std::string_view record);
  void expect_complete() const;
  /// 0 for a pipe, a device or a standard stream.
  std::int64_t size() const;
  /// Tells one run's log from another's. Empty where `size` is 0.
  const std::string& first_line() const { return first_line_; }
  /// Drops what lies beyond `bytes`.
  void cut(std::int64_t bytes);

 private:
  [[noreturn]] void refuse(int error) const;
  std::string path_;
  std::string first_line_;
  int descriptor_ = -1;
  /// It is an ordinary file that only the log writes to, and not a pipe, a device or a standard
  /// stream that the shell has sent to a file.
  bool is_own_ = false;
  bool must_empty_ = false;
  /// The errno of the write that failed.
  int failure_ = 0;
};

}  // namespace oarlock::callbacks
