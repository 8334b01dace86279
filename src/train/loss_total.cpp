#include "train/loss_total.h"

#include "train/state_parts.h"

namespace oarlock::train {

void LossTotal::add(const LossValues& losses, std::int64_t samples) {
  sums_.resize(losses.size());
  weights_.resize(losses.size());
  divisors_.resize(losses.size());
  for (std::size_t i = 0; i < losses.size(); ++i) {
    const auto& [value, weight, denominator, offset] = losses[i];
    const double divisor = weight ? denominator.guarded(*weight) : 1;
    // A mean over no labels may be NaN, and counts for nothing.
    if (divisor == 0) continue;
    const double earlier = divisors_[i];
    weights_[i] = weight ? weights_[i] + *weight : -1;
    divisors_[i] = weight ? denominator.guarded(weights_[i]) : -1;
    sums_[i] += (value - offset) * divisor + offset * (divisors_[i] - earlier);
  }
  samples_ += static_cast<double>(samples);
}

double LossTotal::total(double divisor_of_sums) const {
  double result = 0;
  for (std::size_t i = 0; i < sums_.size(); ++i) {
    if (divisors_[i] != 0) result += sums_[i] / (weights_[i] < 0 ? divisor_of_sums : divisors_[i]);
  }
  return result;
}

StateDict LossTotal::state_dict() const {
  return {{"sums", Tensor({std::ssize(sums_)}, sums_)},
          {"weights", Tensor({std::ssize(weights_)}, weights_)},
          {"divisors", Tensor({std::ssize(divisors_)}, divisors_)},
          {"samples", number_tensor(samples_)}};
}

void LossTotal::set_state_dict(const StateDict& values) {
  samples_ = number_at(values, "samples");
  sums_ = tensor_at(values, "sums").to_vector<double>();
  weights_ = tensor_at(values, "weights").to_vector<double>();
  weights_.resize(sums_.size());
  // The earliest checkpoints have no divisors.
  divisors_ = values.contains("divisors") ? values.at("divisors").to_vector<double>() : weights_;
  divisors_.resize(sums_.size());
}

}  // namespace oarlock::train
