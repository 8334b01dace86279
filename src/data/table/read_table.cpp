// A table is read in a few passes over its text: the labels first, since they decide which rows are
// held out; then what each column holds; and then the numbers, straight into their tensor.

#include <fmt/format.h>

#include <malloc.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <set>
#include <utility>

#include "base/error_context.h"
#include "data/model_needs.h"
#include "data/scaling.h"
#include "data/table/column_survey.h"
#include "data/table/label_column.h"
#include "data/table/row_encoder.h"
#include "data/table/table_columns.h"
#include "data/table/table_labels.h"
#include "data/table/totals.h"
#include "data/unicode.h"

namespace oarlock::io {
namespace {

using Columns = std::vector<std::size_t>;

std::vector<std::string> names_of(const Table& table, const Columns& columns) {
  std::vector<std::string> names;
  for (const std::size_t column : columns) names.push_back(table.names()[column]);
  return names;
}

/// The cycles that dates cover often enough for a network to learn from.
std::vector<double> periods_of(const ColumnFormat& format, const Moments& days) {
  if (format.notation == kTimeOfDay) return {1};
  constexpr double kYear = 365.2425;
  std::vector<double> periods;
  if (days.range() >= kYear) periods.push_back(kYear);
  if (days.range() >= 14) periods.push_back(7);
  if (days.range() >= 2 && days.has_fractions()) periods.push_back(1);
  return periods;
}

class TableReader {
 public:
  TableReader(const std::string& path, const DataOptions& options, const ModelNeeds& needs)
      : options_(options),
        needs_(needs),
        data_{.schema = options.schema.value_or(
                  Schema{.columns = options.inputs,
                         .classes = needs.numbered_classes(),
                         .scaling = options.scaling.value_or(Normalization{})})},
        table_(path, options, data_.notes) {
    if (!schema_.table) schema_.table.emplace();
    if (is_first()) schema_.table->columns = needs.column_formats;
  }

  Data read() && {
    choose_columns();
    if (options_.labels == Labels::none) {
      list_rows();
    } else {
      read_labels(table_, labels_, options_, needs_, data_);
    }
    options_.text ? read_texts() : read_numbers();
    if (is_first()) schema_.table->decimal = table_.decimal();
    if (data_.bad_samples.size() == data_.lines.size()) fail("{}", data_.bad_samples.at(0));
    return std::move(data_);
  }

 private:
  /// This is the training data, from which all is learnt.
  bool is_first() const { return !options_.schema; }
  bool surveys() const { return is_first() && needs_.encodes_columns && !options_.text; }

  /// Takes the columns that a text model was trained on, unless the options name others.
  void take_usual_columns() {
    const auto has = [&](const std::string& name) {
      return !name.empty() && name != options_.label && table_.find(name).has_value();
    };
    if (schema_.columns.empty() && std::ranges::all_of(needs_.usual_texts, has)) {
      schema_.columns = needs_.usual_texts;
    }
    if (options_.label.empty() && has(needs_.usual_label)) schema_.label = needs_.usual_label;
  }

  void choose_columns() {
    if (options_.text) take_usual_columns();
    if (schema_.label.empty() && !schema_.label_array.empty() && table_.find(schema_.label_array)) {
      schema_.label = schema_.label_array;
    }
    if (options_.text) {
      if (options_.scaling)
        fail("a mean and std apply to numbers, but {} is read as text", table_.path());
      const std::string& label = options_.label.empty() ? schema_.label : options_.label;
      inputs_ = choose_texts(table_, schema_.columns, label, data_.notes);
      if (schema_.columns.empty()) schema_.columns = {table_.names()[inputs_.front()]};
    }
    labels_ = choose_labels(table_, options_, schema_.label, inputs_, data_.notes);
    keep_order_of_labels();
    inputs_ = choose_inputs(table_, schema_.columns, labels_, !surveys(), data_.notes);
    if (!labels_.empty() && (schema_.label.empty() || !options_.label.empty()))
      schema_.label = fmt::format("{}", fmt::join(names_of(table_, labels_), ","));
    if (schema_.columns.empty()) schema_.columns = names_of(table_, inputs_);
  }

  /// Each output of the model stands for one column, in whichever order those are named later.
  void keep_order_of_labels() {
    Columns trained;
    for (const std::string& name : schema_.table->labels) {
      if (const auto column = table_.find(name)) trained.push_back(*column);
    }
    if (std::ranges::is_permutation(trained, labels_)) labels_ = trained;
  }

  /// For a prediction: the line and the ids of each row, whether it can be read or not.
  void list_rows() {
    std::set<std::size_t> used(inputs_.begin(), inputs_.end());
    used.insert(labels_.begin(), labels_.end());
    const std::set<std::string> known(schema_.table->ids.begin(), schema_.table->ids.end());
    Columns ids = table_.columns();
    std::erase_if(ids, [&](std::size_t column) {
      const std::string& name = table_.names()[column];
      return used.contains(column) || !(known.contains(name) || names_an_id(name));
    });
    for (const std::size_t column : ids) data_.ids.push_back({table_.names()[column], {}});
    RowReader rows = table_.rows();
    for (Row row; table_.next_unchecked(rows, row);) {
      data_.lines.push_back(row.line);
      for (std::size_t i = 0; i < ids.size(); ++i)
        data_.ids[i].cells.push_back(ids[i] < row.cells.size() ? row.cells[ids[i]] : "");
    }
  }

  /// Calls `read(index, row)` for each row. Under `keep_bad_samples`, its errors are recorded.
  template <class Read>
  void for_each_row(const Read& read) {
    RowReader rows = table_.rows();
    Row row;
    for (std::int64_t index = 0; table_.next_unchecked(rows, row); ++index) {
      if (index == std::ssize(data_.lines)) fail("{} changed while it was read", table_.path());
      try {
        table_.check(row);
        read(index, row);
      } catch (const Error& error) {
        if (!options_.keep_bad_samples || options_.labels != Labels::none) throw;
        data_.bad_samples[index] = error.what();
      }
    }
  }

  void read_texts() {
    std::vector texts(inputs_.size(), std::vector<std::string>(data_.lines.size()));
    const bool starts_with_label = std::ranges::count(labels_, 0) > 0;
    for_each_row([&](std::int64_t index, Row& row) {
      // A row of totals has no text, and a text may be empty, so nothing else would refuse it.
      if (row.cells[inputs_.front()].empty() && !starts_with_label && is_summary(row.cells.front()))
        table_.refuse(row.line, 0, "this row sums up those above: remove it");
      for (std::size_t i = 0; i < inputs_.size(); ++i) texts[i][index] = row.cells[inputs_[i]];
    });
    data_.dataset = with_context(table_.path(), [&] {
      return std::make_shared<Texts>(texts, data_.labels, *options_.text);
    });
  }

  void read_numbers() {
    const bool standardizes = is_first() && options_.standardize && !options_.scaling;
    held_out_.resize(data_.lines.size());
    if ((surveys() || standardizes) && options_.held_out && data_.labels.defined()) {
      for (const std::int64_t row : options_.held_out(data_.labels)) held_out_.at(row) = true;
    }
    if (surveys()) survey();
    RowEncoder encoder(table_, inputs_, schema_.table->columns);
    if (standardizes && schema_.table->columns.empty()) find_scaling(encoder);

    // The allocator keeps what the earlier passes have freed, which is much beside a narrow table.
    malloc_trim(0);
    const Tensor rows({std::ssize(data_.lines), encoder.width()}, options_.precision);
    std::vector<Moments> moments(surveys() ? encoder.width() : 0);
    options_.precision == float64 ? fill(encoder, rows.span<double>(), moments)
                                  : fill(encoder, rows.span<float>(), moments);
    if (surveys()) {
      if (ends_with_totals(rows) || ends_with_totals(data_.labels)) {
        fail("{}, line {}: this row holds the totals of the others, so it is no sample. Delete it",
             table_.path(), data_.lines.back());
      }
      store_statistics(moments, options_.precision == float64
                                    ? without_outliers(rows.span<const double>(), moments)
                                    : without_outliers(rows.span<const float>(), moments));
    } else {
      encoder.note_surprises(data_.notes);
    }
    Fields fields = {rows};
    if (data_.labels.defined()) fields.push_back(data_.labels);
    data_.dataset = std::make_shared<TensorDataset>(std::move(fields));
  }

  void survey() {
    const bool named = !options_.inputs.empty();
    InputColumns found = survey_columns(table_, inputs_, named, held_out_, data_.notes);
    inputs_ = std::move(found.columns);
    if (!named) schema_.columns = names_of(table_, inputs_);
    schema_.table->columns = std::move(found.formats);
    schema_.table->ids = std::move(found.ids);
  }

  void add_unless_held_out(std::int64_t row, std::span<const double> numbers,
                           std::vector<Moments>& moments) const {
    for (std::size_t i = 0; i < moments.size() && !held_out_[row]; ++i) moments[i].add(numbers[i]);
  }

  /// For a model that does not scale its inputs itself.
  void find_scaling(RowEncoder& encoder) {
    std::vector<Moments> moments(encoder.width());
    for_each_row([&](std::int64_t index, const Row& row) {
      add_unless_held_out(index, encoder.encode(row), moments);
    });
    schema_.scaling = {.mean = {}, .std = {}};
    for (const Moments& column : moments) {
      schema_.scaling.mean.push_back(column.mean());
      schema_.scaling.std.push_back(column.deviation());
    }
  }

  template <class T>
  void fill(RowEncoder& encoder, std::span<T> out, std::vector<Moments>& moments) {
    const std::int64_t width = encoder.width();
    const Normalization scaling =
        with_context(table_.path(), [&] { return spread(schema_.scaling, width, "column"); });
    for_each_row([&](std::int64_t index, const Row& row) {
      const std::span<const double> numbers = encoder.encode(row);
      add_unless_held_out(index, numbers, moments);
      for (std::int64_t i = 0; i < width; ++i)
        out[index * width + i] = static_cast<T>((numbers[i] - scaling.mean[i]) / scaling.std[i]);
    });
  }

  /// The moments of the numbers that lie within three deviations of their column's mean.
  template <class T>
  std::vector<Moments> without_outliers(std::span<const T> rows,
                                        const std::vector<Moments>& all) const {
    std::vector<double> reach;
    reach.reserve(all.size());
    for (const Moments& column : all) reach.push_back(3 * column.deviation());
    std::vector<Moments> usual(all.size());
    for (std::size_t row = 0; row < held_out_.size(); ++row) {
      for (std::size_t i = 0; i < all.size() && !held_out_[row]; ++i) {
        const double number = rows[row * all.size() + i];
        if (std::abs(number - all[i].mean()) <= reach[i]) usual[i].add(number);
      }
    }
    return usual;
  }

  /// A few far numbers, such as -9999 for a gap, would squeeze all others into one point.
  const Moments& moments_to_scale_by(const std::string& name, const Moments& all,
                                     const Moments& usual) {
    if (usual.range() == 0 || usual.deviation() * 10 > all.deviation()) return all;
    data_.notes.push_back(fmt::format(
        "the column {} has a few numbers far from the others, so it is scaled by the others. If "
        "they stand for gaps, leave those cells empty",
        excerpt(name)));
    return usual;
  }

  /// The graph subtracts the mean only after a number has been rounded to float32.
  void expect_float32_to_resolve(const std::string& name, const Moments& column) const {
    const double step = std::numeric_limits<float>::epsilon() * std::abs(column.mean());
    if (column.range() == 0 || column.deviation() >= 16 * step) return;
    fail(
        "{}: the column {} varies too little beside its mean of {:.10g} for float32 to tell its "
        "values apart. Subtract an offset from it, give --mean and --std, or leave it out with "
        "--columns",
        table_.path(), excerpt(name), column.mean());
  }

  /// They count in full, since they may be right, but the squared error then sees little else.
  void note_far_labels(std::size_t k, const Moments& all) {
    const std::size_t width = schema_.table->amounts.size();
    Moments usual;
    std::int64_t line = 0;
    for (std::size_t row = 0; row < held_out_.size(); ++row) {
      const double label = data_.labels.at(static_cast<std::int64_t>(row * width + k));
      if (std::abs(label - all.mean()) <= 3 * all.deviation()) {
        usual.add(label);
      } else if (line == 0) {
        line = data_.lines[row];
      }
    }
    if (line == 0 || usual.range() == 0 || usual.deviation() * 10 > all.deviation()) return;
    data_.notes.push_back(
        fmt::format("{}, line {}: this label is so far from most others that it will swamp them in "
                    "training. If it is a mistake, remove the row",
                    table_.path(), line));
  }

  void store_statistics(const std::vector<Moments>& moments, const std::vector<Moments>& usual) {
    using Kind = ColumnFormat::Kind;
    auto next = moments.begin();
    auto name = schema_.columns.begin();
    for (ColumnFormat& format : schema_.table->columns) {
      const std::string& own_name = *name++;
      const auto column = std::exchange(next, next + width_of(format));
      if (format.kind == Kind::text) continue;
      format.has_gaps = column->has_gaps();
      if (format.kind == Kind::category) continue;
      expect_float32_to_resolve(own_name, *column);
      const Moments& scale =
          moments_to_scale_by(own_name, *column, usual[column - moments.begin()]);
      format.mean = scale.mean();
      format.std = scale.deviation();
      if (format.kind == Kind::date) format.periods = periods_of(format, *column);
    }
    std::vector<ColumnFormat>& amounts = schema_.table->amounts;
    for (std::size_t k = 0; k < amounts.size(); ++k) {
      Moments amount;
      for (std::size_t row = 0; row < held_out_.size(); ++row) {
        if (!held_out_[row])
          amount.add(data_.labels.at(static_cast<std::int64_t>(row * amounts.size() + k)));
      }
      amounts[k].mean = amount.mean();
      amounts[k].std = amount.deviation();
      note_far_labels(k, amount);
    }
  }

  const DataOptions& options_;
  const ModelNeeds& needs_;
  Data data_;
  Schema& schema_ = data_.schema;
  Table table_;
  Columns inputs_;
  Columns labels_;
  std::vector<bool> held_out_;
};

}  // namespace

Data read_table(const std::string& path, const DataOptions& options) {
  return read_table(path, options, {});
}

Data read_table(const std::string& path, const DataOptions& options, const ModelNeeds& needs) {
  return TableReader(path, options, needs).read();
}

}  // namespace oarlock::io
