#include "data/input_file.h"

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace oarlock::io {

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

}  // namespace oarlock::io
