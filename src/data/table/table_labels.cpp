#include "data/table/table_labels.h"

#include <algorithm>
#include <memory>
#include <string>

#include "base/error.h"
#include "data/table/label_column.h"
#include "data/unicode.h"

namespace oarlock::io {
namespace {

using LabelColumns = std::vector<LabelColumn>;

[[noreturn]] void refuse_several(const Table& table, const std::vector<std::string>& names) {
  fail(
      "{}: several labels must all be amounts (--loss mse), or all be 0 or 1 (--loss bce). For "
      "classes, name just one of {} with --label",
      table.path(), listed(names));
}

Labels infer_kind(const Table& table, const LabelColumns& columns, Data& data) {
  if (columns.size() == 1) return columns.front().infer_kind(data.notes);
  if (std::ranges::all_of(columns, &LabelColumn::holds_flags)) return Labels::binary;
  if (std::ranges::all_of(columns, &LabelColumn::holds_amounts)) return Labels::values;
  refuse_several(table, data.schema.table->labels);
}

/// [N, columns] of amounts, or of probabilities.
Tensor read_numbers(const Table& table, const LabelColumns& columns, DType precision, Data& data) {
  const std::vector<ColumnFormat>& amounts = data.schema.table->amounts;
  if (!amounts.empty() && amounts.size() != columns.size()) {
    fail("{}: the model predicts {} amounts, but --label names {}", table.path(), amounts.size(),
         columns.size());
  }
  const Tensor labels({std::ssize(data.lines), std::ssize(columns)}, precision);
  for (std::size_t k = 0; k < columns.size(); ++k) {
    const std::vector<double> values =
        columns[k].read_amounts(amounts.empty() ? "" : amounts[k].notation);
    for (std::size_t row = 0; row < values.size(); ++row) {
      if (data.label_kind == Labels::binary && !(values[row] >= 0 && values[row] <= 1))
        refuse_several(table, data.schema.table->labels);
      const std::size_t at = row * columns.size() + k;
      if (precision == float64) {
        labels.span<double>()[at] = values[row];
      } else {
        labels.span<float>()[at] = static_cast<float>(values[row]);
      }
    }
  }
  return labels;
}

/// Label columns that are named as the model's outputs are go in its order, whatever order was
/// given.
std::vector<std::size_t> in_order_of(const std::vector<std::string>& outputs, const Table& table,
                                     std::vector<std::size_t> columns) {
  const auto position = [&](std::size_t column) {
    return std::ranges::find(outputs, table.names()[column]);
  };
  if (std::ranges::count(columns, outputs.end(), position) == 0)
    std::ranges::sort(columns, {}, position);
  return columns;
}

Tensor read_one_column(const LabelColumn& column, const DataOptions& options, Data& data) {
  std::string& separator = data.schema.table->label_separator;
  if (data.label_kind == Labels::binary && !options.schema) {
    if (const auto found = column.separator()) separator = std::string(1, *found);
  }
  if (data.label_kind == Labels::binary && !separator.empty()) {
    return column.read_class_lists(separator.front(), options.precision, data);
  }
  const std::int64_t rows = std::ssize(data.lines);
  const auto values = std::make_shared<std::vector<double>>(
      column.read_classes(data.label_kind, options.schema.has_value(), data));
  const Tensor labels = Tensor::borrow(values->data(), {rows}, float64, values);
  if (data.label_kind == Labels::classes) return labels.converted(int64);
  return labels.converted(options.precision).reshaped({rows, 1});
}

}  // namespace

void read_labels(Table& table, const std::vector<std::size_t>& columns, const DataOptions& options,
                 const ModelNeeds& needs, Data& data) {
  LabelColumns labels;
  const auto& outputs = options.schema ? options.schema->classes : needs.class_labels;
  for (const std::size_t column : in_order_of(outputs, table, columns)) {
    labels.emplace_back(table, column, data.lines, needs);
  }
  RowReader rows = table.rows();
  for (Row row; table.next(rows, row);) {
    data.lines.push_back(row.line);
    for (LabelColumn& label : labels) label.add(row);
  }

  TableFormat& format = *data.schema.table;
  format.labels.clear();
  for (const LabelColumn& label : labels) {
    if (labels.size() > 1) format.labels.push_back(label.name());
  }
  const bool is_first = !options.schema;
  data.label_kind =
      is_first && needs.infers_task ? infer_kind(table, labels, data) : options.labels;
  if (data.label_kind == Labels::values) {
    for (const LabelColumn& label : labels) {
      if (is_first && needs.encodes_columns) format.amounts.push_back({.notation = label.unit()});
    }
  } else if (labels.size() == 1) {
    data.labels = read_one_column(labels.front(), options, data);
    return;
  } else if (data.label_kind == Labels::binary) {
    if (is_first) data.schema.classes = format.labels;
    data.classes = std::ssize(labels);
  } else {
    refuse_several(table, format.labels);
  }
  data.labels = read_numbers(table, labels, options.precision, data);
}

}  // namespace oarlock::io
