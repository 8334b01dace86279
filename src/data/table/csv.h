#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace oarlock::io {

struct Row {
  /// Unquoted and trimmed.
  std::vector<std::string> cells;
  std::int64_t line = 0;
  /// The first cell whose quotes do not pair up, counted from 1. It is kept as it stands.
  std::size_t misquoted = 0;
  /// Why a line of another format could not be cut into cells, or "".
  std::string damage{};

  std::int64_t filled() const;
};

/// Each cell costs far more memory than its delimiter. A reader stops at one more.
inline constexpr std::size_t kMostColumns = 1 << 20;

/// The delimiter of a file with one column. No text has it.
inline constexpr char kNoDelimiter = '\0';

/// Cuts text into rows, and skips the blank ones. A copy goes on from the same place.
class RowReader {
 public:
  /// In `prose`, no apostrophe is dropped, a row of one cell `""` is not blank, and between tabs
  /// quotes need not pair up.
  RowReader(std::string_view text, char delimiter, bool prose = false)
      : rest_(text), delimiter_(delimiter), prose_(prose) {}
  /// For another format that has one row on each line. It fills in the cells, or the damage.
  using ReadLine = std::function<void(std::string_view line, Row& row)>;
  RowReader(std::string_view text, ReadLine read_line)
      : rest_(text), delimiter_(kNoDelimiter), prose_(true), read_line_(std::move(read_line)) {}

  /// From here on, a quoted cell keeps the spaces at its ends, as code needs.
  void keep_quoted_spaces() { keeps_spaces_ = true; }

  bool next(Row& row);
  /// Where the next row begins.
  const char* position() const { return rest_.data(); }
  char delimiter() const { return delimiter_; }

 private:
  bool next_line(Row& row);
  bool read_quoted(std::string& cell);
  void read_cell(Row& row);
  bool ends_cell(char c) const { return c == delimiter_ || c == '\n' || c == '\r'; }
  std::size_t after_spaces(std::size_t at) const;

  std::string_view rest_;
  char delimiter_;
  bool prose_;
  bool keeps_spaces_ = false;
  std::int64_t line_ = 1;
  ReadLine read_line_;
};

}  // namespace oarlock::io
