#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

namespace oarlock::callbacks {

/// A file that others can read as it is written. Its folder is made if need be.
class LogFile {
 public:
  LogFile(std::string path, bool append);

  void write(std::string_view bytes) const;
  /// 0 for a pipe or a terminal.
  std::int64_t size() const;
  /// Drops what lies beyond `bytes`.
  void cut(std::int64_t bytes) const;

 private:
  [[noreturn]] void refuse() const;
  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
};

}  // namespace oarlock::callbacks
