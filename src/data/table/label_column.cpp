#include "data/table/label_column.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/error.h"
#include "data/class_numbers.h"
#include "data/table/cells.h"
#include "data/unicode.h"

namespace oarlock::io {
namespace {

/// A larger label is a code, such as a postcode, and not a position among the classes.
constexpr double kLargestClass = 1 << 20;
/// Up to so many different whole numbers are classes. More may as well be counts or ages.
constexpr double kFewClasses = 20;

std::vector<double> sorted_distinct(std::vector<double> values) {
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
  return values;
}

std::set<std::string_view> distinct_cells(const PackedCells& cells) {
  std::set<std::string_view> distinct;
  for (const std::string_view cell : cells.all()) distinct.insert(cell);
  return distinct;
}

/// Whether sorted whole numbers are too far apart to be positions, as 100, 200 and 500 are.
bool are_sparse(const std::vector<double>& values) {
  const double largest = values.back();
  return largest > kFewClasses && largest > 2 * static_cast<double>(values.size());
}

}  // namespace

bool is_summary(std::string_view cell) {
  const std::set<std::string> words = {"total", "totals", "grand total", "sum", "average", "mean"};
  return words.contains(folded(cell));
}

void LabelColumn::add(const Row& row) { cells_.push_back(composed(row.cells[column_])); }

void LabelColumn::refuse(std::size_t row, const std::string& why) const {
  table_.refuse(lines_[row], column_, fmt::format("{} {}", excerpt(cells_[row]), why));
}

void LabelColumn::expect_no_gaps() const {
  for (std::size_t row = 0; row < cells_.size(); ++row) {
    if (!is_missing(cells_[row])) continue;
    refuse(row, fmt::format("marks a missing label. Remove the rows without one: {} of {}",
                            std::ranges::count_if(cells_.all(), is_missing), rows()));
  }
}

double LabelColumn::number(std::size_t row) const {
  return table_.number(std::string(cells_[row]), lines_[row], column_);
}

bool LabelColumn::has_more_values_than(double count) const {
  std::set<std::string_view> distinct;
  for (const std::string_view cell : cells_.all()) {
    distinct.insert(cell);
    if (static_cast<double>(distinct.size()) > count) return true;
  }
  return false;
}

bool LabelColumn::holds_amounts() const {
  const std::string usual = unit();
  const auto is_amount = [&](std::string_view cell) {
    const auto quantity = read_quantity(cell);
    return quantity && (quantity->unit.empty() || quantity->unit == usual);
  };
  const std::int64_t amounts = std::ranges::count_if(cells_.all(), is_amount);
  // Classes such as "1 star" and "2 stars" have no common unit.
  if (!usual.empty() && !has_more_values_than(kFewClasses)) return amounts == rows();
  return 2 * amounts > rows();
}

bool LabelColumn::holds_flags() const {
  return std::ranges::all_of(cells_.all(), [](std::string_view cell) {
    const std::optional<double> value = read_cell(cell).point;
    return value == 0 || value == 1;
  });
}

std::string LabelColumn::unit() const {
  for (const std::string_view cell : cells_.all()) {
    const auto quantity = read_quantity(cell);
    if (quantity && !quantity->unit.empty()) return quantity->unit;
  }
  return "";
}

std::optional<char> LabelColumn::separator() const {
  // Two different cells are the two classes of a binary label.
  if (!has_more_values_than(2)) return std::nullopt;
  const auto is_quantity = [](std::string_view cell) { return read_quantity(cell).has_value(); };
  if (std::ranges::all_of(cells_.all(), is_quantity)) {
    // "0,5" is a probability and "$1,200" a price, but "1,2" may list two classes.
    const auto exceeds_one = [](std::string_view cell) { return read_cell(cell).comma > 1; };
    if (!unit().empty() || std::ranges::none_of(cells_.all(), exceeds_one)) return std::nullopt;
  }
  for (const char separator : {'|', ';', ','}) {
    const auto lists = [&](std::string_view cell) {
      return listed_classes(cell, separator).size() > 1;
    };
    if (std::ranges::any_of(cells_.all(), lists)) return separator;
  }
  return std::nullopt;
}

Labels LabelColumn::infer_kind_of_numbers() const {
  const std::string usual = unit();
  std::vector<double> values = read_amounts(usual);
  if (std::ranges::any_of(values, [](double x) { return x != std::floor(x); }))
    return Labels::values;
  values = sorted_distinct(std::move(values));
  if (values.size() > 1) std::erase(values, kIgnoredLabel);
  const auto count = static_cast<double>(values.size());
  const bool repeats = 2 * values.size() <= cells_.size();
  const bool may_be_positions = values.front() >= -1 && !are_sparse(values);
  if (count <= kFewClasses && (repeats || may_be_positions) && usual.empty())
    return Labels::classes;
  const bool starts_like_classes = values.front() <= 1 && may_be_positions;
  if (count > kFewClasses && (!starts_like_classes || !repeats || !usual.empty()))
    return Labels::values;
  fail(
      "{}: the label {} has {} different whole numbers from {} to {}, which may be classes or "
      "amounts. Say which, with --loss cross_entropy or --loss mse",
      table_.path(), excerpt(name()), values.size(), values.front(), values.back());
}

Labels LabelColumn::infer_kind_of_words() const {
  const std::optional<char> between = separator();
  if (!between) {
    if (!has_more_values_than(std::max(kFewClasses, static_cast<double>(cells_.size()) / 2)))
      return Labels::classes;
    fail(
        "{}: the cells of the label {}, such as {}, are no numbers, and too few of them repeat to "
        "be classes. Name another column with --label, write amounts as plain numbers, or give "
        "--loss cross_entropy",
        table_.path(), excerpt(name()), excerpt(cells_[0]));
  }
  std::set<std::string> alone;
  std::map<std::string, std::set<std::string>> lists_with;
  for (const std::string_view cell : cells_.all()) {
    const std::vector<std::string> parts = listed_classes(cell, *between);
    if (parts.size() == 1) alone.insert(parts.front());
    for (const std::string& part : parts) {
      if (parts.size() > 1) lists_with[part].emplace(cell);
    }
  }
  const auto stands_alone = [&](const auto& entry) { return alone.contains(entry.first); };
  const auto is_shared = [](const auto& entry) { return entry.second.size() > 1; };
  const std::int64_t lone_parts = std::ranges::count_if(lists_with, stands_alone);
  if (2 * lone_parts > std::ssize(lists_with)) return Labels::binary;
  if (lone_parts == 0 && std::ranges::none_of(lists_with, is_shared)) return Labels::classes;
  fail(
      "{}: a label such as {} may be one class, or a list of several. Say which, with --loss "
      "cross_entropy or --loss bce",
      table_.path(), excerpt(*lists_with.begin()->second.begin()));
}

void LabelColumn::expect_no_lists_of_numbers() const {
  const std::set<std::string_view> whole_cells = distinct_cells(cells_);
  const auto comes_alone = [&](const std::string& part) { return whole_cells.contains(part); };
  std::int64_t lists = 0;
  std::int64_t fractions = 0;
  for (const std::string_view cell : cells_.all()) {
    const std::vector<std::string> parts = listed_classes(cell, ',');
    if (parts.size() > 1) ++(std::ranges::all_of(parts, comes_alone) ? lists : fractions);
  }
  if (lists <= fractions) return;
  fail(
      "{}: the commas in the label {} may be decimal marks, or stand between classes. Say which, "
      "with --loss mse or --loss bce",
      table_.path(), excerpt(name()));
}

Labels LabelColumn::infer_kind(std::vector<std::string>& notes) const {
  const bool all_numbers = std::ranges::all_of(cells_.all(), is_number);
  if (all_numbers && separator()) expect_no_lists_of_numbers();
  const bool numeric = all_numbers || (holds_amounts() && !separator());
  const Labels kind = numeric ? infer_kind_of_numbers() : infer_kind_of_words();
  const char* reading = kind == Labels::values   ? "an amount (--loss mse)"
                        : kind == Labels::binary ? "a list of classes (--loss bce)"
                                                 : "a class; for an amount, give --loss mse";
  // Numbers from 0 are the usual way to write classes. Others may be ratings or counts.
  const auto is_zero = [](std::string_view cell) { return read_cell(cell).point == 0; };
  if (kind != Labels::classes || (numeric && std::ranges::none_of(cells_.all(), is_zero))) {
    notes.push_back(fmt::format("{}: the label {} is {}", table_.path(), excerpt(name()), reading));
  }
  return kind;
}

std::vector<double> LabelColumn::read_amounts(const std::string& unit) const {
  expect_no_gaps();
  std::vector<double> values(cells_.size());
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = table_.quantity(std::string(cells_[i]), unit, lines_[i], column_);
  return values;
}

std::vector<double> LabelColumn::read_classes(Labels kind, bool classes_known, Data& data) const {
  expect_no_gaps();
  std::vector<std::string>& classes = data.schema.classes;
  // Among numbers, a word is a mistake, and not one more class.
  const bool mostly_numbers = 2 * std::ranges::count_if(cells_.all(), is_number) > rows();
  std::vector<double> values;
  if (classes.empty() && (classes_known || mostly_numbers)) {
    values = read_amounts("");
    rename_unless_positions(kind, classes_known, values, classes);
    classes = needs_.classes_for(classes);
    const std::int64_t ignored = std::ranges::count(values, kIgnoredLabel);
    if (needs_.encodes_columns && classes.empty() && ignored > 0) {
      data.notes.push_back(fmt::format("{}: {} rows have the label -100, which means to skip them",
                                       table_.path(), ignored));
    }
  } else if (classes.empty()) {
    const std::set<std::string_view> names = distinct_cells(cells_);
    classes = needs_.classes_for(sorted_names({names.begin(), names.end()}));
    if (classes != needs_.class_labels) check_names(classes, data.notes);
  }
  if (!classes.empty()) values = positions(classes);
  if (kind == Labels::binary && classes.size() > 2) {
    fail("{}: a binary label has two classes, but these are {}", table_.path(), listed(classes));
  }
  if (kind == Labels::classes) {
    data.classes =
        std::max<std::int64_t>(std::ssize(classes), std::llround(std::ranges::max(values)) + 1);
  }
  return values;
}

Tensor LabelColumn::read_class_lists(char separator, DType precision, Data& data) const {
  const auto listed_in = [&](std::string_view cell) {
    return is_missing(cell) ? std::vector<std::string>() : listed_classes(cell, separator);
  };
  std::vector<std::string>& classes = data.schema.classes;
  if (classes.empty()) {
    std::set<std::string> all;
    for (const std::string_view cell : cells_.all()) {
      for (const std::string& name : listed_in(cell)) all.insert(name);
    }
    classes = needs_.classes_for(sorted_names({all.begin(), all.end()}));
  }
  std::map<std::string, std::size_t> known;
  for (std::size_t i = 0; i < classes.size(); ++i) known[classes[i]] = i;
  data.classes = std::ssize(classes);
  const Tensor flags({rows(), data.classes});
  for (std::size_t row = 0; row < cells_.size(); ++row) {
    if (!cells_[row].empty() && is_missing(cells_[row])) refuse(row, "marks a missing label");
    for (const std::string& name : listed_in(cells_[row])) {
      if (!known.contains(name))
        refuse(row, fmt::format("lists a class that is none of {}", listed(classes)));
      float& flag = flags.span<float>()[row * classes.size() + known.at(name)];
      if (flag == 1) {
        refuse(row,
               "lists a class twice. If it has a 0 or a 1 for each class, list the classes' names "
               "or numbers instead, or give each a column");
      }
      flag = 1;
    }
  }
  return flags.converted(precision);
}

/// Labels such as -1 and 1 cannot be used as they are, so they become the names of classes.
void LabelColumn::rename_unless_positions(Labels kind, bool classes_known,
                                          const std::vector<double>& values,
                                          std::vector<std::string>& classes) const {
  const auto usable = [&](double value) {
    if (kind == Labels::binary) return value >= 0 && value <= 1;
    return value == kIgnoredLabel ||
           (value >= 0 && value < kLargestClass && value == std::floor(value));
  };
  const auto odd = std::ranges::find_if_not(values, usable);
  if (odd == values.end()) {
    // A network that is built for these labels would get an output for each number between them.
    const bool wastes_outputs = needs_.encodes_columns && !classes_known &&
                                std::ranges::count(values, kIgnoredLabel) == 0 &&
                                are_sparse(sorted_distinct(values));
    if (!wastes_outputs) return;
  }
  if (classes_known) refuse(odd - values.begin(), "is not a class of the training data");
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i] != std::floor(values[i]))
      refuse(i, "is not a class; --loss mse predicts amounts");
  }
  for (const double value : sorted_distinct(values)) classes.push_back(fmt::format("{}", value));
  classes = sorted_names(std::move(classes));
}

/// A misspelt label would quietly become a class of its own.
void LabelColumn::check_names(const std::vector<std::string>& classes,
                              std::vector<std::string>& notes) const {
  const std::string_view last = cells_[cells_.size() - 1];
  if (is_summary(last) && std::ranges::count(cells_.all(), last) == 1) {
    refuse(cells_.size() - 1, "starts a summary of the rows above: remove that row");
  }
  std::map<std::string_view, std::int64_t> counts;
  for (const std::string_view cell : cells_.all()) ++counts[cell];
  std::map<std::string, std::string> spellings;
  std::vector<std::string> rare;
  for (const std::string& name : classes) {
    if (counts[name] == 1 && cells_.size() >= 5 * classes.size()) rare.push_back(name);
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

std::vector<double> LabelColumn::positions(const std::vector<std::string>& classes) const {
  std::map<std::string_view, double> known;
  for (const std::string& name : classes) known.emplace(name, known.size());
  std::vector<double> values(cells_.size());
  for (std::size_t i = 0; i < cells_.size(); ++i) {
    auto found = known.find(cells_[i]);
    if (found == known.end() && is_number(cells_[i])) {
      found = known.find(fmt::format("{}", number(i)));
    }
    if (found == known.end()) refuse(i, fmt::format("is none of the classes {}", listed(classes)));
    values[i] = found->second;
  }
  return values;
}

}  // namespace oarlock::io
