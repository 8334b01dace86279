#pragma once

#include <string>
#include <vector>

#include "data/table/table.h"

namespace oarlock::io {

/// The inputs of a model that takes any kind of column.
struct InputColumns {
  std::vector<std::size_t> columns;
  /// Without the statistics of the numbers, which come from reading them.
  std::vector<ColumnFormat> formats;
  /// The names of the columns that were left out because they identify rows.
  std::vector<std::string> ids;
};

/// Finds what each of `columns` holds. Ids and empty columns are left out, unless the user has
/// `named` them. Rows that are `held_out` do not count toward categories and words.
InputColumns survey_columns(const Table& table, const std::vector<std::size_t>& columns, bool named,
                            const std::vector<bool>& held_out, std::vector<std::string>& notes);

/// Whether a column's name, such as "PassengerId" or "first name", says that it identifies things.
bool names_an_id(const std::string& name);

}  // namespace oarlock::io
