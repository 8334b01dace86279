#include "data/table/cells.h"

#include <algorithm>
#include <array>
#include <chrono>

#include "data/table/table_layout.h"
#include "data/unicode.h"

namespace oarlock::io {
namespace {

constexpr std::array<std::string_view, 12> kSigns = {"%", "US$", "R$", "$", "€", "£",
                                                     "¥", "￥",  "₹",  "₩", "₽", "₺"};

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

bool skip(std::string_view& text, std::string_view start) {
  if (!text.starts_with(start)) return false;
  text.remove_prefix(start.size());
  return true;
}

/// Takes the unit off either end of the text.
std::string_view take_unit(std::string_view& text) {
  for (const std::string_view sign : kSigns) {
    if (skip(text, sign)) return sign;
    if (!text.ends_with(sign)) continue;
    text.remove_suffix(sign.size());
    return sign;
  }
  const std::size_t space = text.rfind(' ');
  if (space == std::string_view::npos) return {};
  const std::string_view word = text.substr(space + 1);
  if (!std::ranges::all_of(word, [](char c) { return is_letter(c) || c == '/'; })) return {};
  text = text.substr(0, space);
  return word;
}

struct Field {
  int value = 0;
  int digits = 0;
};

Field take_field(std::string_view& text) {
  Field field;
  for (; field.digits < 4 && !text.empty() && is_digit(text.front()); ++field.digits) {
    field.value = 10 * field.value + (text.front() - '0');
    text.remove_prefix(1);
  }
  return field;
}

std::optional<double> days_of(int year, Field month, Field day, double time) {
  namespace chrono = std::chrono;
  if (month.digits > 2 || day.digits > 2) return std::nullopt;
  const chrono::year_month_day date{chrono::year(year), chrono::month(month.value),
                                    chrono::day(day.value)};
  if (!date.ok()) return std::nullopt;
  return static_cast<double>(chrono::sys_days(date).time_since_epoch().count()) + time;
}

/// What follows a date, as a fraction of a day.
std::optional<double> time_after_date(std::string_view text) {
  if (text.empty()) return 0;
  if (!skip(text, ", ") && !skip(text, " ") && !skip(text, "T")) return std::nullopt;
  return read_time(text);
}

/// A month's English name, whole or cut after three letters or more. Its value is 0 if there is
/// none.
Field take_month(std::string_view& text) {
  constexpr std::array<std::string_view, 12> kMonths = {
      "january", "february", "march",     "april",   "may",      "june",
      "july",    "august",   "september", "october", "november", "december"};
  const std::size_t letters = std::ranges::find_if_not(text, is_letter) - text.begin();
  if (letters < 3 || letters > 9) return {};
  const std::string word = folded(text.substr(0, letters));
  for (int month = 0; month < std::ssize(kMonths); ++month) {
    if (!kMonths[month].starts_with(word)) continue;
    text.remove_prefix(letters);
    return {month + 1, 2};
  }
  return {};
}

/// The three parts of a date in the order that they are written. One of them may be a month's name.
struct DateParts {
  std::array<Field, 3> fields{};
  static constexpr std::size_t kNoName = 3;
  std::size_t name = kNoName;
  char separator = 0;
};

/// As in "5 Jan 2024", "05-Jan-24", "Jan. 5th, 2024", "2024-Jan-05" and "January 2024".
std::optional<DateParts> take_named_date(std::string_view& text) {
  DateParts parts;
  for (std::size_t i = 0; i < parts.fields.size(); ++i) {
    if (i > 0) text.remove_prefix(std::min(text.find_first_not_of(" ,./-"), text.size()));
    Field& field = parts.fields[i];
    if (parts.name == DateParts::kNoName && (field = take_month(text)).value > 0) {
      parts.name = i;
    } else if ((field = take_field(text)).digits == 0) {
      return std::nullopt;
    }
    for (const std::string_view ending : {"st", "nd", "rd", "th"}) skip(text, ending);
    if (i == 1 && parts.name == 0 && field.digits == 4) {
      parts.fields = {parts.fields[0], Field{1, 1}, Field(field)};
      break;
    }
  }
  return parts.name < 2 ? std::optional(parts) : std::nullopt;
}

/// As in "2024-12-31", "31.12.2024", "12/31/24" and "2024-12".
std::optional<DateParts> take_numbered_date(std::string_view& text) {
  const Field first = take_field(text);
  if (first.digits == 0 || text.find_first_of("-/.") != 0) return std::nullopt;
  const std::string_view separator = text.substr(0, 1);
  skip(text, separator);
  const Field second = take_field(text);
  const bool is_month = first.digits == 4 && second.digits == 2 && text.empty();
  if (!is_month && !skip(text, separator)) return std::nullopt;
  const Field third = is_month ? Field{1, 1} : take_field(text);
  // "1.2.10" and "1-2-10" are more likely a version and a code.
  if (first.digits + second.digits < 4 && third.digits < 4 && separator != "/") return std::nullopt;
  return DateParts{.fields = {first, second, third}, .separator = separator.front()};
}

int full_year(Field year) {
  if (year.digits == 4) return year.value;
  return year.value + (year.value < 69 ? 2000 : 1900);
}

Date date_of(const DateParts& parts, double time) {
  const auto& [first, second, third] = parts.fields;
  Date date{.dotted = parts.separator == '.'};
  const auto year_first = days_of(full_year(first), second, third, time);
  if (first.digits == 4) {
    date.day_first = date.month_first = year_first;
  } else if (third.digits == 4 || third.digits == 2) {
    date.day_first = days_of(full_year(third), second, first, time);
    date.month_first = days_of(full_year(third), first, second, time);
    if (parts.name == 0) date.day_first = date.month_first;
    if (parts.name == 1) date.month_first = date.day_first;
    if (third.digits == 4) return date;
    date.short_year = third.value;
    // With a month's name, custom puts the year last.
    const bool is_settled = parts.name != DateParts::kNoName && date.day_first;
    date.may_start_with_year = year_first && first.digits == 2 && parts.name != 0 && !is_settled;
  }
  return date;
}

}  // namespace

std::optional<Quantity> read_quantity(std::string_view cell) {
  if (is_number(cell)) return Quantity{std::string(cell), ""};
  // Accountants put a negative amount in brackets.
  const bool bracketed = cell.size() > 2 && cell.front() == '(' && cell.back() == ')';
  if (bracketed) cell = cell.substr(1, cell.size() - 2);
  const bool negative = bracketed || skip(cell, "-") || skip(cell, "\u2212");
  Quantity quantity{.unit = std::string(take_unit(cell))};
  quantity.digits = (negative ? "-" : "") + std::string(trimmed(cell));
  if (!read_number(quantity.digits).valid()) return std::nullopt;
  return quantity;
}

bool is_placeholder(std::string_view cell) {
  constexpr std::array<std::string_view, 13> kWords = {
      "-",   "--",  "\u2013", "\u2014", ".",       "na",     "n.a.",
      "nan", "nat", "none",   "null",   "missing", "unknown"};
  if (cell.empty() || cell.size() > 7 || is_digit(cell.back())) return false;
  return std::ranges::find(kWords, folded(cell)) != kWords.end();
}

std::optional<double> read_time(std::string_view cell) {
  auto [hour, digits] = take_field(cell);
  if (digits == 0 || !skip(cell, ":")) return std::nullopt;
  const Field minute = take_field(cell);
  const int second = skip(cell, ":") ? take_field(cell).value : 0;
  if (skip(cell, ".")) cell.remove_prefix(std::ranges::find_if_not(cell, is_digit) - cell.begin());
  const std::string rest = folded(trimmed(cell));
  const bool is_offset = rest.find_first_of("+-") == 0 && rest.size() <= 6 &&
                         rest.find_first_not_of("0123456789:", 1) == std::string::npos;
  if ((rest == "am" || rest == "pm") && hour <= 12) {
    hour = hour % 12 + (rest == "pm" ? 12 : 0);
  } else if (!rest.empty() && rest != "z" && rest != "utc" && !is_offset) {
    return std::nullopt;
  }
  if (minute.digits != 2 || hour > 24 || minute.value > 59 || second > 60) return std::nullopt;
  return ((hour * 60 + minute.value) * 60 + second) / 86400.0;
}

std::optional<Date> read_date(std::string_view cell) {
  std::string_view rest = cell;
  std::optional<DateParts> parts = take_numbered_date(rest);
  if (!parts) parts = take_named_date(rest = cell);
  const std::optional<double> time = parts ? time_after_date(rest) : std::nullopt;
  if (!time) return std::nullopt;
  const Date date = date_of(*parts, *time);
  const bool is_real = date.day_first || date.month_first || date.may_start_with_year;
  return is_real ? std::optional(date) : std::nullopt;
}

std::string category_name(std::string_view cell) {
  if (cell.ends_with(".0") && is_number(cell)) cell.remove_suffix(2);
  return composed(cell);
}

std::set<std::string> words_in(std::string_view cell) {
  std::set<std::string> words;
  std::string word;
  for (const char c : folded(cell) + ' ') {
    if (is_letter(c) || is_digit(c) || static_cast<unsigned char>(c) >= 0x80) {
      word += c;
    } else if (!word.empty()) {
      words.insert(word);
      word.clear();
    }
  }
  return words;
}

std::vector<std::string> listed_classes(std::string_view cell, char separator) {
  const bool is_list = cell.starts_with('[') && cell.ends_with(']');
  if (is_list) cell = cell.substr(1, cell.size() - 2);
  std::vector<std::string> classes;
  while (!cell.empty()) {
    const std::size_t end = std::min(cell.find(separator), cell.size());
    std::string_view name = trimmed(cell.substr(0, end));
    if (is_list && name.size() > 1 && name.find_first_of("'\"") == 0 && name.back() == name[0])
      name = name.substr(1, name.size() - 2);
    if (!name.empty()) classes.emplace_back(name);
    cell.remove_prefix(std::min(end + 1, cell.size()));
  }
  return classes;
}

}  // namespace oarlock::io
