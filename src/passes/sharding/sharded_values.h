#pragma once

#include <vector>

#include "passes/sharding/batch_split.h"

namespace oarlock::passes {

/// An all-gather: joins the replicas' shards into the value of shape `whole`.
Variable gathered(const Variable& shard, const BatchSplit& split, const Shape& whole);
/// This replica's shard.
Variable sliced(const Variable& whole, const BatchSplit& split);

/// The forms in which a replica has one value of the whole step. It may have several at once.
struct ShardedValue {
  ir::ValueId replicated = ir::kNone;
  /// A partial sum: the replicas' values add up to the whole.
  ir::ValueId partial = ir::kNone;
  /// A statistic of the replica's own samples, which has no value for the whole batch.
  ir::ValueId per_replica = ir::kNone;
  /// If `is_sharded`, the first shard is computed directly. All others are sliced from
  /// `replicated`.
  std::vector<std::pair<BatchSplit, ir::ValueId>> shards;
  bool is_sharded = false;

  const BatchSplit& split() const { return shards.front().first; }
  bool is_only_partial() const { return replicated == ir::kNone && partial != ir::kNone; }
};

/// The forms of all of a graph's values. It adds the nodes that convert one form into another.
class ShardedValues {
 public:
  explicit ShardedValues(ir::Graph& graph);

  ShardedValue& operator[](ir::ValueId value) { return values_[value]; }
  /// The value's type in the step on the whole batch.
  const ir::Type& type(ir::ValueId value) const { return types_[value]; }
  ir::Types types(const ir::ValueIds& values) const;

  ir::ValueId as_replicated(ir::ValueId value);
  ir::ValueId as_partial(ir::ValueId value);
  ir::ValueId as_shard(ir::ValueId value, const BatchSplit& split);

  /// How many values have been gathered from their shards.
  std::int64_t gather_count() const { return gather_count_; }

  /// Notes that `held` is a replica's shard of `value`, and gives it the type of one.
  void set_shard(ir::ValueId value, const BatchSplit& split, ir::ValueId held);

 private:
  Variable variable(ir::ValueId value) const { return ir::Access::variable(graph_, value); }

  ir::Graph& graph_;
  ir::Types types_;
  std::vector<ShardedValue> values_;
  std::int64_t gather_count_ = 0;
};

}  // namespace oarlock::passes
