#include "fine_tune/table_network.h"

#include <numbers>
#include <utility>

#include "base/ints.h"
#include "data/table/row_encoder.h"
#include "oarlock/nn.h"
#include "oarlock/ops.h"

namespace oarlock::fine_tune {
namespace {

using io::ColumnFormat;
using Kind = ColumnFormat::Kind;
using Numbers = std::vector<double>;

Variable row_of(const Numbers& numbers) {
  return constant(Tensor({std::ssize(numbers)}, numbers).converted(float32));
}

Variable row_of(const std::vector<ColumnFormat>& formats, double ColumnFormat::* member) {
  Numbers numbers;
  for (const ColumnFormat& format : formats) numbers.push_back(format.*member);
  return row_of(numbers);
}

/// The features of a row, in four groups. Each group is a few ops, however many columns there are.
class Features {
 public:
  explicit Features(const io::TableFormat& table) {
    for (const ColumnFormat& format : table.columns) add(format);
  }

  std::int64_t inputs() const { return inputs_; }
  std::int64_t count() const {
    return std::ssize(scaled_) + std::ssize(one_hot_) + std::ssize(gaps_) + std::ssize(cycles_);
  }

  Variable operator()(const Variable& rows) const {
    Variables groups;
    if (!scaled_.empty()) {
      // A gap becomes the mean.
      const Variable x = columns(rows, scaled_);
      // A far number that did not count toward the deviation must not swamp the other inputs.
      constexpr double kFarthest = 50;
      const Variable scaled = where(equal(x, x), (x - row_of(means_)) / row_of(deviations_), 0);
      groups.push_back(clip(scaled, -kFarthest, kFarthest));
    }
    if (!one_hot_.empty()) {
      groups.push_back(cast(equal(columns(rows, one_hot_), row_of(codes_)), float32));
    }
    if (!gaps_.empty()) {
      const Variable x = columns(rows, gaps_);
      groups.push_back(cast(not_equal(x, x), float32));
    }
    if (!cycles_.empty()) {
      // Whole periods go first, since runtimes disagree on the sine of a large angle.
      const Variable days = columns(rows, cycles_);
      const Variable period = row_of(periods_);
      const Variable turns = (days - period * floor(days / period)) / period + row_of(phases_);
      groups.push_back(where(equal(days, days), sin(turns * (2 * std::numbers::pi)), 0));
    }
    return groups.size() == 1 ? groups.front() : concat(groups, 1);
  }

 private:
  void add(const ColumnFormat& format) {
    for (std::int64_t i = 0; format.kind != Kind::category && i < io::width_of(format); ++i) {
      scaled_.push_back(inputs_ + i);
      means_.push_back(format.mean);
      deviations_.push_back(format.std);
    }
    for (std::size_t i = 0; format.kind == Kind::category && i < format.values.size(); ++i) {
      one_hot_.push_back(inputs_);
      codes_.push_back(static_cast<double>(i));
    }
    if (format.has_gaps) gaps_.push_back(inputs_);
    for (const double period : format.periods) {
      // A quarter of a turn makes the sine a cosine.
      cycles_.insert(cycles_.end(), 2, inputs_);
      periods_.insert(periods_.end(), 2, period);
      phases_.insert(phases_.end(), {0, 0.25});
    }
    inputs_ += io::width_of(format);
  }

  Variable columns(const Variable& rows, const Ints& wanted) const {
    if (wanted == iota(inputs_)) return rows;
    return gather(rows, constant(Tensor({std::ssize(wanted)}, wanted)), 1);
  }

  std::int64_t inputs_ = 0;
  // For each feature of a group: the input that it comes from, and then its constants.
  Ints scaled_;
  Numbers means_;
  Numbers deviations_;
  Ints one_hot_;
  Numbers codes_;
  Ints gaps_;
  Ints cycles_;
  Numbers periods_;
  Numbers phases_;
};

class TableNetwork : public nn::Layer {
 public:
  TableNetwork(const nn::AnyLayer& body, const io::TableFormat& table)
      : Layer("TableNetwork"), body_(body), features_(table), amounts_(table.amounts) {
    for (const auto& [name, parameter] : body->named_state()) {
      if (body->parameter(name).defined()) add_parameter(name, parameter);
    }
    for (const auto& [name, layer] : body->named_children()) add_sublayer(name, layer);
  }

  Variable forward(const Variable& rows) const override {
    // Setting the mode reaches every sublayer, also those that were put into eval mode on purpose.
    if (body_->training() != training()) body_->train(training());
    const Variable output = body_(features_(rows));
    if (amounts_.empty()) return output;
    return output * row_of(amounts_, &ColumnFormat::std) + row_of(amounts_, &ColumnFormat::mean);
  }

 private:
  nn::AnyLayer body_;
  Features features_;
  std::vector<ColumnFormat> amounts_;
};

}  // namespace

std::int64_t feature_count(const io::TableFormat& table) { return Features(table).count(); }

nn::AnyLayer feature_layer(const io::TableFormat& table) {
  return nn::Lambda("Features", nn::Lambda::Unary(Features(table)));
}

Body with_table_encoding(Body body, const io::TableFormat& table) {
  body.inputs.front().shape.back() = Features(table).inputs();
  body.layer = TableNetwork(body.layer, table);
  return body;
}

nn::AnyLayer on_standardized_amounts(const nn::AnyLayer& loss, const io::TableFormat& table) {
  return nn::Lambda("Loss",
                    [loss, amounts = table.amounts](const Variable& output, const Variable& label) {
                      const Variable mean = row_of(amounts, &ColumnFormat::mean);
                      const Variable deviation = row_of(amounts, &ColumnFormat::std);
                      const Variable wanted = reshape(cast(label, output.dtype()), output.shape());
                      return loss((output - mean) / deviation, (wanted - mean) / deviation);
                    });
}

}  // namespace oarlock::fine_tune
