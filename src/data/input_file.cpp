#include "data/input_file.h"

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <limits>
#include <system_error>

#include "base/error.h"

namespace oarlock::io {

bool is_folder(const std::string& path) {
  std::error_code error;
  return std::filesystem::is_directory(path, error);
}

InputFile::InputFile(std::string path)
    : path_(std::move(path)), file_(gzopen(path_.c_str(), "rb")) {
  if (file_ == nullptr) fail("cannot open {}: {}", path_, std::generic_category().message(errno));
}

InputFile::~InputFile() { gzclose(file_); }

std::vector<std::uint8_t> InputFile::read(std::int64_t count) {
  constexpr std::int64_t kPiece = 1 << 20;
  std::vector<std::uint8_t> bytes;
  while (std::ssize(bytes) < count) {
    const std::int64_t start = std::ssize(bytes);
    const std::int64_t wanted = std::min(kPiece, count - start);
    bytes.resize(start + wanted);
    const int got = gzread(file_, bytes.data() + start, static_cast<unsigned>(wanted));
    int status = Z_OK;
    gzerror(file_, &status);
    if (status == Z_ERRNO)
      fail("cannot read {}: {}", path_, std::generic_category().message(errno));
    if (status == Z_BUF_ERROR) fail("{} is truncated: its gzip data stops short", path_);
    if (got < 0 || status != Z_OK) fail("{} is damaged: its gzip data cannot be unpacked", path_);
    bytes.resize(start + got);
    if (got < wanted) break;
  }
  return bytes;
}

std::vector<std::uint8_t> InputFile::read_rest() {
  const auto limit = unpack_limit(formats::kUnpackedTextBytes);
  if (!limit) return read(std::numeric_limits<std::int64_t>::max());
  std::vector<std::uint8_t> bytes = read(limit->bytes());
  if (!read(1).empty()) limit->refuse();
  return bytes;
}

std::optional<formats::UnpackLimit> InputFile::unpack_limit(std::int64_t allowance) const {
  if (gzdirect(file_) != 0) return std::nullopt;
  return formats::UnpackLimit(path_, allowance);
}

}  // namespace oarlock::io
