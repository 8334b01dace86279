#include "data/table/table_text.h"

#include <algorithm>
#include <filesystem>

#include "base/file_pages.h"
#include "data/encoding.h"
#include "data/unicode.h"

namespace oarlock::io {
namespace {

constexpr std::ptrdiff_t kChunkBytes = 1 << 20;

}  // namespace

TableText::TableText(const std::string& path, const std::string& encoding,
                     std::vector<std::string>& notes) {
  std::error_code reported_by_reading;
  const std::uintmax_t bytes = std::filesystem::file_size(path, reported_by_reading);
  if (encoding.empty() && !reported_by_reading && bytes > kChunkBytes) {
    file_ = formats::map_file(path);
    view_ = {file_.data.get(), file_.size};
    released_ = view_.data();
    if (view_.starts_with("\uFEFF")) view_.remove_prefix(3);
    if (is_plain_utf8()) return;
    file_ = {};
  }
  converted_ = read_text(path, encoding, notes);
  view_ = converted_;
}

/// Gzip, workbooks and UTF-16 all fail this, and `read_text` then converts or refuses them.
bool TableText::is_plain_utf8() const {
  for (std::string_view rest = view_; !rest.empty(); reached(rest.data())) {
    const std::string_view chunk = rest.substr(0, rest.find_first_of("\r\n", kChunkBytes));
    if (chunk.find('\0') != std::string_view::npos || valid_utf8_bytes(chunk) < chunk.size())
      return false;
    rest.remove_prefix(chunk.size());
  }
  return true;
}

void TableText::reached(const char* position) const {
  if (!file_.data) return;
  if (position < released_) {
    // A new pass has begun.
    release_file_pages(file_.data.get(), file_.size);
    released_ = file_.data.get();
  }
  if (position - released_ < kChunkBytes) return;
  release_file_pages(released_, position - released_);
  released_ = position;
}

}  // namespace oarlock::io
