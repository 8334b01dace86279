// The global functions, and the matching of arguments to parameters.

#include <algorithm>
#include <clocale>
#include <ctime>

#include "base/error.h"
#include "base/printable.h"
#include "data/jinja/builtins.h"
#include "data/jinja/limits.h"
#include "data/jinja/printing.h"
#include "data/unicode.h"

namespace oarlock::io::jinja {
namespace {

Value range(const Arguments& arguments) {
  const auto [first, second, stride] = arguments.bind({{"start"}, {"stop", Value()}, {"step", 1}});
  const bool from_zero = arguments.positional.size() == 1;
  const std::int64_t stop = (from_zero ? first : second).integer();
  const std::int64_t step = stride.integer();
  if (step == 0) fail("the step of a range is zero");
  Values items;
  for (std::int64_t at = from_zero ? 0 : first.integer(); step > 0 ? at < stop : at > stop;) {
    if (items.size() == kLongestRange)
      fail("a range is longer than the limit of {}", kLongestRange);
    items.emplace_back(at);
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return {std::move(items), Kind::range};
}

Dict entries_of(const Arguments& arguments) {
  if (arguments.positional.size() > 1) fail("{} takes one dict at most", arguments.callee);
  Dict entries;
  for (const Value& given : arguments.positional) {
    if (given.is(Kind::dict)) {
      entries = given.entries();
      continue;
    }
    const Value pairs = given.iterated();
    for (const Value& pair : pairs.items()) {
      if (pair.items().size() != 2) fail("{} takes pairs of a key and a value", arguments.callee);
      entries.set(pair.items()[0], pair.items()[1]);
    }
  }
  for (const auto& [key, value] : arguments.named) entries.set(key, value);
  return entries;
}

/// The clock stands still, since the same data must give the same tokens when a run is repeated or
/// resumed. The day is the one that Llama 3's templates fall back on: Friday, 26 July 2024.
Value strftime_now(const Arguments& arguments) {
  const auto [format] = arguments.bind({{"format"}});
  const std::string pattern(format.view());
  for (std::size_t at = pattern.find('%'); at != std::string::npos;
       at = pattern.find('%', at + 1)) {
    at += pattern[at + 1] == '-' ? 2 : 1;
    if (std::string_view("aAbBdeFHIjmMpSTuwyY%").find(pattern[at]) == std::string_view::npos)
      fail("the format {} of strftime_now is not supported", excerpt(pattern));
  }
  const std::tm day{.tm_mday = 26, .tm_mon = 6, .tm_year = 124, .tm_wday = 5, .tm_yday = 207};
  static const locale_t english = newlocale(LC_ALL_MASK, "C", nullptr);
  // No directive grows more than %F does.
  Budget::spend_bytes(5 * pattern.size());
  std::string text(5 * pattern.size() + 1, '\0');
  text.resize(strftime_l(text.data(), text.size(), pattern.c_str(), &day, english));
  return Value::string(text);
}

}  // namespace

void Arguments::match(std::span<const Parameter> parameters, std::span<Value> values) const {
  if (positional.size() > parameters.size())
    fail("'{}' with {} argument(s) is not supported", callee, positional.size());
  std::ranges::copy(positional, values.begin());
  const auto rest = parameters.subspan(positional.size());
  for (const auto& entry : named) {
    Budget::spend_bytes(rest.size() * entry.first.text().size());
    if (std::ranges::find(rest, entry.first.view(), &Parameter::name) == rest.end())
      fail("the argument {} of '{}' is not supported", excerpt(entry.first.view()), callee);
  }
  for (std::size_t i = positional.size(); i < parameters.size(); ++i) {
    const auto& [name, otherwise] = parameters[i];
    const Value* given = named.find(name);
    if (given == nullptr && !otherwise) fail("'{}' needs the argument '{}'", callee, name);
    values[i] = given != nullptr ? *given : *otherwise;
  }
}

bool is_function(std::string_view name) {
  constexpr std::string_view kNames[] = {"range",        "dict",   "namespace", "raise_exception",
                                         "strftime_now", "cycler", "joiner",    "lipsum"};
  return std::ranges::count(kNames, name) > 0;
}

Value call_function(const Arguments& arguments) {
  const std::string_view name = arguments.callee;
  if (name == "range") return range(arguments);
  if (name == "dict") return entries_of(arguments);
  if (name == "namespace") return {entries_of(arguments), Kind::name_space};
  if (name == "strftime_now") return strftime_now(arguments);
  if (name != "raise_exception") fail("the function '{}' is not supported", name);
  const auto [message] = arguments.bind({{"message"}});
  fail("{}", printable(printed(message).view().substr(0, 1000)));
}

}  // namespace oarlock::io::jinja
