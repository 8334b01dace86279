#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/error_context.h"
#include "data/class_numbers.h"
#include "data/model_needs.h"
#include "data/scaling.h"
#include "data/table/table_columns.h"
#include "data/unicode.h"

namespace oarlock::io {
namespace {

/// A larger label is a code, such as a postcode, and not a position among the classes.
constexpr double kLargestClass = 1 << 20;

bool is_summary(const std::string& cell) {
  const std::set<std::string> words = {"total", "totals", "grand total", "sum", "average", "mean"};
  return words.contains(folded(cell));
}

/// A row of totals has no text, and a text may be empty, so nothing else would refuse it.
void refuse_summary(const Table& table, const Row& row, std::size_t text,
                    std::optional<std::size_t> label) {
  if (row.cells[text].empty() && label != 0 && is_summary(row.cells.front())) {
    table.refuse(row.line, 0, "this row sums up those above: remove it");
  }
}

class LabelColumn {
 public:
  LabelColumn(Table& table, std::size_t column, const ModelNeeds& needs)
      : table_(table), column_(column), needs_(needs) {}

  void add(const Row& row) {
    const std::string& cell = cells_.emplace_back(composed(row.cells[column_]));
    lines_.push_back(row.line);
    if (is_missing(cell)) refuse(cells_.size() - 1, "marks a missing label");
  }

  Tensor read(Labels kind, bool classes_known, DType precision, Data& data) {
    const std::int64_t count = std::ssize(cells_);
    std::vector<std::string>& classes = data.schema.classes;
    std::vector<double> values;
    if (kind == Labels::values || (classes.empty() && (classes_known || mostly_numbers()))) {
      for (std::int64_t i = 0; i < count; ++i) values.push_back(number(i));
      if (kind != Labels::values) rename_unless_positions(kind, classes_known, values, classes);
      classes = needs_.classes_for(classes);
    } else if (classes.empty()) {
      classes = needs_.classes_for(sorted_names(cells_));
      if (classes != needs_.class_labels) check_names(classes, data.notes);
    }
    if (kind != Labels::values && !classes.empty()) values = positions(classes);
    if (kind == Labels::binary && classes.size() > 2) {
      fail("{}: a binary label has two classes, but these are {}", table_.path(), listed(classes));
    }
    const Tensor labels({count}, values);
    if (kind != Labels::classes) return labels.converted(precision).reshaped({count, 1});
    data.classes =
        std::max<std::int64_t>(std::ssize(classes), std::llround(std::ranges::max(values)) + 1);
    return labels.converted(int64);
  }

 private:
  [[noreturn]] void refuse(std::size_t row, const std::string& why) const {
    table_.refuse(lines_[row], column_, fmt::format("{} {}", excerpt(cells_[row]), why));
  }

  double number(std::size_t row) { return table_.number(cells_[row], lines_[row], column_); }

  /// Then a word among them is a mistake, and not one more class.
  bool mostly_numbers() const {
    return 2 * std::ranges::count_if(cells_, is_number) > std::ssize(cells_);
  }

  /// Labels such as -1 and 1 cannot be used as they are, so they become the names of classes.
  void rename_unless_positions(Labels kind, bool classes_known, const std::vector<double>& values,
                               std::vector<std::string>& classes) const {
    const auto usable = [&](double value) {
      if (kind == Labels::binary) return value >= 0 && value <= 1;
      return value == kIgnoredLabel ||
             (value >= 0 && value < kLargestClass && value == std::floor(value));
    };
    const auto odd = std::ranges::find_if_not(values, usable);
    if (odd == values.end()) return;
    if (classes_known) refuse(odd - values.begin(), "is not a class of the training data");
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (values[i] != std::floor(values[i])) refuse(i, "is not a class; mse predicts amounts");
      classes.push_back(fmt::format("{}", values[i]));
    }
    classes = sorted_names(std::move(classes));
  }

  /// A misspelt label would quietly become a class of its own.
  void check_names(const std::vector<std::string>& classes, std::vector<std::string>& notes) const {
    if (is_summary(cells_.back()) && std::ranges::count(cells_, cells_.back()) == 1) {
      refuse(cells_.size() - 1, "starts a summary of the rows above: remove that row");
    }
    std::map<std::string, std::int64_t> rows;
    for (const std::string& cell : cells_) ++rows[cell];
    std::map<std::string, std::string> spellings;
    std::vector<std::string> rare;
    for (const std::string& name : classes) {
      if (rows[name] == 1 && cells_.size() >= 5 * classes.size()) rare.push_back(name);
      std::string letters = folded(name);
      std::erase_if(letters, [](char c) {
        return std::string_view(" .,_*'\"").find(c) != std::string_view::npos;
      });
      const auto [other, added] = spellings.emplace(letters, name);
      if (added) continue;
      notes.push_back(fmt::format("{}: {} and {} are two classes", table_.path(),
                                  excerpt(other->second), excerpt(name)));
    }
    if (!rare.empty()) {
      notes.push_back(fmt::format("{}: classes of one row only: {}", table_.path(), listed(rare)));
    }
  }

  std::vector<double> positions(const std::vector<std::string>& classes) {
    std::map<std::string, double> known;
    for (const std::string& name : classes) known.emplace(name, known.size());
    std::vector<double> values;
    for (std::size_t i = 0; i < cells_.size(); ++i) {
      auto found = known.find(cells_[i]);
      if (found == known.end() && is_number(cells_[i])) {
        found = known.find(fmt::format("{}", number(i)));
      }
      if (found == known.end())
        refuse(i, fmt::format("is none of the classes {}", listed(classes)));
      values.push_back(found->second);
    }
    return values;
  }

  Table& table_;
  std::size_t column_;
  const ModelNeeds& needs_;
  std::vector<std::string> cells_;
  Ints lines_;
};

struct Chosen {
  std::vector<std::size_t> inputs;
  std::optional<std::size_t> label;
};

/// Unless the options name others.
void take_usual_columns(const Table& table, const DataOptions& options, const ModelNeeds& needs,
                        Schema& schema) {
  const auto has = [&](const std::string& name) {
    return !name.empty() && name != options.label && table.find(name).has_value();
  };
  if (!options.text) return;
  if (schema.columns.empty() && std::ranges::all_of(needs.usual_texts, has)) {
    schema.columns = needs.usual_texts;
  }
  if (options.label.empty() && has(needs.usual_label)) schema.label = needs.usual_label;
}

/// Also enters their names into the schema.
Chosen choose_columns(const Table& table, const DataOptions& options, Data& data) {
  Schema& schema = data.schema;
  if (schema.label.empty() && !schema.label_array.empty() && table.find(schema.label_array)) {
    schema.label = schema.label_array;
  }
  std::vector<std::size_t> inputs;
  if (options.text) {
    if (options.scaling)
      fail("a mean and std apply to numbers, but {} is read as text", table.path());
    const std::string& label = options.label.empty() ? schema.label : options.label;
    inputs = choose_texts(table, schema.columns, label, data.notes);
    if (schema.columns.empty()) schema.columns = {table.names()[inputs.front()]};
  }
  const std::optional<std::size_t> label =
      choose_label(table, options, schema.label, inputs, data.notes);
  inputs = choose_inputs(table, schema.columns, label, data.notes);
  if (label && (schema.label.empty() || !options.label.empty()))
    schema.label = table.names()[*label];
  if (schema.columns.empty()) {
    for (const std::size_t column : inputs) schema.columns.push_back(table.names()[column]);
  }
  return {inputs, label};
}

}  // namespace

Data read_table(const std::string& path, const DataOptions& options) {
  return read_table(path, options, {});
}

Data read_table(const std::string& path, const DataOptions& options, const ModelNeeds& needs) {
  Data data{.schema = options.schema.value_or(
                Schema{.columns = options.inputs,
                       .classes = needs.numbered_classes(),
                       .scaling = options.scaling.value_or(Normalization{})})};
  Schema& schema = data.schema;
  Table table(path, options, data.notes);
  take_usual_columns(table, options, needs, schema);
  const auto [inputs, label] = choose_columns(table, options, data);

  std::optional<LabelColumn> column_of_labels;
  if (options.labels != Labels::none) column_of_labels.emplace(table, *label, needs);
  std::vector<double> values;
  std::vector<std::vector<std::string>> texts(options.text ? inputs.size() : 0);
  RowReader rows = table.rows();
  for (Row row; table.next(rows, row);) {
    if (options.text) refuse_summary(table, row, inputs.front(), label);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      std::string& cell = row.cells[inputs[i]];
      options.text ? texts[i].push_back(std::move(cell))
                   : values.push_back(table.number(cell, row.line, inputs[i]));
    }
    if (column_of_labels) column_of_labels->add(row);
  }
  Tensor labels;
  if (column_of_labels) {
    labels =
        column_of_labels->read(options.labels, options.schema.has_value(), options.precision, data);
  }

  if (options.text) {
    data.dataset =
        with_context(path, [&] { return std::make_shared<Texts>(texts, labels, *options.text); });
    return data;
  }
  if (options.standardize && !options.schema && !options.scaling) {
    schema.scaling = moments(values, inputs.size());
  }
  const std::int64_t width = std::ssize(inputs);
  Fields fields = {with_context(
      path, [&] { return scaled_rows(values, width, schema.scaling, options.precision); })};
  if (labels.defined()) fields.push_back(labels);
  data.dataset = std::make_shared<TensorDataset>(std::move(fields));
  return data;
}

}  // namespace oarlock::io
