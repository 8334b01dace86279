#pragma once

#include <optional>
#include <string>
#include <vector>

#include "passes/sharding/sharding.h"

namespace oarlock::passes {

/// How one axis is divided. It runs over [outer, samples, inner], row-major, and a replica has its
/// own stretch of the samples. So [T, B] keeps its samples apart when it is flattened.
struct Cut {
  std::int64_t axis = 0;
  std::string symbol;
  Dim outer = 1;
  Dim inner = 1;

  Cut on(std::int64_t other_axis) const { return {other_axis, symbol, outer, inner}; }
  Dim batch() const { return Dim::symbol(symbol); }
  Dim local_batch() const { return Dim::symbol(local_symbol(symbol)); }
  Dim offset() const { return Dim::symbol(offset_symbol(symbol)); }
  /// A replica's shape, given the whole one.
  Shape local(Shape shape) const;
  /// The row-major position of a replica's first element, if its elements follow each other.
  std::optional<Dim> first_position(const Shape& shape) const;

  friend bool operator==(const Cut&, const Cut&) = default;
};

/// `a / b`, if the sizes' form shows that nothing remains.
std::optional<Dim> exact_quotient(const Dim& a, const Dim& b);

/// `size` for each sample of the batch `symbol`, if it is a multiple of the batch.
std::optional<Dim> per_sample(const Dim& size, const std::string& symbol);

/// The same division of the elements under another shape, if one axis of that holds it.
std::optional<Cut> reshaped(const Cut& cut, const Shape& from, const Shape& to);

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
