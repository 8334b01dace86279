#pragma once

#include <map>

#include "data/table/table_layout.h"
#include "data/table/table_text.h"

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

  /// Pass `rows()` to `next`, which refuses a row that does not fit the header. With
  /// `keep_bad_samples`, it skips such a row instead.
  RowReader rows() const { return layout_.rows; }
  bool next(RowReader& rows, Row& row) const;
  /// The two halves of that, for a pass that deals with such rows itself.
  bool next_unchecked(RowReader& rows, Row& row) const;
  void check(const Row& row) const;

  double number(const std::string& cell, std::int64_t line, std::size_t column);
  /// A number that has this unit beside it, or none.
  double quantity(const std::string& cell, const std::string& unit, std::int64_t line,
                  std::size_t column);
  /// The decimal mark of the numbers that have been read, or 0 if they did not show one.
  char decimal() const;
  [[noreturn]] void refuse(std::int64_t line, std::size_t column, const std::string& why) const;

 private:
  /// The decimal mark that the file's numbers show: '?' if they show both, and 0 if neither.
  char find_decimal() const;

  std::string path_;
  std::vector<std::string>& notes_;
  TableText text_;
  Layout layout_;
  /// The columns by their names, as they stand and folded.
  std::multimap<std::string, std::size_t> exact_names_;
  std::multimap<std::string, std::size_t> folded_names_;
  std::size_t width_ = 0;
  std::optional<char> decimal_;
  bool decimal_given_;
  /// That of the training data, for numbers that this file leaves in doubt.
  char trained_decimal_;
  bool keeps_bad_rows_;
  bool saw_points_ = false;
  bool saw_commas_ = false;
  bool noted_thousands_ = false;
};

}  // namespace oarlock::io
