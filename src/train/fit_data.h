#pragma once

#include <optional>

#include "oarlock/state_dict.h"
#include "train/feeder.h"

namespace oarlock::train {

/// What one call of `fit` trains and evaluates on, and what its checkpoint remembers of that.
class FitData {
 public:
  /// `saved` is the run's part of the checkpoint to resume, or empty. Its seed draws the split and
  /// the order, so a resumed run holds out the samples that it held out before.
  FitData(const DataSource& train_data, const DataSource& eval_data, const FitOptions& options,
          const StateDict& saved);

  const Feeder& train() const { return *train_; }
  const std::optional<Feeder>& eval() const { return eval_; }

  StateDict state_dict() const;
  /// Refuses a checkpoint at `path` that had another split or seed, or without `allow_new_data`
  /// another order if it stands inside an epoch. Returns how the training samples differ from its
  /// own, or else "".
  std::string compare_with(const StateDict& saved, const std::string& path) const;
  /// Says why the checkpoint's position inside an epoch means nothing in this data, or else is "".
  std::string other_order(const StateDict& saved) const;

 private:
  /// What gives a position in an epoch its meaning.
  std::map<std::string, std::int64_t> ordering() const;
  /// The samples that `eval_split` takes.
  std::int64_t held_out() const;

  std::optional<Feeder> train_;
  std::optional<Feeder> eval_;
  double eval_split_;
  bool allow_new_data_;
  std::optional<std::uint64_t> wanted_seed_;
};

}  // namespace oarlock::train
