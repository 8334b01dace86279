#pragma once

#include "data/table/csv.h"
#include "data/table/numbers.h"
#include "oarlock/io/data.h"

namespace oarlock::io {

/// Where a table lies in its file.
struct Layout {
  /// Before the first row of data.
  RowReader rows;
  /// One for each column, and empty where it has none. Without a header they are "1", "2" and on.
  std::vector<std::string> names;
  bool has_header = false;
};

Layout find_layout(std::string_view text, const std::string& path, const DataOptions& options,
                   std::vector<std::string>& notes);

/// Refuses a row that its reader gave up on.
void check_width(const Row& row, const std::string& path);

/// `read_number`, and true and false as well.
Number read_cell(std::string_view cell);
bool is_number(std::string_view cell);
/// Whether it is empty, or one of the words that programs write for a missing value.
bool is_missing(std::string_view cell);

}  // namespace oarlock::io
