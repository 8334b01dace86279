#include "data/table/table_columns.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "data/table/cells.h"
#include "data/unicode.h"

namespace oarlock::io {
namespace {

using Columns = std::vector<std::size_t>;

std::vector<std::string> names_of(const Table& table, const Columns& columns) {
  std::vector<std::string> names;
  for (const std::size_t column : columns) names.push_back(table.names()[column]);
  return names;
}

/// Both are in ascending order.
Columns without(const Columns& columns, const Columns& unwanted) {
  Columns rest;
  std::ranges::set_difference(columns, unwanted, std::back_inserter(rest));
  return rest;
}

/// The columns of which no cell passes the test.
Columns columns_without(const Table& table, bool (*test)(std::string_view cell)) {
  Columns columns = table.columns();
  RowReader rows = table.rows();
  for (Row row; !columns.empty() && table.next(rows, row);) {
    std::erase_if(columns, [&](std::size_t column) { return test(row.cells[column]); });
  }
  return columns;
}

/// "12 kg" is meant as a number, so it must be an error and not a word to leave out.
bool is_meant_as_number(std::string_view cell) {
  return is_number(cell) || folded(cell).find_first_of("0123456789") != std::string::npos;
}

/// Those of `columns` in which a cell comes again. Classes repeat, and names of rows do not.
Columns repeating(const Table& table, const Columns& columns) {
  Columns unique = columns;
  std::set<std::pair<std::size_t, std::string>> seen;
  RowReader rows = table.rows();
  for (Row row; !unique.empty() && table.next(rows, row);) {
    std::erase_if(unique, [&](std::size_t column) {
      return !is_missing(row.cells[column]) && !seen.emplace(column, row.cells[column]).second;
    });
  }
  return without(columns, unique);
}

[[noreturn]] void ask_for_label(const Table& table, const Columns& candidates) {
  fail("{}: name the label column (--label), which could be any of {}", table.path(),
       listed(names_of(table, candidates)));
}

/// By custom it is the last column, unless an earlier one looks more like classes.
std::size_t guess_label(const Table& table, Labels kind) {
  const std::size_t last = table.columns().back();
  Columns likely =
      kind == Labels::values ? Columns() : repeating(table, columns_without(table, is_number));
  if (likely.empty() || likely.back() != last) likely.push_back(last);
  if (likely.size() > 1) ask_for_label(table, likely);
  return last;
}

/// Beside text, any other column may be the label, but for one that only numbers the rows.
std::size_t guess_label_of_texts(const Table& table, Labels kind, const Columns& texts) {
  Columns rest = table.columns();
  for (const std::size_t column : texts) std::erase(rest, column);
  if (rest.empty()) fail("{} has no column of labels beside its text", table.path());
  const Columns likely = rest.size() > 1 && kind != Labels::values ? repeating(table, rest) : rest;
  if (likely.size() != 1) ask_for_label(table, likely.empty() ? rest : likely);
  return likely.front();
}

}  // namespace

Columns choose_labels(const Table& table, const DataOptions& options, const std::string& known,
                      const Columns& texts, std::vector<std::string>& notes) {
  const std::string& name = options.label.empty() ? known : options.label;
  const bool required = options.labels != Labels::none;
  if (!name.empty()) {
    // A column may have a comma in its own name.
    const std::vector<std::string> names =
        table.find(name) ? std::vector{name} : listed_classes(name, ',');
    Columns labels;
    for (const std::string& one : names.empty() ? std::vector{name} : names) {
      if (required || table.find(one)) labels.push_back(table.column(one));
    }
    return labels;
  }
  if (const auto found = table.find("label")) return {*found};
  if (!required) return {};
  std::optional<std::size_t> label = table.find("target");
  if (!label || std::ranges::count(texts, *label) > 0) {
    label = texts.empty() ? guess_label(table, options.labels)
                          : guess_label_of_texts(table, options.labels, texts);
  }
  notes.push_back(fmt::format("{}: no label was named (--label), so it is the column {}",
                              table.path(), excerpt(table.names()[*label])));
  return {*label};
}

Columns choose_texts(const Table& table, const std::vector<std::string>& names,
                     const std::string& label, std::vector<std::string>& notes) {
  Columns texts;
  for (const std::string& name : names) texts.push_back(table.column(name));
  if (!texts.empty()) return texts;
  if (const auto found = table.find("text")) return {*found};
  Columns columns = table.columns();
  std::erase(columns, table.find(label.empty() ? "label" : label));
  std::vector<std::size_t> bytes(table.names().size());
  RowReader rows = table.rows();
  for (Row row; table.next(rows, row);) {
    for (const std::size_t i : columns)
      bytes[i] += is_number(row.cells[i]) ? 0 : row.cells[i].size();
  }
  const std::size_t most = std::ranges::max_element(bytes) - bytes.begin();
  if (bytes[most] == 0)
    fail("{} has no column of text among {}", table.path(), listed(table.names()));
  notes.push_back(fmt::format("{}: no text was named, so it is the column {}", table.path(),
                              excerpt(table.names()[most])));
  return {most};
}

Columns choose_inputs(const Table& table, std::vector<std::string> names, Columns labels,
                      bool only_numbers, std::vector<std::string>& notes) {
  std::ranges::sort(labels);
  if (names.empty()) {
    const Columns words =
        only_numbers ? without(columns_without(table, is_meant_as_number), labels) : Columns();
    if (!words.empty()) {
      notes.push_back(fmt::format("{}: left out the columns without numbers: {}", table.path(),
                                  listed(names_of(table, words))));
    }
    const Columns rest = without(without(table.columns(), words), labels);
    if (rest.empty())
      fail("{} has no column of inputs among {}", table.path(), listed(table.names()));
    names = names_of(table, rest);
  }
  Columns inputs;
  for (const std::string& name : names) {
    if (std::ranges::binary_search(labels, inputs.emplace_back(table.column(name)))) {
      fail("{}: the column {} cannot be both an input and the label", table.path(), excerpt(name));
    }
  }
  return inputs;
}

}  // namespace oarlock::io
