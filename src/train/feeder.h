#pragma once

#include <memory>

#include "oarlock/model.h"

namespace oarlock::train {

/// This rank's part of one step.
struct Share {
  io::Fields fields;
  /// The step has no batch for this rank. The fields then hold another rank's sample, only to show
  /// their shapes.
  bool idle = false;
  /// How many of the data set's samples all ranks read for this step.
  std::int64_t samples_of_step = 0;
};

/// The steps of one epoch.
class Epoch {
 public:
  class Deal;
  Epoch(std::shared_ptr<const Deal> deal, const io::LoaderOptions& options);

  std::int64_t steps() const;
  Share next();
  /// The same, for a step that all ranks make together, whose batches may differ in their first
  /// size alone. Where a data set pads each batch to its longest sample, a rank that came out short
  /// has its batch made again along with the longest.
  Share next_of_common_sizes();

 private:
  std::shared_ptr<const Deal> deal_;
  io::Batches batches_;
  std::int64_t step_ = 0;
};

/// The data's own loader, or one with these options. `what` names the data in an error.
io::DataLoader loader_of(const DataSource& data, const char* what,
                         const io::LoaderOptions& options);
/// A loader like this one, with the seed that rank 0 gives here.
io::DataLoader with_first_ranks_seed(const io::DataLoader& loader, std::uint64_t seed);

/// Deals a loader's batches out to the ranks, one to each in every step. So N ranks see what one
/// process would with N times the batch size, and each reads only its own samples.
class Feeder {
 public:
  /// It takes rank 0's seed. An error if it has no step, or if the ranks have different data.
  /// `whole` is the data set that the loader's was split from, if it was.
  Feeder(const io::DataLoader& loader, const char* what, io::DatasetPtr whole = {});

  const io::DataLoader& loader() const { return loader_; }
  /// Of the whole data set, as it was at the first call.
  const Ints& fingerprint() const;
  std::int64_t steps() const;
  /// Those that `epoch` would give.
  std::int64_t steps_left(std::int64_t epoch, std::int64_t first_sample) const;

  /// The samples before `first_sample`, in that epoch's order, are skipped without being read.
  Epoch epoch(std::int64_t epoch, std::int64_t first_sample = 0) const;

 private:
  void expect_same_data_on_all_ranks() const;

  const char* what_;
  io::DataLoader loader_;
  io::DatasetPtr whole_;
  mutable Ints fingerprint_;
};

}  // namespace oarlock::train
