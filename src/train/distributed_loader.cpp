#include "train/distributed_loader.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/ints.h"
#include "comm/group.h"
#include "data/batching.h"
#include "data/draws.h"
#include "data/fingerprint.h"
#include "train/ranks.h"

namespace oarlock::train {
namespace {

std::int64_t steps_for(std::int64_t batches, bool drop_last) {
  const std::int64_t ranks = comm::process_count();
  return batches / ranks + (batches % ranks != 0 && !drop_last ? 1 : 0);
}

/// The batches that are left of an epoch, and the number of the first.
struct RemainingBatches {
  std::vector<Ints> batches;
  std::int64_t first = 0;
};

RemainingBatches remaining_of_sampler(const io::BatchSampler& sampler, std::int64_t epoch,
                                      std::int64_t skipped) {
  RemainingBatches remaining{sampler.batches(epoch)};
  auto next = remaining.batches.begin();
  for (; skipped > 0 && next != remaining.batches.end(); skipped -= std::ssize(*next++))
    ++remaining.first;
  if (skipped != 0) fail("the batch sampler gives other batches than before the checkpoint");
  remaining.batches.erase(remaining.batches.begin(), next);
  return remaining;
}

RemainingBatches remaining_batches(const io::DataLoader& loader, std::int64_t epoch,
                                   std::int64_t skipped) {
  const io::LoaderOptions& options = loader.options();
  if (options.batch_sampler) return remaining_of_sampler(*options.batch_sampler, epoch, skipped);
  const std::int64_t samples = loader.dataset()->size();
  // A whole epoch is shuffled in place, which halves the memory of its indices.
  if (skipped == 0) {
    return {io::epoch_batches(samples,
                              {.batch_size = options.batch_size,
                               .shuffle = options.shuffle,
                               .drop_last = options.drop_last,
                               .seed = options.seed.value()},
                              epoch)};
  }
  const Ints order =
      options.shuffle ? io::permutation(samples, options.seed.value(), epoch) : iota(samples);
  RemainingBatches remaining{io::epoch_batches(samples - skipped, {.batch_size = options.batch_size,
                                                                   .drop_last = options.drop_last}),
                             skipped / options.batch_size};
  for (Ints& batch : remaining.batches) {
    for (std::int64_t& index : batch) index = order.at(skipped + index);
  }
  return remaining;
}

std::string bytes_of(const std::vector<Ints>& batches) {
  std::string bytes;
  for (const Ints& batch : batches) {
    bytes.append(reinterpret_cast<const char*>(batch.data()), batch.size() * sizeof batch[0]);
    bytes += ',';
  }
  return bytes;
}

Ints sizes_of_samples(const io::Fields& fields) {
  Ints sizes;
  for (const Tensor& field : fields) {
    const Ints& shape = field.shape();
    if (!shape.empty()) sizes.insert(sizes.end(), shape.begin() + 1, shape.end());
  }
  return sizes;
}

/// For each size in which another rank's batch exceeds this one's, the first rank that has the
/// largest.
std::set<std::int64_t> larger_ranks(const Ints& own) {
  const auto all = gather_from_ranks({Tensor({std::ssize(own)}, own)});
  std::set<std::int64_t> ranks;
  for (std::int64_t i = 0; i < std::ssize(own); ++i) {
    const auto size = [&](const std::vector<Tensor>& theirs) {
      return i < theirs.front().size() ? theirs.front().span<const std::int64_t>()[i] : 0;
    };
    const auto largest = std::ranges::max_element(all, {}, size);
    if (size(*largest) > own[i]) ranks.insert(largest - all.begin());
  }
  return ranks;
}

Tensor first_rows(const Tensor& field, std::int64_t rows) {
  Ints shape = field.shape();
  shape.front() = rows;
  return Tensor::borrow(field.data(), shape, field.dtype()).clone();
}

}  // namespace

/// A data set whose items are this rank's batches, so that a DataLoader's workers can make them.
class Epoch::RankDataset final : public io::Dataset {
 public:
  RankDataset(io::DataLoader loader, std::int64_t epoch, RemainingBatches remaining)
      : loader_(std::move(loader)), epoch_(epoch), remaining_(std::move(remaining)) {}

  std::int64_t size() const override {
    return steps_for(std::ssize(remaining_.batches), loader_.options().drop_last);
  }

  io::Fields batch(const Ints& steps) const override {
    return batch_padded_with(steps.front(), {});
  }

  /// Reads this rank's batch together with those of `others`, so that it is padded as they are, and
  /// then drops their rows.
  io::Fields batch_padded_with(std::int64_t step, const std::set<std::int64_t>& others) const {
    Ints indices = indices_of(own_batch(step));
    const std::int64_t rows = std::ssize(indices);
    for (const std::int64_t rank : others) {
      const Ints more = indices_of(step * comm::process_count() + rank);
      indices.insert(indices.end(), more.begin(), more.end());
    }
    const io::DrawGuard draws(loader_.options().seed.value(), epoch_,
                              remaining_.first + own_batch(step));
    io::Fields fields = loader_.dataset()->batch(indices);
    for (Tensor& field : fields) {
      if (others.empty() || field.shape().empty()) continue;
      if (field.shape().front() == std::ssize(indices)) field = first_rows(field, rows);
    }
    return fields;
  }

  bool idle(std::int64_t step) const { return own_batch(step) >= std::ssize(remaining_.batches); }

  std::int64_t samples_of(std::int64_t step) const {
    const std::int64_t ranks = comm::process_count();
    const std::int64_t end = std::min((step + 1) * ranks, std::ssize(remaining_.batches));
    std::int64_t samples = 0;
    for (std::int64_t i = step * ranks; i < end; ++i) samples += std::ssize(remaining_.batches[i]);
    return samples;
  }

 private:
  Ints indices_of(std::int64_t batch) const {
    if (batch < std::ssize(remaining_.batches)) return remaining_.batches[batch];
    return {remaining_.batches.back().at(0)};
  }

  static std::int64_t own_batch(std::int64_t step) {
    return step * comm::process_count() + comm::process_rank();
  }

  io::DataLoader loader_;
  std::int64_t epoch_;
  RemainingBatches remaining_;
};

Epoch::Epoch(std::shared_ptr<const RankDataset> dataset, const io::LoaderOptions& options)
    : dataset_(std::move(dataset)),
      batches_(io::DataLoader(dataset_, {.seed = options.seed,
                                         .num_workers = options.num_workers,
                                         .prefetch_factor = options.prefetch_factor})
                   .epoch(0)) {}

std::int64_t Epoch::steps() const { return dataset_->size(); }

RankBatch Epoch::next() {
  std::optional<io::Fields> fields = batches_.next();
  if (!fields) fail("the loader has fewer batches than its size says");
  const std::int64_t step = step_++;
  return {std::move(*fields), dataset_->idle(step), dataset_->samples_of(step)};
}

RankBatch Epoch::next_with_common_shapes() {
  RankBatch batch = next();
  if (!has_other_ranks()) return batch;
  const std::set<std::int64_t> larger = larger_ranks(sizes_of_samples(batch.fields));
  if (!larger.empty()) batch.fields = dataset_->batch_padded_with(step_ - 1, larger);
  return batch;
}

io::DataLoader loader_of(const DataSource& data, const char* what,
                         const io::LoaderOptions& options) {
  if (!data.defined()) fail("{} is missing", what);
  return data.loader ? *data.loader : io::DataLoader(data.dataset, options);
}

io::DataLoader with_first_ranks_seed(const io::DataLoader& loader, std::uint64_t seed) {
  io::LoaderOptions options = loader.options();
  options.seed = from_first_rank(static_cast<std::int64_t>(seed));
  return io::DataLoader(loader.dataset(), options);
}

DistributedLoader::DistributedLoader(const io::DataLoader& loader, const char* what,
                                     io::DatasetPtr whole)
    : what_(what),
      loader_(with_first_ranks_seed(loader, loader.options().seed.value())),
      whole_(whole ? std::move(whole) : loader.dataset()) {
  if (has_other_ranks()) expect_same_data_on_all_ranks();
  if (steps() == 0) {
    fail("{} gives no batch: it has {} samples{}", what, loader_.dataset()->size(),
         loader_.options().drop_last ? ", and drop_last is on" : "");
  }
}

void DistributedLoader::expect_same_data_on_all_ranks() const {
  constexpr const char* kAdvice = "Give each rank all of the data: a Model takes its own share";
  expect_ranks_agree(
      fmt::format("{} {} {}", what_, loader_.dataset()->size(), loader_.size()),
      fmt::format("the ranks differ in {}, or in its batch size. {}", what_, kAdvice));
  std::vector<Ints> all;
  for (const auto& theirs :
       gather_from_ranks({Tensor({std::ssize(fingerprint())}, fingerprint())})) {
    all.push_back(theirs.front().to_vector<std::int64_t>());
  }
  for (std::size_t rank = 1; rank < all.size(); ++rank) {
    if (io::may_be_same_data(all.front(), all[rank])) continue;
    fail("the ranks differ in {}: rank {} has other samples than rank 0. {}", what_, rank, kAdvice);
  }
}

const Ints& DistributedLoader::fingerprint() const {
  if (fingerprint_.empty()) fingerprint_ = io::fingerprint(*whole_);
  return fingerprint_;
}

std::int64_t DistributedLoader::steps() const {
  return steps_for(loader_.size(), loader_.options().drop_last);
}

std::int64_t DistributedLoader::steps_left(std::int64_t epoch, std::int64_t first_sample) const {
  return steps_for(std::ssize(remaining_batches(loader_, epoch, first_sample).batches),
                   loader_.options().drop_last);
}

Epoch DistributedLoader::epoch(std::int64_t epoch, std::int64_t first_sample) const {
  RemainingBatches remaining = remaining_batches(loader_, epoch, first_sample);
  if (has_other_ranks()) {
    expect_ranks_agree(bytes_of(remaining.batches),
                       fmt::format("the ranks cut {} into different batches. A batch sampler must "
                                   "give the same ones on every rank: a Model takes its own share",
                                   what_));
  }
  return {std::make_shared<Epoch::RankDataset>(loader_, epoch, std::move(remaining)),
          loader_.options()};
}

}  // namespace oarlock::train
