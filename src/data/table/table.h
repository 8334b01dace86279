#pragma once

#include <map>

#include "data/table/table_layout.h"

namespace oarlock::io {

/// The cells of a CSV or TSV file. Every error names the file, the line and the column.
class Table {
 public:
  Table(const std::string& path, const DataOptions& options, std::vector<std::string>& notes);
  Table(const Table&) = delete;
  Table& operator=(const Table&) = delete;

  const std::string& path() const { return path_; }
  const std::vector<std::string>& names() const { return layout_.names; }
  /// The columns that have a name, other than an index that pandas wrote.
  std::vector<std::size_t> columns() const;
  /// By its exact name or, failing that, without regard to case.
  std::optional<std::size_t> find(const std::string& name) const;
  std::size_t column(const std::string& name) const;

  /// Pass `rows()` to `next`, which refuses a row that does not fit the header.
  RowReader rows() const { return layout_.rows; }
  bool next(RowReader& rows, Row& row) const;

  double number(const std::string& cell, std::int64_t line, std::size_t column);
  [[noreturn]] void refuse(std::int64_t line, std::size_t column, const std::string& why) const;

 private:
  /// The decimal mark that the file's numbers show: '?' if they show both, and 0 if neither.
  char find_decimal() const;

  std::string path_;
  std::vector<std::string>& notes_;
  std::string text_;
  Layout layout_;
  /// The columns by their names, as they stand and folded.
  std::multimap<std::string, std::size_t> exact_names_;
  std::multimap<std::string, std::size_t> folded_names_;
  std::size_t width_ = 0;
  std::optional<char> decimal_;
  bool decimal_given_;
  bool noted_thousands_ = false;
};

}  // namespace oarlock::io
