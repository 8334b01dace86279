#pragma once

#include <vector>

#include "passes/sharding/cut.h"

namespace oarlock::passes {

/// The value of shape `whole` that the replicas have shards of.
Variable gathered(const Variable& shard, const Cut& cut, const Shape& whole);
/// This replica's shard.
Variable sliced(const Variable& whole, const Cut& cut);

/// How a replica holds one value of the whole step. It may hold it in several ways.
struct Holding {
  ir::ValueId whole = ir::kNone;
  ir::ValueId part = ir::kNone;
  ir::ValueId own = ir::kNone;
  /// The first is the one that is computed; any others are sliced from `whole`.
  std::vector<std::pair<Cut, ir::ValueId>> shards;
  bool is_split = false;

  const Cut& cut() const { return shards.front().first; }
  bool is_only_part() const { return whole == ir::kNone && part != ir::kNone; }
};

/// The holdings of a graph's values. It adds the nodes that change one way into another.
class Holdings {
 public:
  explicit Holdings(ir::Graph& graph);

  Holding& operator[](ir::ValueId value) { return holdings_[value]; }
  /// In the whole step.
  const ir::Type& type(ir::ValueId value) const { return types_[value]; }
  ir::Types types(const ir::ValueIds& values) const;

  ir::ValueId as_whole(ir::ValueId value);
  ir::ValueId as_part(ir::ValueId value);
  ir::ValueId as_shard(ir::ValueId value, const Cut& cut);

  /// How many values have been gathered from their shards.
  std::int64_t gather_count() const { return gather_count_; }

  /// Notes that `held` is a replica's shard of `value`, and gives it the type of one.
  void set_shard(ir::ValueId value, const Cut& cut, ir::ValueId held);

 private:
  Variable variable(ir::ValueId value) const { return ir::Access::variable(graph_, value); }

  ir::Graph& graph_;
  ir::Types types_;
  std::vector<Holding> holdings_;
  std::int64_t gather_count_ = 0;
};

}  // namespace oarlock::passes
