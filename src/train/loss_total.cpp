#include "train/loss_total.h"

#include "train/state_parts.h"

namespace oarlock::train {

void LossTotal::add(const LossValues& losses, std::int64_t samples) {
  sums_.resize(losses.size());
  weights_.resize(losses.size());
  for (std::size_t i = 0; i < losses.size(); ++i) {
    const auto& [value, weight] = losses[i];
    // A mean over no labels may be NaN, and counts for nothing.
    if (weight == 0) continue;
    sums_[i] += value * weight.value_or(1);
    weights_[i] = weight ? weights_[i] + *weight : -1;
  }
  samples_ += static_cast<double>(samples);
}

double LossTotal::total(double divisor_of_sums) const {
  double sum = 0;
  for (std::size_t i = 0; i < sums_.size(); ++i) {
    if (weights_[i] != 0) sum += sums_[i] / (weights_[i] < 0 ? divisor_of_sums : weights_[i]);
  }
  return sum;
}

StateDict LossTotal::state_dict() const {
  return {{"sums", Tensor({std::ssize(sums_)}, sums_)},
          {"weights", Tensor({std::ssize(weights_)}, weights_)},
          {"samples", number_tensor(samples_)}};
}

void LossTotal::set_state_dict(const StateDict& values) {
  samples_ = number_at(values, "samples");
  sums_ = tensor_at(values, "sums").to_vector<double>();
  weights_ = tensor_at(values, "weights").to_vector<double>();
  weights_.resize(sums_.size());
}

}  // namespace oarlock::train
