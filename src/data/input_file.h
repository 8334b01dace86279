#pragma once

#include <zlib.h>

#include <cstdint>
#include <string>
#include <vector>

namespace oarlock::io {

/// Reads a file from start to end, and unpacks it if it is gzip. Errors name the file.
class InputFile {
 public:
  explicit InputFile(std::string path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  /// The next `count` bytes, or all that are left. Memory grows only with what is really there.
  std::vector<std::uint8_t> read(std::int64_t count);

 private:
  std::string path_;
  gzFile file_;
};

}  // namespace oarlock::io
