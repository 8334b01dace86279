#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace oarlock::callbacks {

/// A file that others can read while it is written. Its folder is created if need be. A full disk
/// must not end a training run, so a record that cannot be written is left out whole, as are all
/// later ones, and `expect_complete` reports it.
class LogFile {
 public:
  /// Without `append` the file is emptied, but only at the first write, so that a run which fails
  /// before its first step leaves an earlier log as it was.
  LogFile(std::string path, bool append);
  ~LogFile();
  LogFile(const LogFile&) = delete;
  LogFile& operator=(const LogFile&) = delete;

  /// Throws unless the file is empty or begins with `start`, blanks aside, so that a log never
  /// replaces another kind of file.
  void expect_start(std::string_view start) const;
  /// Throws if another process has locked the file, and still has it open.
  void lock() const;

  void write(std::string_view record);
  void expect_complete() const;
  /// The size in bytes, or 0 for a pipe, a device or a standard stream.
  std::int64_t size() const;
  /// The first line tells one run's log from another's. It is empty if `size` is 0.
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
