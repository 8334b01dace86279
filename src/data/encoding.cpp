#include "data/encoding.h"

#include <iconv.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "data/input_file.h"
#include "data/unicode.h"

namespace oarlock::io {
namespace {

using namespace std::string_view_literals;

std::string to_utf8(std::string_view bytes, const char* encoding, const std::string& path) {
  std::string text(3 * bytes.size(), '\0');
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) fail("this system lacks {}", encoding);
  char* in = const_cast<char*>(bytes.data());
  char* out = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  iconv(converter, &in, &unread, &out, &room);
  iconv_close(converter);
  text.resize(text.size() - room);
  if (unread > 0) {
    fail("{}, line {}: this is not {} text. Save the file as UTF-8", path,
         std::ranges::count(text, '\n') + 1, encoding);
  }
  return text;
}

/// Digits and separators have a zero byte each in UTF-16, and always on the same side.
const char* unmarked_utf16(std::string_view bytes) {
  bytes = bytes.substr(0, 4096);
  std::array<std::size_t, 2> zeros{};
  for (std::size_t i = 0; i < bytes.size(); ++i) zeros[i % 2] += bytes[i] == 0 ? 1 : 0;
  if (4 * std::max(zeros[0], zeros[1]) <= bytes.size()) return nullptr;
  return zeros[1] > zeros[0] ? "UTF-16LE" : "UTF-16BE";
}

}  // namespace

std::optional<std::string> decode_marked(std::string_view bytes, const std::string& path) {
  constexpr std::array<std::pair<std::string_view, const char*>, 4> kMarks = {{
      {"\xFF\xFE\0\0"sv, "UTF-32LE"},
      {"\0\0\xFE\xFF"sv, "UTF-32BE"},
      {"\xFF\xFE", "UTF-16LE"},
      {"\xFE\xFF", "UTF-16BE"},
  }};
  if (bytes.starts_with("\uFEFF")) return std::string(bytes.substr(3));
  for (const auto& [mark, encoding] : kMarks) {
    if (bytes.starts_with(mark)) return to_utf8(bytes.substr(mark.size()), encoding, path);
  }
  return std::nullopt;
}

std::string read_text(const std::string& path, std::vector<std::string>& notes) {
  const auto content = InputFile(path).read_rest();
  const std::string_view bytes(reinterpret_cast<const char*>(content.data()), content.size());
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("\xD0\xCF\x11\xE0")) {
    fail("{} is a workbook or an archive, not text: export the table as CSV", path);
  }
  std::optional<std::string> text = decode_marked(bytes, path);
  if (!text) {
    const char* utf16 = unmarked_utf16(bytes);
    text = utf16 != nullptr ? to_utf8(bytes, utf16, path) : std::string(bytes);
  }
  if (text->find('\0') != std::string::npos) fail("{} is not text: it has zero bytes", path);
  const std::string_view valid(text->data(), valid_utf8_bytes(*text));
  if (valid.size() == text->size()) return std::move(*text);
  const auto line = std::ranges::count(valid, '\n') + 1;
  if (std::ranges::any_of(valid, [](unsigned char c) { return c >= 0x80; })) {
    fail("{}, line {}: the text starts as UTF-8, but this is not", path, line);
  }
  notes.push_back(fmt::format("{} is not UTF-8 (line {}): it is read as Windows-1252", path, line));
  return to_utf8(*text, "WINDOWS-1252", path);
}

}  // namespace oarlock::io
