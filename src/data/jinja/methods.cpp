// The methods of Python's strings and dicts.

#include <utf8proc.h>

#include <algorithm>

#include "base/error.h"
#include "data/jinja/builtins.h"
#include "data/jinja/limits.h"
#include "data/text/characters.h"

namespace oarlock::io::jinja {
namespace {

using tokenization::Character;
constexpr std::size_t kNowhere = std::string_view::npos;

Value strip(const Text& text, const Arguments& arguments) {
  const auto [given] = arguments.bind({{"chars", Value()}});
  if (!given.is(Kind::none) && !given.is(Kind::string)) given.refuse("a string");
  const auto is_stripped = [&](std::size_t at, Character c) {
    Budget::spend_bytes(c.size);
    if (given.is(Kind::none)) return is_space(c.code);
    return find(given.view(), text.view().substr(at, c.size)) != kNowhere;
  };
  std::size_t begin = 0;
  std::size_t end = text.size();
  while (arguments.callee != "rstrip" && begin < end) {
    const Character c = tokenization::first_character(text.view().substr(begin));
    if (!is_stripped(begin, c)) break;
    begin += c.size;
  }
  while (arguments.callee != "lstrip" && begin < end) {
    const Character c = tokenization::last_character(text.view().substr(0, end));
    if (!is_stripped(end - c.size, c)) break;
    end -= c.size;
  }
  return text.slice(begin, end);
}

/// Cuts the text so many times at most, or everywhere if `most` is negative.
Values split_at(const Text& text, std::string_view separator, std::int64_t most) {
  if (separator.empty()) fail("an empty separator is not supported");
  Values parts;
  std::size_t begin = 0;
  while (std::ssize(parts) != most) {
    const std::size_t end = find(text.view(), separator, begin);
    if (end == kNowhere) break;
    parts.emplace_back(text.slice(begin, end));
    begin = end + separator.size();
  }
  parts.emplace_back(text.slice(begin, text.size()));
  return parts;
}

Values split_at_spaces(const Text& text, std::int64_t most) {
  Budget::spend_bytes(text.size());
  Values parts;
  for (std::size_t end = 0;;) {
    const std::size_t begin = text.size() - without_leading_spaces(text.view().substr(end)).size();
    if (begin == text.size()) return parts;
    for (end = std::ssize(parts) == most ? text.size() : begin; end < text.size();) {
      const Character c = tokenization::first_character(text.view().substr(end));
      if (is_space(c.code)) break;
      end += c.size;
    }
    parts.emplace_back(text.slice(begin, end));
  }
}

Value split(const Text& text, const Arguments& arguments) {
  const auto [separator, most] = arguments.bind({{"sep", Value()}, {"maxsplit", -1}});
  return separator.is(Kind::none) ? split_at_spaces(text, most.integer())
                                  : split_at(text, separator.view(), most.integer());
}

Text joined(const Values& parts, const Text& separator) {
  Text text;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) text.append(separator);
    text.append(parts[i].text());
  }
  return text;
}

Value replace(const Text& text, const Arguments& arguments) {
  const auto [before, after, most] = arguments.bind({{"old"}, {"new"}, {"count", -1}});
  return joined(split_at(text, before.view(), most.integer()), after.text());
}

Value has_affix(std::string_view text, const Arguments& arguments) {
  const auto [given] = arguments.bind({{"affix"}});
  const auto matches = [&](const Value& affix) {
    Budget::spend_bytes(1 + affix.text().size());
    return arguments.callee == "startswith" ? text.starts_with(affix.view())
                                            : text.ends_with(affix.view());
  };
  return given.is(Kind::tuple) ? std::ranges::any_of(given.items(), matches) : matches(given);
}

/// Whether the other case of a letter is several letters, or depends on its neighbours.
bool has_special_casing(utf8proc_int32_t c, bool upper) {
  if (!upper) return c == U'İ' || c == U'Σ';
  std::array<utf8proc_int32_t, 4> folded{};
  return utf8proc_decompose_char(c, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr) > 1;
}

Value change_case(const Text& text, const Arguments& arguments) {
  arguments.expect_none();
  Text changed;
  tokenization::for_each_character(text.view(), [&](Character c, std::size_t at) {
    const auto code = static_cast<utf8proc_int32_t>(c.code);
    const bool title = arguments.callee == "capitalize" && at == 0;
    const bool upper = title || arguments.callee == "upper";
    std::string letter;
    if (upper && c.code == U'ß') {
      letter = title ? "Ss" : "SS";
    } else if (has_special_casing(code, upper)) {
      fail("changing the case of '{}' is not supported", text.view().substr(at, c.size));
    } else {
      const auto change = title ? utf8proc_totitle : upper ? utf8proc_toupper : utf8proc_tolower;
      tokenization::append_utf8(letter, static_cast<char32_t>(change(code)));
    }
    changed.append(letter, text.source(at));
  });
  return changed;
}

std::optional<Value> string_method(const Text& text, const Arguments& arguments) {
  const std::string_view name = arguments.callee;
  if (name == "strip" || name == "lstrip" || name == "rstrip") return strip(text, arguments);
  if (name == "startswith" || name == "endswith") return has_affix(text.view(), arguments);
  if (name == "upper" || name == "lower" || name == "capitalize")
    return change_case(text, arguments);
  if (name == "split") return split(text, arguments);
  if (name == "replace") return replace(text, arguments);
  if (name == "join") {
    const Value parts = arguments.bind({{"iterable"}})[0].iterated();
    return joined(parts.items(), text);
  }
  return std::nullopt;
}

std::optional<Value> dict_method(const Dict& entries, const Arguments& arguments) {
  const std::string_view name = arguments.callee;
  if (name == "get") {
    const auto [key, otherwise] = arguments.bind({{"key"}, {"default", Value()}});
    const Value* found = entries.find(key);
    return found != nullptr ? *found : otherwise;
  }
  if (name != "items" && name != "keys" && name != "values") return std::nullopt;
  arguments.expect_none();
  Values parts;
  for (const auto& [key, value] : entries) {
    if (name == "items") {
      parts.emplace_back(Values{key, value}, Kind::tuple);
    } else {
      parts.push_back(name == "keys" ? key : value);
    }
  }
  return Value(std::move(parts), Kind::view);
}

}  // namespace

Value call_method(const Value& self, const Arguments& arguments) {
  if (self.is(Kind::undefined)) self.refuse("a value");
  if (self.is_safe()) fail("'{}' of a safe string is not supported", arguments.callee);
  std::optional<Value> result;
  if (self.is(Kind::string)) result = string_method(self.text(), arguments);
  if (self.is(Kind::dict)) result = dict_method(self.entries(), arguments);
  if (!result) fail("the method '{}' of {} is not supported", arguments.callee, self.type_name());
  return *result;
}

}  // namespace oarlock::io::jinja
