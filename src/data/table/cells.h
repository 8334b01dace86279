#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

/// What the text of one cell may stand for, beyond a plain number.
namespace oarlock::io {

/// A number with what stands beside it: "-$1,200" has the digits "-1,200" and the unit "$".
struct Quantity {
  std::string digits;
  /// "%", a currency sign, a word after a space, or "".
  std::string unit;
};

std::optional<Quantity> read_quantity(std::string_view cell);

/// Whether it is a word such as "-" or "unknown". That is a gap among numbers or dates, but may
/// well be a category of its own.
bool is_placeholder(std::string_view cell);

/// A date, and maybe a time. A time zone is ignored.
struct Date {
  /// The days since 1970-01-01 under each order of day and month, if that gives a real date. They
  /// are equal if the year comes first.
  std::optional<double> day_first;
  std::optional<double> month_first;
  /// It is written as 31.12.2024, which nobody writes with the month first.
  bool dotted = false;
  /// The year, if it has two digits. 69 is then 1969, and 68 is 2068.
  std::optional<int> short_year{};
  /// Whether such a date would be a real one with the year first too.
  bool may_start_with_year = false;
};

std::optional<Date> read_date(std::string_view cell);
/// A time such as 14:30 or 2:30:15 PM, as a fraction of a day.
std::optional<double> read_time(std::string_view cell);

/// The name of the category that a cell holds. pandas writes 3 as 3.0 once a column has a gap.
std::string category_name(std::string_view cell);
/// Its runs of letters and digits, without regard to case.
std::set<std::string> words_in(std::string_view cell);
/// The classes that a label such as "a|b" or "['a', 'b']" lists.
std::vector<std::string> listed_classes(std::string_view cell, char separator);

}  // namespace oarlock::io
