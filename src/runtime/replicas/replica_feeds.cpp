#include "runtime/replicas/replica_feeds.h"

#include <algorithm>
#include <string_view>

#include "base/error.h"
#include "base/ints.h"
#include "base/parallel.h"
#include "passes/sharding/sharding.h"

namespace oarlock::runtime {
namespace {

using BatchAxis = passes::Sharding::BatchAxis;

const BatchAxis* batch_axis_of(const Compilation& compilation, const FeedSpec& feed) {
  const auto found = compilation.sharding->feeds.find(feed.name);
  return found == compilation.sharding->feeds.end() ? nullptr : &found->second;
}

// The first replicas get the samples that are left over, so rank 0 has one if any has.
Range samples_of(std::int64_t count, int replica, int replicas) {
  const auto start = [&](std::int64_t i) {
    return i * (count / replicas) + std::min(i, count % replicas);
  };
  return {start(replica), start(replica + 1)};
}

// A tensor as rows of bytes, each of which runs through the axis once.
struct Rows {
  Rows(const Tensor& tensor, std::int64_t axis)
      : data(static_cast<std::byte*>(tensor.data())),
        count(element_count(Ints(tensor.shape().begin(), tensor.shape().begin() + axis))),
        sample_bytes(element_count(Ints(tensor.shape().begin() + axis + 1, tensor.shape().end())) *
                     static_cast<std::int64_t>(size_of(tensor.dtype()))),
        row_bytes(sample_bytes * tensor.shape()[axis]) {}

  std::byte* at(std::int64_t row, std::int64_t sample) const {
    return data + row * row_bytes + sample * sample_bytes;
  }

  std::byte* data;
  std::int64_t count;
  std::int64_t sample_bytes;
  std::int64_t row_bytes;
};

Tensor part_of(const Tensor& whole, std::int64_t axis, Range samples) {
  Ints shape = whole.shape();
  shape[axis] = samples.size();
  const Rows from(whole, axis);
  if (from.count == 1) return Tensor::borrow(from.at(0, samples.begin), shape, whole.dtype());
  Tensor part = Tensor::uninitialized(shape, whole.dtype());
  const Rows to(part, axis);
  for (std::int64_t row = 0; row < to.count; ++row)
    std::copy_n(from.at(row, samples.begin), to.row_bytes, to.at(row, 0));
  return part;
}

void check_shapes(const Compilation& compilation, const FeedShapes& shapes) {
  require_needed_feeds(compilation.feeds, shapes);
  const Sizes fitting(compilation.feeds, shapes);
}

Feed needed_of(const Compilation& compilation, const Feed& feed) {
  check_shapes(compilation, compilation.feed_shapes(feed));
  Feed needed;
  for (const FeedSpec& spec : compilation.feeds) {
    if (spec.needed) needed[spec.name] = feed.at(spec.name);
  }
  return needed;
}

Ints common_shape(const FeedSpec& feed, const FeedShares& shares, std::size_t index) {
  const FeedShare& first = shares.front()[index];
  for (std::size_t rank = 1; rank < shares.size(); ++rank) {
    if (shares[rank][index].shape == first.shape && shares[rank][index].digest == first.digest)
      continue;
    refuse_feed(feed,
                fmt::format("replicas 0 and {} were given different values, but it has no "
                            "free batch size to join them along; declare its first size as -1",
                            rank));
  }
  return first.shape;
}

// The other sizes of a replica without samples do not count.
Ints joined_shape(const FeedSpec& feed, const FeedShares& shares, std::size_t index,
                  std::int64_t axis) {
  Ints whole;
  std::int64_t samples = 0;
  for (std::size_t rank = 0; rank < shares.size(); ++rank) {
    const Ints& shape = shares[rank][index].shape;
    if (samples == 0) whole = shape;
    whole[axis] = shape[axis];
    if (shape[axis] > 0 && shape != whole) {
      whole[axis] = samples;
      refuse_feed(feed, fmt::format("replica {} was given {} and those before it {}, which do not "
                                    "join along axis {}; pad all replicas' samples to one size",
                                    rank, to_string(shape), to_string(whole), axis));
    }
    samples += shape[axis];
  }
  whole[axis] = samples;
  return whole;
}

}  // namespace

std::vector<Feed> divide_feed(const Compilation& compilation, const ReplicaFeed& feed,
                              int replicas) {
  std::vector<Feed> feeds;
  if (const auto* each = std::get_if<std::vector<Feed>>(&feed)) {
    if (std::ssize(*each) != replicas)
      fail("a list of feeds needs one for each of the {} replicas, not {}", replicas, each->size());
    for (const Feed& own : *each) feeds.push_back(needed_of(compilation, own));
    return feeds;
  }
  feeds.assign(replicas, needed_of(compilation, std::get<Feed>(feed)));
  for (const auto& [name, batch] : compilation.sharding->feeds) {
    const Tensor& whole = std::get<Feed>(feed).at(name);
    for (int i = 0; i < replicas; ++i) {
      feeds[i][name] =
          part_of(whole, batch.axis, samples_of(whole.shape()[batch.axis], i, replicas));
    }
  }
  return feeds;
}

FeedShares shares_of(const Compilation& compilation, const std::vector<Feed>& feeds,
                     bool needs_digests) {
  FeedShares shares;
  for (const Feed& feed : feeds) {
    std::vector<FeedShare>& own = shares.emplace_back();
    for (const auto& [name, tensor] : feed) {
      own.push_back({tensor.shape()});
      if (!needs_digests || compilation.sharding->feeds.contains(name)) continue;
      const std::string_view bytes(static_cast<const char*>(tensor.data()), tensor.bytes());
      own.back().digest = static_cast<std::int64_t>(std::hash<std::string_view>()(bytes));
    }
  }
  return shares;
}

FeedShares shares_of(const Compilation& compilation, const std::map<std::string, Ints>& shapes,
                     int replicas) {
  check_shapes(compilation, compilation.feed_shapes(shapes));
  FeedShares shares(replicas);
  for (const FeedSpec& feed : compilation.feeds) {
    const BatchAxis* batch = batch_axis_of(compilation, feed);
    for (int i = 0; feed.needed && i < replicas; ++i) {
      Ints shape = shapes.at(feed.name);
      if (batch != nullptr) shape[batch->axis] = samples_of(shape[batch->axis], i, replicas).size();
      shares[i].push_back({shape});
    }
  }
  return shares;
}

void append_to(Ints& message, const FeedShares& shares) {
  message.push_back(std::ssize(shares));
  for (const std::vector<FeedShare>& replica : shares) {
    message.push_back(std::ssize(replica));
    for (const FeedShare& share : replica) {
      message.insert(message.end(), {share.digest, std::ssize(share.shape)});
      message.insert(message.end(), share.shape.begin(), share.shape.end());
    }
  }
}

void read_shares(std::span<const std::int64_t>& message, FeedShares& shares) {
  const auto next = [&] { return std::exchange(message, message.subspan(1)).front(); };
  for (std::int64_t replicas = next(); replicas > 0; --replicas) {
    for (FeedShare& share : shares.emplace_back(next())) {
      share.digest = next();
      share.shape.resize(next());
      std::ranges::generate(share.shape, next);
    }
  }
}

WholeBatch::WholeBatch(const Compilation& compilation, const FeedShares& shares) {
  std::string mismatch;
  std::size_t index = 0;
  for (const FeedSpec& feed : compilation.feeds) {
    std::optional<Ints>& shape = shapes_.emplace_back();
    if (!feed.needed) continue;
    if (const BatchAxis* batch = batch_axis_of(compilation, feed)) {
      shape = joined_shape(feed, shares, index, batch->axis);
      Ints samples;
      for (const auto& replica : shares) samples.push_back(replica[index].shape[batch->axis]);
      const Ints& known = samples_.emplace(batch->symbol, samples).first->second;
      if (known != samples) {
        mismatch = fmt::format(
            "the replicas were given {} samples of the feed '{}', but {} of "
            "another that belongs to the same batch",
            to_string(samples), feed.name, to_string(known));
      }
    } else {
      shape = common_shape(feed, shares, index);
    }
    ++index;
  }
  if (mismatch.empty()) return;
  // If the totals differ too, the op that needs them to be equal gives the better message.
  compilation.assumptions.check(compilation.sizes_of(shapes(), samples_, 0));
  fail("{}", mismatch);
}

FeedShapes WholeBatch::shapes() const {
  FeedShapes shapes;
  for (const std::optional<Ints>& shape : shapes_) shapes.push_back(shape ? &*shape : nullptr);
  return shapes;
}

Tensor joined(const std::vector<Tensor>& parts, std::int64_t axis) {
  Ints shape = parts.front().shape();
  shape[axis] = 0;
  for (const Tensor& part : parts) shape[axis] += part.shape()[axis];
  Tensor whole = Tensor::uninitialized(shape, parts.front().dtype());
  const Rows to(whole, axis);
  std::int64_t sample = 0;
  for (const Tensor& part : parts) {
    const Rows from(part, axis);
    for (std::int64_t row = 0; row < from.count; ++row)
      std::copy_n(from.at(row, 0), from.row_bytes, to.at(row, sample));
    sample += part.shape()[axis];
  }
  return whole;
}

}  // namespace oarlock::runtime
