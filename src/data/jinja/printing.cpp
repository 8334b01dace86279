#include "data/jinja/printing.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "data/jinja/limits.h"
#include "data/jinja/operators.h"
#include "data/text/characters.h"

namespace oarlock::io::jinja {
namespace {

std::string float_digits(double value) {
  if (std::isnan(value)) return "nan";
  const std::string digits = fmt::format("{}", value);
  return digits.find_first_of(".ei") == std::string::npos ? digits + ".0" : digits;
}

/// `escape` gives what stands for a character, or "" to keep it.
template <class Escape>
void append_quoted(const Text& text, std::string_view quote, Text& out, const Escape& escape) {
  out.append(quote);
  std::size_t done = 0;
  tokenization::for_each_character(text.view(), [&](tokenization::Character c, std::size_t at) {
    const std::string escaped = escape(c.code);
    if (escaped.empty()) return;
    out.append(text, done, at).append(escaped, text.source(at));
    done = at + c.size;
  });
  out.append(text, done, text.size()).append(quote);
}

/// A backslash and a letter, if the character is one of `characters`.
std::string short_escape(char32_t c, std::u32string_view characters, std::string_view letters) {
  const std::size_t at = characters.find(c);
  return at == std::u32string_view::npos ? "" : std::string{'\\', letters[at]};
}

bool is_printable(char32_t c) {
  const char group = utf8proc_category_string(static_cast<utf8proc_int32_t>(c))[0];
  return c == ' ' || (group != 'C' && group != 'Z');
}

void represent_string(const Text& text, Text& out) {
  const auto has = [&](char c) { return text.view().find(c) != std::string_view::npos; };
  const bool single = !has('\'') || has('"');
  append_quoted(text, single ? "'" : "\"", out, [&](char32_t c) -> std::string {
    if (c == '\'' && single) return "\\'";
    std::string escaped = short_escape(c, U"\\\n\r\t", "\\nrt");
    if (!escaped.empty() || is_printable(c)) return escaped;
    const auto code = static_cast<std::uint32_t>(c);
    if (code < 0x100) return fmt::format("\\x{:02x}", code);
    return code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
  });
}

/// Python's `repr`.
void represent(const Value& value, Text& out) {
  Budget::spend_step();
  if (value.is_safe()) fail("printing a safe string inside another value is not supported");
  if (value.is(Kind::string)) return represent_string(value.text(), out);
  if (value.is(Kind::undefined)) {
    out.append("Undefined");
  } else {
    print(value, out);
  }
}

void print_items(const Value& value, Text& out) {
  const bool list = value.is(Kind::list);
  out.append(list ? "[" : "(");
  const char* separator = "";
  for (const Value& item : value.items())
    represent(item, out.append(std::exchange(separator, ", ")));
  if (!list && value.items().size() == 1) out.append(",");
  out.append(list ? "]" : ")");
}

void print_entries(const Dict& entries, Text& out) {
  out.append("{");
  const char* separator = "";
  for (const auto& [key, value] : entries) {
    represent(key, out.append(std::exchange(separator, ", ")));
    represent(value, out.append(": "));
  }
  out.append("}");
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, Text& out) : style_(style), out_(out) {}

  void write(const Value& value, int depth) {
    Budget::spend_step();
    if (value.is(Kind::string)) return write_string(value.text());
    if (value.is(Kind::dict)) return write_entries(value.entries(), depth);
    if (value.is(Kind::list) || value.is(Kind::tuple)) {
      return write_parts("[", value.items(), "]", depth,
                         [&](const Value& item) { write(item, depth + 1); });
    }
    out_.append(scalar(value));
  }

 private:
  static Text scalar(const Value& value) {
    if (value.is(Kind::none)) return Text("null");
    if (value.is(Kind::boolean)) return Text(value.is_true() ? "true" : "false");
    if (!value.is(Kind::large_integer) && !std::isfinite(value.is_number() ? value.number() : NAN))
      value.refuse("something that JSON can hold");
    return printed(value);
  }

  void write_string(const Text& text) {
    append_quoted(text, "\"", out_, [&](char32_t c) -> std::string {
      std::string escaped = short_escape(c, U"\"\\\n\r\t\b\f", "\"\\nrtbf");
      if (!escaped.empty() || (c >= ' ' && (c < 0x7F || !style_.ensure_ascii))) return escaped;
      const auto code = static_cast<std::uint32_t>(c);
      if (code < 0x10000) return fmt::format("\\u{:04x}", code);
      return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10U), 0xDC00 + (code & 0x3FFU));
    });
  }

  void write_entries(const Dict& dict, int depth) {
    std::vector<Dict::Entry> entries(dict.begin(), dict.end());
    if (style_.sort_keys) std::ranges::stable_sort(entries, is_less, &Dict::Entry::first);
    write_parts("{", entries, "}", depth, [&](const Dict::Entry& entry) {
      write_string(entry.first.is(Kind::string) ? entry.first.text() : scalar(entry.first));
      out_.append(style_.key_separator);
      write(entry.second, depth + 1);
    });
  }

  template <class Parts, class Write>
  void write_parts(const char* open, const Parts& parts, const char* close, int depth,
                   const Write& write_part) {
    out_.append(open);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (i > 0) out_.append(style_.item_separator);
      break_line(depth + 1);
      write_part(parts[i]);
    }
    if (!parts.empty()) break_line(depth);
    out_.append(close);
  }

  void break_line(int depth) {
    if (!style_.indent) return;
    out_.append("\n");
    for (int i = 0; i < depth; ++i) out_.append(*style_.indent);
  }

  const JsonStyle& style_;
  Text& out_;
};

}  // namespace

void print(const Value& value, Text& out) {
  switch (value.kind()) {
    case Kind::undefined:
      break;
    case Kind::none:
      out.append("None");
      break;
    case Kind::boolean:
      out.append(value.is_true() ? "True" : "False");
      break;
    case Kind::integer:
      out.append(std::to_string(value.integer()));
      break;
    case Kind::floating:
      out.append(float_digits(value.number()));
      break;
    case Kind::large_integer:
    case Kind::string:
      out.append(value.name());
      break;
    case Kind::list:
    case Kind::tuple:
      print_items(value, out);
      break;
    case Kind::dict:
      print_entries(value.entries(), out);
      break;
    default:
      fail("printing {} is not supported", value.type_name());
  }
}

Text printed(const Value& value) {
  Text text;
  print(value, text);
  return text;
}

Text to_json(const Value& value, const JsonStyle& style) {
  Text text;
  JsonWriter(style, text).write(value, 0);
  return text;
}

}  // namespace oarlock::io::jinja
