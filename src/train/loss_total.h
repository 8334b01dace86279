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
  /// How the loss turns that weight into its divisor, such as by a minimum of 1.
  optimizer::Denominator denominator;
  /// The part of the value that is not divided, such as a penalty on the weights.
  double offset = 0;
};
using LossValues = std::vector<LossValue>;

/// Adds up the losses of many batches, and gives what one batch of all their samples would give.
class LossTotal {
 public:
  void add(const LossValues& losses, std::int64_t samples);
  /// The total, in which a loss that is a sum over samples counts in full.
  double sum() const { return total(1); }
  /// The total, in which such a loss is divided by the number of samples.
  double mean() const { return total(samples_); }
  bool empty() const { return sums_.empty(); }

  StateDict state_dict() const;
  void set_state_dict(const StateDict& values);

 private:
  double total(double divisor_of_sums) const;

  std::vector<double> sums_;
  /// The summed weight of each loss, or a negative number for a loss that is a sum.
  std::vector<double> weights_;
  /// What each loss divides by, given that weight.
  std::vector<double> divisors_;
  double samples_ = 0;
};

}  // namespace oarlock::train
