#include "data/jinja/parse_json.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/printable.h"
#include "data/jinja/limits.h"

namespace oarlock::io::jinja {
namespace {

using Json = nlohmann::json;

/// Builds values straight from the parser's events, which keep the order of keys and the digits of
/// large integers.
class Builder {
 public:
  bool null() { return add({}); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) {
    return value <= INT64_MAX ? add(value) : large_integer(std::to_string(value));
  }
  bool number_float(double value, const std::string& digits) {
    const bool whole = digits.find_first_not_of("-0123456789") == std::string::npos;
    return whole ? large_integer(digits) : add(Value(value));
  }
  bool string(const std::string& text) { return add(Text(text, Source::data)); }
  bool key(const std::string& text) { return string(text); }
  static bool binary(const Json::binary_t& /*bytes*/) { return false; }

  bool start_array(std::size_t /*size*/) {
    check_nesting(static_cast<int>(open_.size()), kDeepestNesting);
    open_.emplace_back();
    return true;
  }
  bool start_object(std::size_t size) { return start_array(size); }
  bool end_array() { return add(close()); }
  bool end_object() {
    const Values parts = close();
    Dict entries;
    for (std::size_t i = 0; i < parts.size(); i += 2) entries.set(parts[i], parts[i + 1]);
    return add(std::move(entries));
  }

  static bool parse_error(std::size_t position, const std::string& /*token*/,
                          const Json::exception& error) {
    // The library's message goes on to quote the whole token, which may be very long.
    std::string_view cause = error.what();
    if (const std::size_t at = cause.find(" - "); at != std::string_view::npos)
      cause.remove_prefix(at + 3);
    cause = cause.substr(0, std::min<std::size_t>(cause.find("; last read"), 120));
    fail("this is no valid JSON at its byte {}: {}", position, printable(cause));
  }

  Value result() const { return open_.front().front(); }

 private:
  bool add(Value value) {
    open_.back().push_back(std::move(value));
    return true;
  }
  bool large_integer(std::string_view digits) { return add({Kind::large_integer, Text(digits)}); }
  Values close() {
    Values parts = std::move(open_.back());
    open_.pop_back();
    return parts;
  }

  /// The parts of each list and object that has begun. Those of an object are keys and values in
  /// turn.
  std::vector<Values> open_{1};
};

}  // namespace

Value parse_json(std::string_view json) {
  Builder builder;
  Json::sax_parse(json, &builder);
  return builder.result();
}

}  // namespace oarlock::io::jinja
