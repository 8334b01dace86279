#include "data/encoding.h"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <memory>

#include "base/error.h"
#include "data/input_file.h"
#include "data/unicode.h"

namespace oarlock::io {
namespace {

using namespace std::string_view_literals;

constexpr std::array<std::pair<std::string_view, const char*>, 5> kByteOrderMarks = {{
    {"\xEF\xBB\xBF", "UTF-8"},
    {"\xFF\xFE\0\0"sv, "UTF-32LE"},
    {"\0\0\xFE\xFF"sv, "UTF-32BE"},
    {"\xFF\xFE", "UTF-16LE"},
    {"\xFE\xFF", "UTF-16BE"},
}};

constexpr const char* kAdvice =
    "Name its encoding with --encoding (such as windows-1252, gbk or utf-16le), or save it as "
    "UTF-8";

std::unique_ptr<void, int (*)(iconv_t)> converter_from(const std::string& encoding) {
  // After a slash, iconv reads options, one of which drops what it cannot convert.
  if (encoding.find('/') == std::string::npos) {
    iconv_t converter = iconv_open("UTF-8", encoding.c_str());
    if (reinterpret_cast<std::intptr_t>(converter) != -1) return {converter, iconv_close};
  }
  fail("--encoding {} is unknown to this system. `iconv -l` lists the names", excerpt(encoding));
}

std::ptrdiff_t line_after(std::string_view text) { return std::ranges::count(text, '\n') + 1; }

struct Conversion {
  std::string text;
  /// Otherwise the text ends at the first bytes that the encoding does not have.
  bool complete = true;
};

Conversion to_utf8(std::string_view bytes, const std::string& encoding) {
  const auto converter = converter_from(encoding);
  Conversion result;
  result.text.reserve(bytes.size());
  char* in = const_cast<char*>(bytes.data());
  std::size_t unread = bytes.size();
  std::array<char, 16384> buffer{};
  for (bool flushed = false; result.complete && !flushed;) {
    // A last call without input gives the letter that some encodings hold back for its accent.
    flushed = unread == 0;
    char* out = buffer.data();
    std::size_t room = buffer.size();
    const std::size_t status =
        iconv(converter.get(), flushed ? nullptr : &in, &unread, &out, &room);
    result.complete = status != static_cast<std::size_t>(-1) || errno == E2BIG;
    result.text.append(buffer.data(), out);
  }
  return result;
}

bool is_utf8_beyond_ascii(std::string_view bytes) {
  return valid_utf8_bytes(bytes) == bytes.size() &&
         std::ranges::any_of(bytes, [](unsigned char byte) { return byte >= 0x80; });
}

}  // namespace

std::optional<std::string> transcoded(std::string_view bytes, const std::string& encoding,
                                      const std::string& path) {
  for (const auto& [mark, marked] : kByteOrderMarks) {
    if (!bytes.starts_with(mark)) continue;
    auto [text, complete] = to_utf8(bytes.substr(mark.size()), marked);
    if (complete) return std::move(text);
    fail("{}, line {}: this is not {}, which the file's byte order mark names", path,
         line_after(text), marked);
  }
  if (encoding.empty()) return std::nullopt;
  auto [text, complete] = to_utf8(bytes, encoding);
  if (complete) return std::move(text);
  fail("{}, line {}: this is not {}, which --encoding names", path, line_after(text),
       excerpt(encoding));
}

std::string read_text(const std::string& path, const std::string& encoding,
                      std::vector<std::string>& notes) {
  const auto content = InputFile(path).read_rest();
  const std::string_view bytes(reinterpret_cast<const char*>(content.data()), content.size());
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("\xD0\xCF\x11\xE0")) {
    fail("{} is a workbook or an archive, not text: export the table as CSV", path);
  }
  std::optional<std::string> text = transcoded(bytes, encoding, path);
  // Other encodings almost never happen to be valid UTF-8, but one flag may be given for two files.
  if (text && !bytes.ends_with(*text) && is_utf8_beyond_ascii(bytes)) {
    notes.push_back(fmt::format("{} looks like UTF-8, but is read as {}, which --encoding names",
                                path, excerpt(encoding)));
  }
  if (!text) text = bytes;
  if (text->find('\0') != std::string::npos) {
    fail("{} is not UTF-8 text: it has zero bytes. {}", path, kAdvice);
  }
  const std::string_view valid(text->data(), valid_utf8_bytes(*text));
  if (valid.size() < text->size()) {
    fail("{}, line {}: this is not UTF-8. {}", path, line_after(valid), kAdvice);
  }
  return std::move(*text);
}

}  // namespace oarlock::io
