#include "data/table/row_encoder.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/error.h"
#include "data/table/cells.h"
#include "data/table/date_survey.h"
#include "data/unicode.h"

namespace oarlock::io {

using Kind = ColumnFormat::Kind;

RowEncoder::RowEncoder(Table& table, std::vector<std::size_t> columns,
                       std::vector<ColumnFormat> formats)
    : table_(table), columns_(std::move(columns)), formats_(std::move(formats)) {
  if (!formats_.empty() && formats_.size() != columns_.size()) {
    fail("{}: the model takes {} columns, but {} are named (--columns)", table.path(),
         formats_.size(), columns_.size());
  }
  std::size_t width = formats_.empty() ? columns_.size() : 0;
  for (const ColumnFormat& format : formats_) {
    width += width_of(format);
    auto& positions = positions_.emplace_back();
    for (std::int64_t i = 0; i < std::ssize(format.values); ++i) positions[format.values[i]] = i;
    auto& folded_positions = folded_positions_.emplace_back();
    for (const auto& [name, position] : positions) {
      const auto [entry, added] = folded_positions.emplace(folded(name), position);
      if (!added) entry->second = -1;
    }
  }
  numbers_.resize(width);
}

std::span<const double> RowEncoder::encode(const Row& row) {
  auto next = numbers_.begin();
  for (std::size_t input = 0; input < columns_.size(); ++input) {
    const std::string& cell = row.cells[columns_[input]];
    if (formats_.empty()) {
      *next++ = table_.number(cell, row.line, columns_[input]);
    } else if (formats_[input].kind != Kind::text) {
      *next++ = encode_cell(input, row);
    } else {
      const auto first = std::exchange(next, std::fill_n(next, width_of(formats_[input]), 0));
      if (is_missing(cell)) continue;
      for (const std::string& word : words_in(cell)) {
        const auto found = positions_[input].find(word);
        if (found != positions_[input].end()) first[found->second] = 1;
      }
    }
  }
  return numbers_;
}

double RowEncoder::encode_cell(std::size_t input, const Row& row) {
  const ColumnFormat& format = formats_[input];
  const std::string& cell = row.cells[columns_[input]];
  if (is_missing(cell) || (format.kind != Kind::category && is_placeholder(cell))) {
    if (!format.has_gaps) new_gaps_.insert(input);
    return std::numeric_limits<double>::quiet_NaN();
  }
  if (format.kind == Kind::number) {
    return table_.quantity(cell, format.notation, row.line, columns_[input]);
  }
  if (format.kind == Kind::date) return days_of(input, row);
  const auto found = positions_[input].find(category_name(cell));
  if (found != positions_[input].end()) return static_cast<double>(found->second);
  const auto alike = folded_positions_[input].find(folded(cell));
  if (alike != folded_positions_[input].end() && alike->second >= 0)
    return static_cast<double>(alike->second);
  unknown_[input].insert(cell);
  return -1;
}

double RowEncoder::days_of(std::size_t input, const Row& row) const {
  const std::string& cell = row.cells[columns_[input]];
  std::string_view order = formats_[input].notation;
  if (order == kTimeOfDay) {
    if (const auto time = read_time(cell)) return *time;
    table_.refuse(
        row.line, columns_[input],
        fmt::format("{} is not a time of day like the others, such as 14:30", excerpt(cell)));
  }
  const Date date = read_date(cell).value_or(Date{});
  const bool takes_short_years = order.ends_with(kShortYears);
  if (takes_short_years) order.remove_suffix(kShortYears.size());
  if (date.short_year && (!takes_short_years || has_doubtful_century(date))) {
    table_.refuse(row.line, columns_[input],
                  fmt::format("{} does not show its century: write the year with four digits",
                              excerpt(cell)));
  }
  if (order == "mdy" && date.month_first) return *date.month_first;
  const bool is_clear = date.day_first == date.month_first || (date.dotted && order.empty());
  if (date.day_first && (order == "dmy" || is_clear)) return *date.day_first;
  const char* example = order.empty() ? "2024-12-31" : order == "dmy" ? "31/12/2024" : "12/31/2024";
  table_.refuse(
      row.line, columns_[input],
      fmt::format("{} is not a date like the others, such as {}", excerpt(cell), example));
}

void RowEncoder::note_surprises(std::vector<std::string>& notes) const {
  const auto name_of = [&](std::size_t input) { return table_.names()[columns_[input]]; };
  for (const auto& [input, cells] : unknown_) {
    notes.push_back(
        fmt::format("{}: the model does not know {} in the column {}, so they count as "
                    "none of its categories",
                    table_.path(), listed({cells.begin(), cells.end()}), excerpt(name_of(input))));
  }
  if (new_gaps_.empty()) return;
  std::vector<std::string> names;
  for (const std::size_t input : new_gaps_) names.push_back(name_of(input));
  notes.push_back(
      fmt::format("{}: training saw no gaps in {}, so these count as the mean, or as no category",
                  table_.path(), listed(names)));
}

}  // namespace oarlock::io
