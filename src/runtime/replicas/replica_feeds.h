#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "oarlock/data_parallel.h"
#include "runtime/compilation.h"

/// Divides a batch among replicas, and works out from all their shares what the whole batch is.
namespace oarlock::runtime {

/// What a replica was given of one feed. The others learn it before each step.
struct FeedShare {
  Ints shape;
  /// Of the contents, for a feed that is not split and so must be the same everywhere.
  std::int64_t digest = 0;
};

/// For each replica, its share of each needed feed, in the order of the compilation's feeds.
using FeedShares = std::vector<std::vector<FeedShare>>;

/// The needed feeds of each of this process's replicas. It refuses what a plain program would.
std::vector<Feed> divide_feed(const Compilation& compilation, const ReplicaFeed& feed,
                              int replicas);
FeedShares shares_of(const Compilation& compilation, const std::vector<Feed>& feeds,
                     bool needs_digests);
/// The shares that feeds of these shapes would give.
FeedShares shares_of(const Compilation& compilation, const std::map<std::string, Ints>& shapes,
                     int replicas);

void append_to(Ints& message, const FeedShares& shares);
/// Appends the shares of one more process, and takes them off the front of `message`.
void read_shares(std::span<const std::int64_t>& message, FeedShares& shares);

/// The whole batch, and who has which samples of it.
class WholeBatch {
 public:
  /// Takes the shares of all replicas, and refuses those that do not join to one batch.
  WholeBatch(const Compilation& compilation, const FeedShares& shares);

  /// For each of the compilation's feeds. They point into this object.
  FeedShapes shapes() const;
  const SampleCounts& samples() const { return samples_; }

 private:
  std::vector<std::optional<Ints>> shapes_;
  SampleCounts samples_;
};

/// The parts, end to end along `axis`.
Tensor joined(const std::vector<Tensor>& parts, std::int64_t axis);

}  // namespace oarlock::runtime
