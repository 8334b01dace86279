#include "data/table/csv.h"

#include <algorithm>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/printable.h"
#include "data/lines.h"
#include "data/table/numbers.h"
#include "data/unicode.h"
#include "oarlock/io/data.h"

namespace oarlock::io {
namespace {

bool starts_formula(std::string_view text) { return trimmed(text).find_first_of("=+-@") == 0; }

/// Where lists are separated by semicolons, a spreadsheet starts a cell after each, quoted or not.
bool may_start_cell(std::string_view text, std::size_t at) {
  return at == 0 || std::string_view(";\t\r\n").find(text[at - 1]) != std::string_view::npos;
}

std::string text_cell(std::string_view name) {
  const std::string utf8 = as_utf8(name);
  const std::string_view text = utf8;
  const bool number = text.find(',') == std::string_view::npos && read_number(text).valid();
  std::string cell;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const std::size_t visible = std::min(text.find_first_not_of("\" ", i), text.size());
    if (!number && may_start_cell(text, i) && starts_formula(text.substr(visible))) cell += '\'';
    cell.append(text[i] == '"' ? 2 : 1, text[i]);
  }
  const bool bare = !text.empty() && trimmed(text) == text &&
                    text.find_first_of(",;\"\t\r\n") == std::string_view::npos;
  return bare ? cell : '"' + cell + '"';
}

/// The shortest digits that read back as the same value.
std::string number_cell(const Tensor& values, std::int64_t position) {
  if (values.dtype() == int64) return std::to_string(values.span<std::int64_t>()[position]);
  const double value = values.at(position);
  const bool narrow = is_floating(values.dtype()) && values.dtype() != float64;
  const std::string cell =
      narrow ? fmt::format("{}", static_cast<float>(value)) : fmt::format("{}", value);
  if (cell == "-nan") return "nan";
  return cell == "-inf" ? "'-inf" : cell;
}

/// A column's rows, and its cells in each.
std::pair<std::int64_t, std::int64_t> extent(const CsvColumn& column) {
  const Tensor* numbers = std::get_if<Tensor>(&column.values);
  if (numbers == nullptr) return {std::ssize(std::get<1>(column.values)), 1};
  if (numbers->shape().empty()) fail("the column '{}' needs an axis of rows", column.name);
  const std::int64_t rows = numbers->shape()[0];
  return {rows, rows == 0 ? 1 : numbers->size() / rows};
}

}  // namespace

std::int64_t Row::filled() const { return std::ssize(cells) - std::ranges::count(cells, ""); }

std::size_t RowReader::after_spaces(std::size_t at) const {
  while (at < rest_.size() && (rest_[at] == ' ' || rest_[at] == '\t') && !ends_cell(rest_[at]))
    ++at;
  return at;
}

bool RowReader::read_quoted(std::string& cell) {
  std::size_t at = after_spaces(0) + 1;
  for (;;) {
    const std::size_t quote = rest_.find('"', at);
    if (quote == std::string_view::npos) return false;
    cell += rest_.substr(at, quote - at);
    at = quote + 1;
    if (!rest_.substr(at).starts_with('"')) break;
    cell += rest_[at++];
  }
  at = after_spaces(at);
  if (at < rest_.size() && !ends_cell(rest_[at])) return false;
  rest_.remove_prefix(at);
  std::size_t kept = 0;
  for (std::size_t i = 0; i < cell.size(); ++i) {
    if (cell[i] != '\r' || cell[i + 1] != '\n') cell[kept++] = cell[i] == '\r' ? '\n' : cell[i];
  }
  cell.resize(kept);
  line_ += std::ranges::count(cell, '\n');
  if (!keeps_spaces_) cell = std::string(trimmed(cell));
  return true;
}

void RowReader::read_cell(Row& row) {
  std::string& cell = row.cells.emplace_back();
  const bool quoted = rest_.substr(after_spaces(0)).starts_with('"');
  if (!quoted || !read_quoted(cell)) {
    const bool plain = !quoted || (prose_ && delimiter_ == '\t');
    if (!plain && row.misquoted == 0) row.misquoted = row.cells.size();
    std::size_t end = 0;
    while (end < rest_.size() && !ends_cell(rest_[end])) ++end;
    cell = trimmed(rest_.substr(0, end));
    rest_.remove_prefix(end);
  }
  if (prose_) return;
  if (cell.starts_with('\'') && starts_formula(std::string_view(cell).substr(1))) cell.erase(0, 1);
}

bool RowReader::next_line(Row& row) {
  while (!rest_.empty()) {
    const std::string_view line = take_line(rest_);
    row = {.cells = {}, .line = line_++};
    if (is_blank(line)) continue;
    read_line_(line, row);
    return true;
  }
  return false;
}

bool RowReader::next(Row& row) {
  if (read_line_) return next_line(row);
  while (!rest_.empty()) {
    row.cells.clear();
    row.line = line_;
    row.misquoted = 0;
    const bool kept = prose_ && delimiter_ == kNoDelimiter && rest_.starts_with('"');
    for (read_cell(row); rest_.starts_with(delimiter_); read_cell(row)) {
      if (row.cells.size() > kMostColumns) {
        rest_.remove_prefix(rest_.size());
        return true;
      }
      rest_.remove_prefix(1);
    }
    if (!rest_.empty()) rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : 1);
    ++line_;
    if (kept || !row.cells.front().empty() || row.filled() > 0) return true;
  }
  return false;
}

void write_csv(const std::string& path, const std::vector<CsvColumn>& columns) {
  if (columns.empty()) fail("cannot write {} without columns", path);
  const std::int64_t rows = extent(columns.front()).first;
  std::string text;
  for (const CsvColumn& column : columns) {
    const auto [height, width] = extent(column);
    if (height != rows) fail("the column '{}' has {} rows, not {}", column.name, height, rows);
    if (width == 0) fail("the column '{}' has no values", column.name);
    for (std::int64_t i = 0; i < width; ++i) {
      text += text_cell(width == 1 ? column.name : fmt::format("{}_{}", column.name, i)) + ',';
    }
  }
  text.back() = '\n';
  for (std::int64_t row = 0; row < rows; ++row) {
    for (const CsvColumn& column : columns) {
      const Tensor* numbers = std::get_if<Tensor>(&column.values);
      const std::int64_t width = extent(column).second;
      for (std::int64_t i = row * width; i < (row + 1) * width; ++i) {
        text += numbers ? number_cell(*numbers, i) : text_cell(std::get<1>(column.values)[i]);
        text += ',';
      }
    }
    text.back() = '\n';
  }
  AtomicFile file(path);
  // Without the mark, Excel takes UTF-8 for the local code page.
  if (std::ranges::any_of(text, [](unsigned char c) { return c >= 0x80; })) file.write("\uFEFF");
  file.write(text);
  file.commit();
}

}  // namespace oarlock::io
