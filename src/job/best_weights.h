#pragma once

#include <cstdint>
#include <string>

#include "oarlock/model.h"

namespace oarlock::job {

/// Follows the evaluations: stops a run that no longer gains, and ends it with the best weights.
class BestWeights : public callbacks::Callback {
 public:
  enum class Criterion : std::uint8_t {
    /// The lowest, among the epochs that are at least as accurate as the start.
    loss,
    /// The highest, and then the lowest loss. A pretrained model soon grows too sure of itself,
    /// so its loss rises while its answers still get better.
    accuracy,
  };

  /// A `patience` of 0 never stops.
  BestWeights(bool keeps, std::int64_t patience, Criterion criterion = Criterion::loss)
      : keeps_(keeps), patience_(patience), criterion_(criterion) {}

  /// Makes the weights from before training the ones to beat.
  void start_from(const nn::Layer& network, const Logs& evaluation);

  void on_eval_end(const Logs& logs) override;
  void on_train_end(const Logs& logs) override;
  StateDict state_dict() const override;
  void set_state_dict(const StateDict& values) override;
  std::string kind() const override { return "BestWeights"; }

  /// From 1, or 0 for the weights from before training.
  std::int64_t epoch() const { return epoch_; }
  /// Of that epoch. Empty if there has been no evaluation.
  const Logs& results() const { return results_; }

 private:
  bool is_better(const Logs& evaluation) const;
  void take(const nn::Layer& network, const Logs& evaluation, std::int64_t epoch);

  bool keeps_;
  std::int64_t patience_;
  Criterion criterion_;
  double least_accuracy_ = 0;
  std::int64_t epoch_ = 0;
  Logs results_;
  StateDict weights_;
};

}  // namespace oarlock::job
