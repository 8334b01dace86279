#pragma once

#include <memory>

#include "oarlock/model.h"

namespace oarlock::train {

/// The batch that this rank gets in one step.
struct RankBatch {
  io::Fields fields;
  /// The last step of an epoch may have no batch for this rank. The fields then hold another rank's
  /// sample, only to show their shapes.
  bool idle = false;
  /// How many of the data set's samples all ranks read for this step.
  std::int64_t global_samples = 0;
};

/// The steps of one epoch.
class Epoch {
 public:
  class RankDataset;
  Epoch(std::shared_ptr<const RankDataset> dataset, const io::LoaderOptions& options);

  std::int64_t steps() const;
  RankBatch next();
  /// The same for a training step, where the ranks' batches may differ only in their first size. If
  /// the data set pads each batch to its longest sample, a rank whose batch is shorter than
  /// another's reads it again, padded to the longest.
  RankBatch next_with_common_shapes();

 private:
  std::shared_ptr<const RankDataset> dataset_;
  io::Batches batches_;
  std::int64_t step_ = 0;
};

/// Returns the data's own loader, or makes one with these options. `what` names the data in errors.
io::DataLoader loader_of(const DataSource& data, const char* what,
                         const io::LoaderOptions& options);
/// A copy of the loader, with the seed that rank 0 passes here.
io::DataLoader with_first_ranks_seed(const io::DataLoader& loader, std::uint64_t seed);

/// Distributes a loader's batches over the ranks, one to each in every step. N ranks therefore see
/// what one process would see with N times the batch size, and each reads only its own samples.
class DistributedLoader {
 public:
  /// All ranks take the seed of rank 0. Throws if there is no batch, or if the ranks have different
  /// data. If the loader's data set is a split of a larger one, `whole` is that larger one.
  DistributedLoader(const io::DataLoader& loader, const char* what, io::DatasetPtr whole = {});

  const io::DataLoader& loader() const { return loader_; }
  /// The fingerprint of the whole data set, which is computed at the first call.
  const Ints& fingerprint() const;
  std::int64_t steps() const;
  /// The number of steps that `epoch` would give for these arguments.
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
