#include "data/unicode.h"

#include <iconv.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>
#include <memory>

#include "base/error.h"
#include "data/input_file.h"
#include "data/table/numbers.h"

namespace oarlock::io {
namespace {

using namespace std::string_view_literals;

const utf8proc_uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

bool is_ascii(char c) { return static_cast<unsigned char>(c) < 0x80; }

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

struct Utf8Scan {
  std::size_t valid_bytes = 0;
  bool beyond_ascii = false;
};

Utf8Scan scan_utf8(std::string_view text) {
  Utf8Scan scan;
  while (scan.valid_bytes < text.size()) {
    const std::string_view rest = text.substr(scan.valid_bytes);
    utf8proc_int32_t code = 0;
    const auto length =
        is_ascii(rest[0]) ? 1 : utf8proc_iterate(bytes_of(rest), std::ssize(rest), &code);
    if (length < 0) break;
    scan.valid_bytes += length;
    scan.beyond_ascii |= length > 1;
  }
  return scan;
}

/// Digits and separators have a zero byte each in UTF-16, and always on the same side.
const char* unmarked_utf16(std::string_view bytes) {
  bytes = bytes.substr(0, 4096);
  std::array<std::size_t, 2> zeros{};
  for (std::size_t i = 0; i < bytes.size(); ++i) zeros[i % 2] += bytes[i] == 0 ? 1 : 0;
  if (4 * std::max(zeros[0], zeros[1]) <= bytes.size()) return nullptr;
  return zeros[1] > zeros[0] ? "UTF-16LE" : "UTF-16BE";
}

std::string mapped(std::string_view text, int options) {
  utf8proc_uint8_t* result = nullptr;
  const auto length =
      utf8proc_map(bytes_of(text), std::ssize(text), &result,
                   static_cast<utf8proc_option_t>(options | UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<void, void (*)(void*)> owner(result, std::free);
  return length < 0 ? std::string(text) : std::string(result, result + length);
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
  const auto content = InputFile(path).read(std::numeric_limits<std::int64_t>::max());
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
  const Utf8Scan scan = scan_utf8(*text);
  if (scan.valid_bytes == text->size()) return std::move(*text);
  const auto line = std::count(text->begin(), text->begin() + scan.valid_bytes, '\n') + 1;
  if (scan.beyond_ascii) fail("{}, line {}: the text starts as UTF-8, but this is not", path, line);
  notes.push_back(fmt::format("{} is not UTF-8 (line {}): it is read as Windows-1252", path, line));
  return to_utf8(*text, "WINDOWS-1252", path);
}

std::string_view trimmed(std::string_view text) {
  constexpr std::array<std::string_view, 10> kSpaces = {
      " ", "\t", "\r", "\n", "\x1A", "\u00A0", "\u200B", "\u202F", "\u3000", "\uFEFF"};
  const auto plain = [](char c) { return is_ascii(c) && c > ' '; };
  for (std::size_t before = 0; !text.empty() && text.size() != before;) {
    if (plain(text.front()) && plain(text.back())) break;
    before = text.size();
    for (const std::string_view space : kSpaces) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::string composed(std::string_view text) {
  return std::ranges::all_of(text, is_ascii) ? std::string(text) : mapped(text, 0);
}

std::string folded(std::string_view text) {
  std::string result = mapped(trimmed(text), UTF8PROC_CASEFOLD | UTF8PROC_COMPAT | UTF8PROC_IGNORE |
                                                 UTF8PROC_STRIPCC | UTF8PROC_LUMP);
  const auto extra =
      std::ranges::unique(result, [](char a, char b) { return a == ' ' && b == ' '; });
  result.erase(extra.begin(), extra.end());
  return result;
}

std::vector<std::string> sorted_names(std::vector<std::string> names) {
  std::sort(names.begin(), names.end());
  names.erase(std::unique(names.begin(), names.end()), names.end());
  const auto value = [](const std::string& name) { return read_number(name).point; };
  if (std::ranges::all_of(names, [&](const auto& name) { return value(name).has_value(); })) {
    std::ranges::stable_sort(names, {}, value);
  }
  return names;
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t kLongest = 60;
  std::string shown(text.substr(0, scan_utf8(text.substr(0, kLongest)).valid_bytes));
  std::ranges::replace_if(shown, [](char c) { return is_ascii(c) && c < ' '; }, ' ');
  return fmt::format("'{}{}'", shown, shown.size() < text.size() ? "..." : "");
}

std::string listed(const std::vector<std::string>& names) {
  constexpr std::size_t kMost = 12;
  std::string list;
  for (std::size_t i = 0; i < std::min(names.size(), kMost); ++i) {
    list += (i > 0 ? ", " : "") + excerpt(names[i]);
  }
  return names.size() > kMost ? fmt::format("{} and {} more", list, names.size() - kMost) : list;
}

}  // namespace oarlock::io
