#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "formats/limits.h"

struct gzFile_s;  // NOLINT(readability-identifier-naming)

namespace oarlock::io {

bool is_folder(const std::string& path);

/// Reads a file from start to end, and unpacks it if it is gzip. Errors name the file.
class InputFile {
 public:
  explicit InputFile(std::string path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  /// The next `count` bytes, or all that are left. Memory grows only with what is really there.
  std::vector<std::uint8_t> read(std::int64_t count);
  /// All that is left of a text, which may unpack only so far.
  std::vector<std::uint8_t> read_rest();
  /// The limit that applies if the file is compressed.
  std::optional<formats::UnpackLimit> unpack_limit(std::int64_t allowance) const;

 private:
  std::string path_;
  gzFile_s* file_;
};

}  // namespace oarlock::io
