#include "data/table/table.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "data/table/cells.h"
#include "data/unicode.h"

namespace oarlock::io {

Table::Table(const std::string& path, const DataOptions& options, std::vector<std::string>& notes)
    : path_(path),
      notes_(notes),
      text_(path, options.encoding, notes),
      layout_(find_layout(text_.view(), path, options, notes)),
      decimal_(options.decimal),
      decimal_given_(options.decimal),
      trained_decimal_(options.schema && options.schema->table ? options.schema->table->decimal
                                                               : '\0'),
      keeps_bad_rows_(options.keep_bad_samples && options.labels == Labels::none) {
  if (decimal_ && decimal_ != '.' && decimal_ != ',') fail("the decimal mark must be '.' or ','");
  if (columns().empty()) fail("{} has no columns with names", path);
  for (std::size_t i = 0; i < names().size(); ++i) {
    if (names()[i].empty()) continue;
    exact_names_.emplace(names()[i], i);
    folded_names_.emplace(folded(names()[i]), i);
  }
  width_ = columns().back() + 1;
  RowReader reader = rows();
  Row first;
  if (!next_unchecked(reader, first)) fail("{} has a header, but no rows of data", path);
  if (columns().front() > 0 && !first.cells.front().empty()) {
    notes.push_back(fmt::format("{}: the first column has no name, so it is left out", path));
  }
}

std::vector<std::size_t> Table::columns() const {
  std::vector<std::size_t> named;
  for (std::size_t i = 0; i < names().size(); ++i) {
    if (!names()[i].empty() && (i > 0 || names()[i] != "Unnamed: 0")) named.push_back(i);
  }
  return named;
}

std::optional<std::size_t> Table::find(const std::string& name) const {
  auto [first, end] = exact_names_.equal_range(name);
  if (first == end) std::tie(first, end) = folded_names_.equal_range(folded(name));
  if (first == end) return std::nullopt;
  if (const auto second = std::next(first); second != end) {
    fail("{}: columns {} and {} are both {}", path_, first->second + 1, second->second + 1,
         excerpt(name));
  }
  return first->second;
}

std::size_t Table::column(const std::string& name) const {
  if (const auto found = find(name)) return *found;
  fail("{} has no column {}; it has {}", path_, excerpt(name),
       layout_.has_header ? listed(names()) : "no header");
}

bool Table::next(RowReader& rows, Row& row) const {
  while (next_unchecked(rows, row)) {
    try {
      check(row);
      return true;
    } catch (const Error&) {
      if (!keeps_bad_rows_) throw;
    }
  }
  return false;
}

bool Table::next_unchecked(RowReader& rows, Row& row) const {
  text_.reached(rows.position());
  // Files that were joined repeat their header.
  do {
    if (!rows.next(row)) return false;
  } while (layout_.has_header && row.cells == names() && !is_number(row.cells[width_ - 1]));
  check_width(row, path_);
  return true;
}

void Table::check(const Row& row) const {
  if (!row.damage.empty()) fail("{}, line {}: {}", path_, row.line, row.damage);
  if (row.misquoted > 0) refuse(row.line, row.misquoted - 1, "its quotes do not pair up");
  if (row.cells.size() < width_) {
    refuse(row.line, row.cells.size(),
           fmt::format("the row ends after {} of {} cells", row.cells.size(), width_));
  }
  for (std::size_t i = layout_.has_header ? 1 : 0; i < row.cells.size(); ++i) {
    if (!row.cells[i].empty() && (i >= width_ || names()[i].empty())) {
      refuse(row.line, i,
             fmt::format("{} is in a column that the first row lacks", excerpt(row.cells[i])));
    }
  }
}

char Table::find_decimal() const {
  bool points = false;
  bool commas = false;
  RowReader reader = rows();
  for (Row row; next(reader, row);) {
    for (const std::string& cell : row.cells) {
      const auto quantity = read_quantity(cell);
      if (!quantity) continue;
      const Number number = read_cell(quantity->digits);
      points |= number.point && !number.comma;
      commas |= number.comma && !number.point;
    }
  }
  if (points != commas) return points ? '.' : ',';
  return points ? '?' : trained_decimal_;
}

double Table::number(const std::string& cell, std::int64_t line, std::size_t column) {
  const Number number = read_cell(cell);
  if (cell.empty()) refuse(line, column, "the cell is empty");
  std::optional<double> value = number.point ? number.point : number.comma;
  if (number.ambiguous() && !decimal_) decimal_ = find_decimal();
  if (number.ambiguous() || decimal_given_) value = decimal_ == ',' ? number.comma : number.point;
  if (!value) refuse(line, column, fmt::format("{} is not a number", excerpt(cell)));
  if (std::abs(*value) > std::numeric_limits<float>::max()) {
    refuse(line, column, fmt::format("{} is too large for float32", excerpt(cell)));
  }
  saw_points_ |= !number.comma;
  saw_commas_ |= !number.point;
  if (!number.ambiguous() || decimal_given_) return *value;

  // With nothing to the contrary, 1.234 is what every program means by it. Semicolons, though,
  // come from the locales that mean 1234.
  const bool usual = cell.find('.') != std::string::npos && layout_.rows.delimiter() != ';';
  if (decimal_ == '?' || (decimal_ == 0 && !usual)) {
    refuse(line, column,
           fmt::format("{} could be {} or {}, and the other numbers do not show which. Save the "
                       "file with commas between cells, decimal points and no thousands separators",
                       excerpt(cell), *number.point, *number.comma));
  }
  saw_points_ |= decimal_ == 0;
  if (std::abs(*value) >= 1000 && !std::exchange(noted_thousands_, true)) {
    notes_.push_back(fmt::format("{}, line {}: {} is read as {}, since '{}' is the decimal mark",
                                 path_, line, excerpt(cell), *value, *decimal_));
  }
  return *value;
}

double Table::quantity(const std::string& cell, const std::string& unit, std::int64_t line,
                       std::size_t column) {
  if (unit.empty() && is_number(cell)) return number(cell, line, column);
  const auto read = read_quantity(cell);
  if (!read) refuse(line, column, fmt::format("{} is not a number", excerpt(cell)));
  const Number value = read_cell(read->digits);
  // Beside 12%, a bare 0.5 could be 50% or half a percent.
  const bool may_be_bare = unit != "%" || value.point == 0;
  if (read->unit != unit && !(read->unit.empty() && may_be_bare)) {
    refuse(line, column,
           unit.empty() ? fmt::format("{} is not a number", excerpt(cell))
                        : fmt::format("{} is not in {}, as the others are", excerpt(cell), unit));
  }
  // Where nothing shows otherwise, these currencies are written with decimal points.
  if (value.ambiguous() && (unit == "$" || unit == "£" || unit == "¥" || unit == "₹")) {
    if (!decimal_) decimal_ = find_decimal();
    if (decimal_ == 0) return *value.point;
  }
  return number(read->digits, line, column);
}

char Table::decimal() const {
  if (decimal_ && (*decimal_ == '.' || *decimal_ == ',')) return *decimal_;
  if (saw_points_ == saw_commas_) return 0;
  return saw_points_ ? '.' : ',';
}

void Table::refuse(std::int64_t line, std::size_t column, const std::string& why) const {
  const bool named = layout_.has_header && column < names().size() && !names()[column].empty();
  fail("{}, line {}, column {}{}: {}", path_, line, column + 1,
       named ? fmt::format(" ({})", excerpt(names()[column])) : "", why);
}

}  // namespace oarlock::io
