#include "data/table_columns.h"

#include <set>

#include "base/error.h"
#include "data/unicode.h"

namespace oarlock::io {
namespace {

using Columns = std::vector<std::size_t>;

std::vector<std::string> names_of(const Table& table, const Columns& columns) {
  std::vector<std::string> names;
  for (const std::size_t column : columns) names.push_back(table.names()[column]);
  return names;
}

/// The columns of which no cell passes the test.
Columns columns_without(const Table& table, bool (*test)(const std::string& cell)) {
  Columns columns = table.columns();
  RowReader rows = table.rows();
  for (Row row; !columns.empty() && table.next(rows, row);) {
    std::erase_if(columns, [&](std::size_t column) { return test(row.cells[column]); });
  }
  return columns;
}

bool is_number(const std::string& cell) { return read_cell(cell).valid(); }

/// "12 kg" is meant as a number, so it must be an error and not a word to leave out.
bool is_meant_as_number(const std::string& cell) {
  return is_number(cell) || folded(cell).find_first_of("0123456789") != std::string::npos;
}

/// Classes repeat, and names of rows do not.
bool repeats(const Table& table, std::size_t column) {
  std::set<std::string> seen;
  RowReader rows = table.rows();
  for (Row row; table.next(rows, row);) {
    if (!is_missing(row.cells[column]) && !seen.insert(row.cells[column]).second) return true;
  }
  return false;
}

std::size_t guess_label(const Table& table, Labels kind) {
  Columns text = kind == Labels::values ? Columns() : columns_without(table, is_number);
  std::erase_if(text, [&](std::size_t column) { return !repeats(table, column); });
  if (text.size() > 1) {
    fail("{}: name the label column, which could be any of {}", table.path(),
         listed(names_of(table, text)));
  }
  return text.empty() ? table.columns().back() : text.front();
}

}  // namespace

std::optional<std::size_t> choose_label(const Table& table, const DataOptions& options,
                                        const std::string& known, std::vector<std::string>& notes) {
  const std::string& name = options.label.empty() ? known : options.label;
  if (options.labels == Labels::none) return table.find(name.empty() ? "label" : name);
  if (!name.empty()) return table.column(name);
  if (const auto found = table.find("label")) return found;
  const std::size_t label = guess_label(table, options.labels);
  notes.push_back(fmt::format("{}: no label was named, so it is the column {}", table.path(),
                              excerpt(table.names()[label])));
  return label;
}

Columns choose_inputs(const Table& table, std::vector<std::string> names,
                      std::optional<std::size_t> label, std::vector<std::string>& notes) {
  if (names.empty()) {
    Columns words = columns_without(table, is_meant_as_number);
    std::erase(words, label);
    if (!words.empty()) {
      notes.push_back(fmt::format("{}: left out the columns without numbers: {}", table.path(),
                                  listed(names_of(table, words))));
    }
    Columns rest = table.columns();
    std::erase(rest, label);
    for (const std::size_t column : words) std::erase(rest, column);
    if (rest.empty())
      fail("{} has no column of inputs among {}", table.path(), listed(table.names()));
    names = names_of(table, rest);
  }
  Columns inputs;
  for (const std::string& name : names) {
    if (inputs.emplace_back(table.column(name)) == label) {
      fail("{}: the column {} cannot be both an input and the label", table.path(), excerpt(name));
    }
  }
  return inputs;
}

}  // namespace oarlock::io
