#pragma once

#include <optional>
#include <string>

#include "ir/sub_axis.h"
#include "passes/sharding/sharding.h"

namespace oarlock::passes {

/// How one axis of a value is divided among the replicas. The axis runs over [outer, samples,
/// inner] in row-major order, and each replica has a contiguous range of the samples. So a [T, B]
/// value can stay sharded when it is flattened.
struct BatchSplit {
  std::int64_t axis = 0;
  /// The symbol of the whole batch's size.
  std::string symbol;
  Dim outer = 1;
  Dim inner = 1;

  BatchSplit on(std::int64_t other_axis) const { return {other_axis, symbol, outer, inner}; }
  Dim batch() const { return Dim::symbol(symbol); }
  Dim local_batch() const { return Dim::symbol(local_symbol(symbol)); }
  Dim offset() const { return Dim::symbol(offset_symbol(symbol)); }
  /// The shape of a replica's shard, given the whole shape.
  Shape local(Shape shape) const;
  /// The row-major position of a shard's first element, if the shard is contiguous in the whole.
  std::optional<Dim> first_position(const Shape& shape) const;
  /// The same division of the elements under another shape, if one axis of that holds the samples.
  std::optional<BatchSplit> reshaped(const Shape& from, const Shape& to) const;

  friend bool operator==(const BatchSplit&, const BatchSplit&) = default;
};

/// `size` for each sample of the batch `symbol`, if it is in proportion to the batch.
std::optional<Dim> per_sample(const Dim& size, const std::string& symbol);

}  // namespace oarlock::passes
