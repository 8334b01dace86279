#include "data/table/numbers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <string>

namespace oarlock::io {
namespace {

constexpr std::string_view kDigits = "0123456789";

std::optional<double> plain(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || !std::isfinite(value)) return std::nullopt;
  return value;
}

/// With ASCII for the signs and spaces that word processors and some locales use.
std::string ascii_spelling(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, char>, 5> kSpellings = {
      {{"\u2212", '-'}, {"\u00A0", ' '}, {"\u202F", ' '}, {"\u2009", ' '}, {"\u2019", '\''}}};
  std::string result;
  while (!text.empty()) {
    const auto* found = std::ranges::find_if(
        kSpellings, [&](const auto& spelling) { return text.starts_with(spelling.first); });
    result += found == kSpellings.end() ? text.front() : found->second;
    text.remove_prefix(found == kSpellings.end() ? 1 : found->first.size());
  }
  return result;
}

std::optional<double> with_mark(std::string_view text, char decimal) {
  std::string number = text.starts_with('-') ? "-" : "";
  if (text.find_first_of("+-") == 0) text.remove_prefix(1);
  const auto digits_at = [&](std::size_t at) {
    return std::min(text.find_first_not_of(kDigits, at), text.size()) - at;
  };
  const std::size_t leading = digits_at(0);
  if (leading == 0 && !text.starts_with(decimal)) return std::nullopt;
  const bool may_group = leading >= 1 && leading <= 3 && text[0] != '0';
  number += text.substr(0, leading);
  text.remove_prefix(leading);
  const char other = decimal == '.' ? ',' : '.';
  const char group = text.find_first_of(" '") == 0 ? text[0] : other;
  while (may_group && text.starts_with(group) && digits_at(1) == 3) {
    number += text.substr(1, 3);
    text.remove_prefix(4);
    if (text.find_first_of("eE") == 0) return std::nullopt;
  }
  if (text.find(other) != std::string_view::npos) return std::nullopt;
  number += text;
  std::ranges::replace(number, decimal, '.');
  return plain(number);
}

}  // namespace

Number read_number(std::string_view text) {
  const std::size_t point = text.find('.');
  // Three digits after a point might be thousands.
  if (point == std::string_view::npos || point + 4 != text.size()) {
    if (const auto value = plain(text)) {
      return {value, point == std::string_view::npos ? value : std::nullopt};
    }
  }
  const std::string spelling = ascii_spelling(text);
  return {with_mark(spelling, '.'), with_mark(spelling, ',')};
}

}  // namespace oarlock::io
