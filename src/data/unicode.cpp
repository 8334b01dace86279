#include "data/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

#include "base/error.h"
#include "base/joined.h"
#include "data/table/numbers.h"

namespace oarlock::io {
namespace {

const utf8proc_uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

bool is_ascii(char c) { return static_cast<unsigned char>(c) < 0x80; }

std::string mapped(std::string_view text, int options) {
  utf8proc_uint8_t* result = nullptr;
  const auto length =
      utf8proc_map(bytes_of(text), std::ssize(text), &result,
                   static_cast<utf8proc_option_t>(options | UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<void, void (*)(void*)> owner(result, std::free);
  return length < 0 ? std::string(text) : std::string(result, result + length);
}

}  // namespace

std::size_t valid_utf8_bytes(std::string_view text) {
  std::string_view rest = text;
  while (!rest.empty()) {
    utf8proc_int32_t code = 0;
    const auto length =
        is_ascii(rest[0]) ? 1 : utf8proc_iterate(bytes_of(rest), std::ssize(rest), &code);
    if (length < 0) break;
    rest.remove_prefix(length);
  }
  return text.size() - rest.size();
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
  std::string shown(text.substr(0, valid_utf8_bytes(text.substr(0, kLongest))));
  std::ranges::replace_if(shown, [](char c) { return is_ascii(c) && c < ' '; }, ' ');
  return fmt::format("'{}{}'", shown, shown.size() < text.size() ? "..." : "");
}

std::string listed(const std::vector<std::string>& names) {
  constexpr std::size_t kMost = 12;
  return first_few_joined(names, kMost, [](const std::string& name) { return excerpt(name); });
}

}  // namespace oarlock::io
