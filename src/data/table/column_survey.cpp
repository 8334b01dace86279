#include "data/table/column_survey.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <set>

#include "base/error.h"
#include "data/table/cells.h"
#include "data/table/date_survey.h"
#include "data/table/row_encoder.h"
#include "data/unicode.h"

namespace oarlock::io {
namespace {

using Kind = ColumnFormat::Kind;
using Counts = std::map<std::string, std::int64_t>;

/// Up to so many different cells are categories, even if some of them are numbers or come once.
constexpr std::size_t kFewValues = 20;
/// Each category and word is an input of the first layer, so only the commonest are kept.
constexpr std::size_t kMostCategories = 100;
constexpr std::size_t kMostWords = 200;
/// Cells with fewer words on average are names, and not free text.
constexpr std::int64_t kWordsOfText = 4;
/// Fewer rows may well be 1, 2, 3 by chance.
constexpr std::int64_t kRowsOfCounter = 10;

/// What one pass over a column's cells shows. Its size does not grow with the rows.
class Profile {
 public:
  void add(const std::string& cell) {
    ++rows_;
    if (is_missing(cell)) return;
    if (distinct_.size() <= kFewValues) distinct_.insert(cell);
    if (is_placeholder(cell)) return;
    ++filled_;
    if (const Number number = read_cell(cell); number.valid()) {
      return add_number(number.point.value_or(0.5));
    }
    words_ += 1 + std::ranges::count(cell, ' ');
    if (const auto date = read_date(cell)) {
      ++dates_;
      date_survey_.add(*date);
    } else if (read_time(cell)) {
      ++times_;
      // Without AM or PM, 20:00 beside 1:05:00 is more likely 20 minutes than 20 hours.
      if (cell.back() != 'M' && cell.back() != 'm') colons_.insert(std::ranges::count(cell, ':'));
    } else if (const auto quantity = read_quantity(cell)) {
      ++numbers_;
      if (unit_.empty()) unit_ = quantity->unit;
      mixed_units_ |= !quantity->unit.empty() && quantity->unit != unit_;
    } else if (odd_cells_.size() <= kOddCells) {
      odd_cells_.insert(cell);
    }
  }

  bool is_empty() const { return filled_ == 0; }
  bool has_few_values() const {
    return distinct_.size() <= kFewValues && 2 * std::ssize(distinct_) <= rows_;
  }
  bool holds_numbers() const { return is_meant_as(numbers_, numbers_ == filled_ && !mixed_units_); }
  bool holds_dates() const {
    // A few cells such as 01/02/24 serve as well as categories, and then their order is no matter.
    if (has_few_values() && date_survey_.has_short_years() && !date_survey_.doubt().empty())
      return false;
    return is_meant_as(dates_, dates_ == filled_);
  }
  bool holds_times() const { return colons_.size() < 2 && is_meant_as(times_, times_ == filled_); }
  bool is_whole() const { return whole_ == filled_; }
  bool is_prose() const { return words_ >= kWordsOfText * filled_; }
  const std::string& unit() const { return unit_; }

  /// Whether it numbers the rows from 0 or 1, in any order.
  bool counts_rows() const {
    const auto n = static_cast<double>(rows_);
    const double squares = highest_ * (highest_ + 1) * (2 * highest_ + 1) / 6;
    return rows_ >= kRowsOfCounter && whole_ == rows_ && (lowest_ == 0 || lowest_ == 1) &&
           highest_ == lowest_ + n - 1 && std::abs(squares_ - squares) <= 1e-9 * squares;
  }

  const DateSurvey& dates() const { return date_survey_; }

 private:
  static constexpr std::size_t kOddCells = 3;

  /// A few odd cells among many numbers are mistakes, which reading will name. They must not turn
  /// the numbers into categories.
  bool is_meant_as(std::int64_t count, bool is_clean) const {
    if (is_clean) return true;
    const bool few_odd = 10 * count >= 9 * filled_ || odd_cells_.size() <= kOddCells;
    return !has_few_values() && 2 * count > filled_ && few_odd;
  }

  void add_number(double value) {
    ++numbers_;
    ++words_;
    whole_ += value == std::floor(value) ? 1 : 0;
    lowest_ = std::min(lowest_, value);
    highest_ = std::max(highest_, value);
    squares_ += value * value;
  }

  std::int64_t rows_ = 0;
  std::int64_t filled_ = 0;
  std::int64_t numbers_ = 0;
  std::int64_t whole_ = 0;
  std::int64_t dates_ = 0;
  std::int64_t times_ = 0;
  std::int64_t words_ = 0;
  double lowest_ = std::numeric_limits<double>::infinity();
  double highest_ = -std::numeric_limits<double>::infinity();
  double squares_ = 0;
  std::string unit_;
  bool mixed_units_ = false;
  DateSurvey date_survey_;
  std::set<std::ptrdiff_t> colons_;
  std::set<std::string> distinct_;
  std::set<std::string> odd_cells_;
};

/// How often each cell of a column comes in the training rows. Held-out cells have a count of 0.
struct Tally {
  Counts cells;
  Counts words;
  std::int64_t filled = 0;

  bool mostly_distinct() const {
    const std::int64_t distinct = std::ssize(cells);
    return distinct == filled || (cells.size() > kFewValues && 2 * distinct > filled);
  }
};

struct Candidate {
  std::size_t column = 0;
  Profile profile;
  /// Only for a column whose cells may be names of things.
  std::optional<Tally> tally;
};

void count_cells(const Table& table, const std::vector<bool>& held_out,
                 std::vector<Candidate>& candidates) {
  if (std::ranges::none_of(candidates, [](const Candidate& one) { return one.tally.has_value(); }))
    return;
  RowReader rows = table.rows();
  Row row;
  for (std::size_t index = 0; table.next(rows, row); ++index) {
    const bool trains = index >= held_out.size() || !held_out[index];
    for (auto& [column, profile, tally] : candidates) {
      const std::string& cell = row.cells[column];
      if (!tally || is_missing(cell)) continue;
      ++tally->filled;
      tally->cells[category_name(cell)] += trains ? 1 : 0;
      if (!trains || !profile.is_prose()) continue;
      for (const std::string& word : words_in(cell)) ++tally->words[word];
    }
  }
}

std::vector<std::string> commonest(const Counts& counts, std::int64_t least, std::size_t most) {
  std::vector<std::string> names;
  for (const auto& [name, count] : counts) {
    if (count >= least) names.push_back(name);
  }
  std::ranges::stable_sort(names, std::greater(),
                           [&](const auto& name) { return counts.at(name); });
  if (names.size() > most) names.resize(most);
  return sorted_names(std::move(names));
}

/// A capital after a small letter starts a word too, as in "PassengerId".
std::set<std::string> words_in_name(const std::string& name) {
  std::string spaced;
  for (const char c : name) {
    const bool after_small = !spaced.empty() && spaced.back() >= 'a' && spaced.back() <= 'z';
    if (after_small && c >= 'A' && c <= 'Z') spaced += ' ';
    spaced += c;
  }
  return words_in(spaced);
}

/// Under such a name, 1, 2, 3 measures something, and does not merely number the rows.
bool names_a_time(const std::string& name) {
  constexpr std::array kUnits = {"t",    "time", "timestep", "step",  "period",  "second", "minute",
                                 "hour", "day",  "week",     "month", "quarter", "year",   "age"};
  const std::set<std::string> words = words_in_name(name);
  return std::ranges::any_of(kUnits, [&](const std::string& unit) {
    return words.contains(unit) || words.contains(unit + 's');
  });
}

/// Whether its cells may be names of things, and so must be counted.
bool needs_tally(const Profile& profile, const std::string& name) {
  const bool is_code = !profile.is_empty() && profile.is_whole() && names_an_id(name);
  return is_code || !(profile.holds_numbers() || profile.holds_dates() || profile.holds_times());
}

/// Nothing for a column of ids.
std::optional<ColumnFormat> format_of(const Table& table, const Candidate& candidate, bool named) {
  const auto& [column, profile, tally] = candidate;
  const std::string& name = table.names()[column];
  if (!tally && profile.holds_numbers()) {
    if (!named && profile.counts_rows() && !names_a_time(name)) return std::nullopt;
    return ColumnFormat{.notation = profile.unit()};
  }
  if (!tally && profile.holds_times()) return ColumnFormat{Kind::date, kTimeOfDay};
  if (!tally) {
    const std::string doubt = profile.dates().doubt();
    if (doubt.empty()) return ColumnFormat{Kind::date, profile.dates().notation()};
    fail(
        "{}: the dates in the column {} do not show {}. Write them as 2024-12-31, or leave the "
        "column out with --columns",
        table.path(), excerpt(name), doubt);
  }
  if (tally->mostly_distinct()) {
    if (profile.is_prose() && (named || !names_an_id(name))) {
      return ColumnFormat{.kind = Kind::text, .values = commonest(tally->words, 2, kMostWords)};
    }
    if (!named) return std::nullopt;
    if (profile.holds_numbers()) return ColumnFormat{};
  }
  const std::int64_t least = tally->cells.size() > kFewValues ? 2 : 1;
  return ColumnFormat{.kind = Kind::category,

                      .values = commonest(tally->cells, least, kMostCategories)};
}

/// They stay apart, since case may matter, as in the genotypes Aa and AA.
void note_spellings(const Table& table, const std::string& column, const ColumnFormat& format,
                    std::vector<std::string>& notes) {
  std::map<std::string, std::string> spellings;
  for (const std::string& value : format.values) {
    const auto [other, added] = spellings.emplace(folded(value), value);
    if (added) continue;
    return notes.push_back(fmt::format("{}: {} and {} in the column {} are two categories",
                                       table.path(), excerpt(other->second), excerpt(value),
                                       excerpt(column)));
  }
}

/// One note that says what became of the columns that are not plain numbers.
void describe(const Table& table, const InputColumns& inputs, const std::vector<std::string>& empty,
              std::vector<std::string>& notes) {
  std::map<Kind, std::vector<std::string>> names;
  std::vector<std::string> times;
  for (std::size_t i = 0; i < inputs.columns.size(); ++i) {
    const ColumnFormat& format = inputs.formats[i];
    const bool is_time = format.kind == Kind::date && format.notation == kTimeOfDay;
    (is_time ? times : names[format.kind]).push_back(table.names()[inputs.columns[i]]);
  }
  std::vector<std::string> parts;
  const auto add = [&](const char* what, const std::vector<std::string>& columns) {
    if (!columns.empty()) parts.push_back(fmt::format("{}: {}", what, listed(columns)));
  };
  add("categories", names[Kind::category]);
  add("dates", names[Kind::date]);
  add("times of day", times);
  add("free text", names[Kind::text]);
  add("left out as ids or names (--columns chooses the inputs)", inputs.ids);
  add("left out as empty", empty);
  if (!parts.empty()) notes.push_back(fmt::format("{}: {}", table.path(), fmt::join(parts, "; ")));
}

}  // namespace

bool names_an_id(const std::string& name) {
  const std::set<std::string> words = words_in_name(name);
  return words == std::set<std::string>{"index"} ||
         std::ranges::any_of(std::array{"id", "idx", "uuid", "guid", "name", "surname"},
                             [&](const char* word) { return words.contains(word); });
}

InputColumns survey_columns(const Table& table, const std::vector<std::size_t>& columns, bool named,
                            const std::vector<bool>& held_out, std::vector<std::string>& notes) {
  std::vector<Candidate> candidates;
  for (const std::size_t column : columns) candidates.push_back({.column = column});
  RowReader rows = table.rows();
  for (Row row; table.next(rows, row);) {
    for (Candidate& candidate : candidates) candidate.profile.add(row.cells[candidate.column]);
  }
  for (auto& [column, profile, tally] : candidates) {
    const std::string& name = table.names()[column];
    if (needs_tally(profile, name)) tally.emplace();
  }
  count_cells(table, held_out, candidates);

  InputColumns inputs;
  std::vector<std::string> empty;
  for (const Candidate& candidate : candidates) {
    const std::string& name = table.names()[candidate.column];
    // A lone column of 1, 2, 3 is what the label is a function of.
    const bool is_wanted = named || (candidates.size() == 1 && !candidate.tally);
    if (!named && candidate.profile.is_empty()) {
      empty.push_back(name);
    } else if (const auto format = format_of(table, candidate, is_wanted)) {
      note_spellings(table, name, *format, notes);
      inputs.columns.push_back(candidate.column);
      inputs.formats.push_back(*format);
    } else {
      inputs.ids.push_back(name);
    }
  }
  const auto tells_nothing = [](const ColumnFormat& format) {
    return (format.kind == Kind::text || format.kind == Kind::category) && format.values.empty();
  };
  if (std::ranges::all_of(inputs.formats, tells_nothing)) {
    fail("{} has no column of inputs among {}: ids and names are none. Name them with --columns",
         table.path(), listed(table.names()));
  }
  describe(table, inputs, empty, notes);
  return inputs;
}

}  // namespace oarlock::io
