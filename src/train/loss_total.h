#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "oarlock/state_dict.h"
#include "optim/denominator.h"

namespace oarlock::train {

/// The value of one loss in one batch. A loss that is a sum has no weight.
struct LossValue {
  double value = 0;
  std::optional<double> weight;
  /// What the loss makes of that weight before it divides by it.
  optimizer::Denominator denominator;
  /// The part of the value that is not divided by it.
  double offset = 0;
};
using LossValues = std::vector<LossValue>;

/// Adds up the losses of many batches, to what one batch of all their samples would give.
class LossTotal {
 public:
  void add(const LossValues& losses, std::int64_t samples);
  /// A loss that is a sum counts in full.
  double whole() const { return total(1); }
  /// A loss that is a sum counts per sample.
  double mean() const { return total(samples_); }
  bool empty() const { return sums_.empty(); }

  StateDict state_dict() const;
  void set_state_dict(const StateDict& values);

 private:
  double total(double divisor_of_sums) const;

  std::vector<double> sums_;
  /// Negative for a loss that is a sum.
  std::vector<double> weights_;
  /// The weights after the guards of their losses, such as a minimum of 1.
  std::vector<double> divisors_;
  double samples_ = 0;
};

}  // namespace oarlock::train
