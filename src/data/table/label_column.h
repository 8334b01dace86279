#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/model_needs.h"
#include "data/table/packed_cells.h"
#include "data/table/table.h"

namespace oarlock::io {

/// The cells of one column of labels, and the ways to read them.
class LabelColumn {
 public:
  /// `lines` will have the line of each row that is added.
  LabelColumn(Table& table, std::size_t column, const Ints& lines, const ModelNeeds& needs)
      : table_(table), column_(column), lines_(lines), needs_(needs) {}

  void add(const Row& row);
  const std::string& name() const { return table_.names()[column_]; }

  /// Whether the cells are classes, amounts, or lists of classes (`binary`). A doubt is an error.
  Labels infer_kind(std::vector<std::string>& notes) const;
  bool holds_amounts() const;
  bool holds_flags() const;
  /// The unit of the first amount that has one.
  std::string unit() const;
  /// What stands between the classes, if some cell lists several.
  std::optional<char> separator() const;

  std::vector<double> read_amounts(const std::string& unit) const;
  // These two enter the classes that they find into `data`.
  std::vector<double> read_classes(Labels kind, bool classes_known, Data& data) const;
  /// [N, classes], with 1 for each class that a cell lists.
  Tensor read_class_lists(char separator, DType precision, Data& data) const;

 private:
  std::int64_t rows() const { return static_cast<std::int64_t>(cells_.size()); }
  [[noreturn]] void refuse(std::size_t row, const std::string& why) const;
  void expect_no_gaps() const;
  void expect_no_lists_of_numbers() const;
  bool has_more_values_than(double count) const;
  double number(std::size_t row) const;
  Labels infer_kind_of_numbers() const;
  Labels infer_kind_of_words() const;
  void rename_unless_positions(Labels kind, bool classes_known, const std::vector<double>& values,
                               std::vector<std::string>& classes) const;
  void check_names(const std::vector<std::string>& classes, std::vector<std::string>& notes) const;
  std::vector<double> positions(const std::vector<std::string>& classes) const;

  Table& table_;
  std::size_t column_;
  const Ints& lines_;
  const ModelNeeds& needs_;
  PackedCells cells_;
};

/// Whether it is a word such as "Total", which starts a row that sums up the others.
bool is_summary(std::string_view cell);

}  // namespace oarlock::io
