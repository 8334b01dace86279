#pragma once

#include <optional>

#include "oarlock/state_dict.h"
#include "train/distributed_loader.h"

namespace oarlock::train {

/// The training and evaluation data of one call of `fit`, and what a checkpoint records about them.
class FitData {
 public:
  /// `saved` is the run's part of the checkpoint to resume, or empty. Its seed draws the split and
  /// the order, so a resumed run holds out the samples that it held out before.
  FitData(const DataSource& train_data, const DataSource& eval_data, const FitOptions& options,
          const StateDict& saved);

  const DistributedLoader& train() const { return *train_; }
  const std::optional<DistributedLoader>& eval() const { return eval_; }

  StateDict state_dict() const;
  /// Refuses the checkpoint at `path` if it had another split or seed. Without `allow_new_data`, it
  /// also refuses one that stopped inside an epoch of another order. Returns how the training
  /// samples differ from the checkpoint's, or "" if they do not.
  std::string compare_with(const StateDict& saved, const std::string& path) const;
  /// Says why the checkpoint's position inside an epoch does not apply to this data, or returns "".
  std::string order_mismatch(const StateDict& saved) const;

 private:
  /// The settings that decide the order of the samples in an epoch.
  std::map<std::string, std::int64_t> ordering() const;
  /// The number of samples that `eval_split` holds out.
  std::int64_t held_out() const;

  std::optional<DistributedLoader> train_;
  std::optional<DistributedLoader> eval_;
  double eval_split_;
  bool allow_new_data_;
  std::optional<std::uint64_t> wanted_seed_;
};

}  // namespace oarlock::train
