#include "data/table/table_layout.h"

#include <algorithm>
#include <array>
#include <map>
#include <span>

#include "base/error.h"
#include "data/table/json_lines.h"
#include "data/unicode.h"

namespace oarlock::io {
namespace {

constexpr std::size_t kRowsToLookAt = 200;
constexpr std::size_t kCellsToLookAt = 2 * kMostColumns;

std::vector<Row> first_rows(RowReader reader) {
  std::vector<Row> rows;
  std::size_t cells = 0;
  for (Row row; rows.size() < kRowsToLookAt && cells <= kCellsToLookAt && reader.next(row);) {
    cells += row.cells.size();
    rows.push_back(row);
  }
  return rows;
}

std::int64_t numbers_in(const Row& row) { return std::ranges::count_if(row.cells, is_number); }

/// How many cells a row of data fills, as the rows with numbers vote.
std::int64_t usual_width(const std::vector<Row>& rows) {
  std::map<std::int64_t, std::int64_t> votes;
  for (const Row& row : rows) votes[row.filled()] += numbers_in(row) > 0 ? kRowsToLookAt : 1;
  std::pair<std::int64_t, std::int64_t> best;
  for (const auto& [width, count] : votes) best = std::max(best, {count, width});
  return best.second;
}

/// Cut at its commas, `1,5;cat;2,5` seems to be two numbers in three cells. It is two in five.
std::int64_t cells_in(const Row& row) {
  const auto parts_cells = [](char c) { return c == '\t' || c == ';' || c == '|'; };
  std::int64_t count = row.filled();
  for (const std::string& cell : row.cells) count += std::ranges::count_if(cell, parts_cells);
  return count;
}

/// The one that leaves the largest share of cells readable as numbers.
char find_delimiter(std::string_view text) {
  std::pair<double, char> best = {-1, ','};
  for (const char delimiter : {'\t', ';', '|', ','}) {
    const std::vector<Row> rows = first_rows({text, delimiter});
    double cells = 0;
    double numbers = 0;
    double split_rows = 0;
    for (const Row& row : rows) {
      split_rows += row.cells.size() > 1 ? 1 : 0;
      cells += static_cast<double>(cells_in(row));
      numbers += static_cast<double>(numbers_in(row));
    }
    if (split_rows == 0 || cells == 0) continue;
    // In a table without numbers, the delimiter that splits the most rows wins.
    const double score = numbers / cells + 1e-9 * split_rows;
    if (score > best.first) best = {score, delimiter};
  }
  return best.second;
}

/// pandas names columns 0, 1, 2 unless told otherwise.
bool counts_from_zero(const Row& row) {
  std::int64_t next = 0;
  for (const std::string& cell : row.cells) {
    if (is_number(cell) && cell != std::to_string(next++)) return false;
  }
  return next >= 3;
}

bool is_header(const Row& row, const Row* below, const std::string& label) {
  if (numbers_in(row) == 0 || counts_from_zero(row)) return true;
  bool names_numbers = false;
  for (std::size_t i = 0; i < row.cells.size(); ++i) {
    const std::string& cell = row.cells[i];
    if (is_number(cell)) {
      // Years and positions name columns. Fractions do not.
      if (cell.find_first_not_of("0123456789") != std::string::npos) return false;
    } else if (!is_missing(cell)) {
      names_numbers |= folded(cell) == folded(label) ||
                       (below != nullptr && i < below->cells.size() && is_number(below->cells[i]));
    }
  }
  return names_numbers;
}

/// The first row that is as wide as the data. Of several such rows without numbers, a title with
/// commas in it comes first, and a row of units last, so none of them is skipped.
std::size_t first_full_row(const std::vector<Row>& rows) {
  const std::int64_t width = usual_width(rows);
  const auto is_full = [&](const Row& row) {
    const bool after_index = row.cells.front().empty() && std::ssize(row.cells) >= width &&
                             !row.cells[width - 1].empty();
    const bool remark = row.cells.front().starts_with("# ") || row.cells.front() == "sep=";
    return !remark && row.filled() + (after_index ? 1 : 0) >= width;
  };
  const auto found = std::ranges::find_if(rows, is_full);
  return found == rows.end() ? 0 : found - rows.begin();
}

/// numpy.savetxt writes its header as a comment, just above the numbers.
void uncomment_header(std::vector<Row>& rows) {
  const std::size_t data = first_full_row(rows);
  if (data == 0 || numbers_in(rows[data]) != rows[data].filled()) return;
  Row& above = rows[data - 1];
  if (above.cells.size() != rows[data].cells.size() || !above.cells.front().starts_with("# "))
    return;
  above.cells.front().erase(0, 2);
}

bool names_column(const std::string& cell, const DataOptions& options) {
  std::vector<std::string> names = options.schema ? options.schema->columns : options.inputs;
  names.insert(names.end(), {"text", "label", options.label});
  const auto same = [&](const std::string& name) { return folded(name) == folded(cell); };
  return !cell.empty() && !is_number(cell) && std::ranges::any_of(names, same);
}

/// The commonest number of cells in a well-quoted row, and the rows that have it.
std::pair<std::size_t, std::size_t> commonest_width(const std::vector<Row>& rows) {
  std::map<std::size_t, std::size_t> votes;
  for (const Row& row : rows) votes[row.cells.size()] += row.misquoted == 0 ? 1 : 0;
  std::pair<std::size_t, std::size_t> best;
  for (const auto& [width, count] : votes) best = std::max(best, {count, width});
  return {best.second, best.first};
}

/// Prose has few numbers and many commas. Its delimiter parts a known name from others in an early
/// row, or else cuts the most rows alike.
char find_prose_delimiter(std::string_view text, const DataOptions& options) {
  const auto is_name = [&](const std::string& cell) { return names_column(cell, options); };
  const std::vector<Row> lines = first_rows({text, kNoDelimiter, true});
  if (lines.empty() || is_name(lines.front().cells.front())) return kNoDelimiter;
  std::pair<std::size_t, char> best = {0, kNoDelimiter};
  for (const char delimiter : {'\t', ';', '|', ','}) {
    const std::vector<Row> rows = first_rows({text, delimiter, true});
    if (rows.empty()) continue;
    const auto [width, count] = commonest_width(rows);
    const bool named = rows[0].cells.size() > 1 && std::ranges::any_of(rows[0].cells, is_name);
    const std::size_t score = (named ? kRowsToLookAt : 0) + (width > 1 ? count : 0);
    if (score > best.first) best = {score, delimiter};
  }
  return best.second;
}

/// A header that has a known name, or else the first row that is as wide as most.
std::size_t first_prose_row(const std::vector<Row>& rows, const DataOptions& options) {
  const std::size_t width = commonest_width(rows).first;
  std::int64_t filled = 0;
  for (const Row& row : rows) filled += row.filled() > 1 ? 1 : -1;
  const auto is_name = [&](const std::string& cell) { return names_column(cell, options); };
  const auto found = std::ranges::find_if(rows, [&](const Row& row) {
    const bool title = (filled > 0 && row.filled() == 1) || row.cells.front().starts_with("# ");
    return std::ranges::any_of(row.cells, is_name) || (row.cells.size() >= width && !title);
  });
  return found == rows.end() ? 0 : found - rows.begin();
}

/// A row of data shows itself by a number, or by a class that comes again below it.
bool is_prose_header(std::span<const Row> rows, const DataOptions& options) {
  const std::vector<std::string>& top = rows.front().cells;
  const auto is_name = [&](const std::string& cell) { return names_column(cell, options); };
  if (std::ranges::any_of(top, is_name)) return true;
  for (const Row& row : rows.subspan(1)) {
    for (std::size_t i = 0; i < std::min(top.size(), row.cells.size()); ++i) {
      if (!top[i].empty() && top[i] == row.cells[i] && top != row.cells) return false;
    }
  }
  return numbers_in(rows.front()) == 0;
}

RowReader reader_of(std::string_view text, const DataOptions& options) {
  const bool prose = options.text.has_value();
  if (options.delimiter) return {text, *options.delimiter, prose};
  return {text, prose ? find_prose_delimiter(text, options) : find_delimiter(text), prose};
}

bool starts_with_header(std::span<const Row> rows, const DataOptions& options) {
  if (options.header) return *options.header;
  if (options.text) return is_prose_header(rows, options);
  return is_header(rows[0], rows.size() > 1 ? &rows[1] : nullptr,
                   options.label.empty() ? "label" : options.label);
}

}  // namespace

void check_width(const Row& row, const std::string& path) {
  if (row.cells.size() <= kMostColumns) return;
  fail("{}, line {}: this row has more than the limit of {} cells", path, row.line, kMostColumns);
}

Number read_cell(std::string_view cell) {
  if (cell == "true" || cell == "True" || cell == "TRUE") return {1, 1};
  if (cell == "false" || cell == "False" || cell == "FALSE") return {0, 0};
  return read_number(cell);
}

bool is_number(std::string_view cell) { return read_cell(cell).valid(); }

bool is_missing(std::string_view cell) {
  constexpr std::array<std::string_view, 15> kWords = {
      "",    "?",    "NA",   "N/A", "n/a",     "#N/A",    "<NA>", "NaN",
      "nan", "NULL", "null", "\\N", "#DIV/0!", "#VALUE!", "#REF!"};
  return std::ranges::find(kWords, cell) != kWords.end();
}

Layout find_layout(std::string_view text, const std::string& path, const DataOptions& options,
                   std::vector<std::string>& notes) {
  if (options.text && is_json_lines(path)) {
    return json_lines_layout(text, path,
                             options.keep_bad_samples && options.labels == Labels::none);
  }
  Layout layout{.rows = reader_of(text, options)};
  std::vector<Row> rows = first_rows(layout.rows);
  if (rows.empty()) fail("{} is empty", path);
  for (const Row& row : rows) check_width(row, path);
  if (!options.text) uncomment_header(rows);
  const std::size_t start = options.text ? first_prose_row(rows, options) : first_full_row(rows);
  const Row& top = rows[start];
  layout.has_header = starts_with_header(std::span(rows).subspan(start), options);
  if (start > 0 && !layout.has_header) {
    fail(
        "{}, line {}: this row has {} cell(s), but the data from line {} has {}. A header must "
        "name every column",
        path, rows[start - 1].line, rows[start - 1].filled(), top.line, top.filled());
  }
  if (start > 0) notes.push_back(fmt::format("{}: skipped what is above line {}", path, top.line));
  const bool in_doubt = options.text ? !layout.has_header : numbers_in(top) > 0;
  if (!options.header && in_doubt) {
    notes.push_back(fmt::format("{}: line {} is taken for {}", path, top.line,
                                layout.has_header ? "the header" : "data, not for a header"));
  }
  for (const std::string& cell : top.cells) {
    const std::string position = cell.empty() ? "" : std::to_string(layout.names.size() + 1);
    layout.names.push_back(layout.has_header ? composed(cell) : position);
  }
  Row skipped;
  for (std::size_t i = 0; i < start + (layout.has_header ? 1 : 0); ++i) layout.rows.next(skipped);
  return layout;
}

}  // namespace oarlock::io
