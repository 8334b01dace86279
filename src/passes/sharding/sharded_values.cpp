#include "passes/sharding/sharded_values.h"

#include "ir/builder.h"
#include "oarlock/ops.h"
#include "ops/exchange.h"
#include "ops/movement.h"
#include "ops/source.h"

namespace oarlock::passes {
namespace {

using ir::kNone;
using ir::ValueId;

// A shape in which the samples have an axis of their own, and where a replica's lie in it.
struct SampleAxis {
  SampleAxis(const BatchSplit& split, const Shape& shape) : whole(shape) {
    std::int64_t axis = split.axis;
    whole[axis] = split.batch();
    if (split.inner != 1) whole.insert(whole.begin() + axis + 1, split.inner);
    if (split.outer != 1) whole.insert(whole.begin() + axis++, split.outer);
    local = whole;
    local[axis] = split.local_batch();
    Shape starts(whole.size(), 0);
    starts[axis] = split.offset();
    place = {{"starts", starts}, {"steps", Ints(whole.size(), 1)}};
  }

  Shape whole;
  Shape local;
  ir::Attrs place;
};

Variable summed_over_replicas(const Variable& x) {
  DType sent = x.dtype();
  if (size_of(sent) < size_of(float32)) sent = is_floating(sent) ? float32 : int32;
  return cast(ir::emit(ops::kAllReduce, {cast(x, sent)}), x.dtype());
}

}  // namespace

// Each replica puts its samples among zeros, and the sum has them all.
Variable gathered(const Variable& shard, const BatchSplit& split, const Shape& whole) {
  const SampleAxis samples(split, whole);
  const Variable padded =
      ir::emit(ops::kPad, {ops::reshape_to(shard, samples.local)},
               samples.place.with({"shape", samples.whole}).with({"value", 0.0}));
  return ops::reshape_to(summed_over_replicas(padded), whole);
}

Variable sliced(const Variable& whole, const BatchSplit& split) {
  const SampleAxis samples(split, whole.shape());
  const Variable own = ir::emit(ops::kSlice, {ops::reshape_to(whole, samples.whole)},
                                samples.place.with({"shape", samples.local}));
  return ops::reshape_to(own, split.local(whole.shape()));
}

ShardedValues::ShardedValues(ir::Graph& graph) : graph_(graph), values_(graph.values.size()) {
  for (const ir::Value& value : graph.values) types_.push_back(value.type);
}

ir::Types ShardedValues::types(const ir::ValueIds& values) const {
  ir::Types result;
  for (const ValueId value : values) result.push_back(types_[value]);
  return result;
}

ValueId ShardedValues::as_replicated(ValueId value) {
  ShardedValue& held = values_[value];
  if (held.replicated != kNone) return held.replicated;
  if (held.partial == kNone && !held.is_sharded) {
    ir::refuse("batch_norm", {variable(held.per_replica)},
               "its statistics are used outside it, as in a second-order gradient, but each "
               "replica has its own; turn on sync_batch_norm");
  }
  if (held.is_sharded) ++gather_count_;
  const Variable whole = held.is_sharded ? gathered(variable(held.shards.front().second),
                                                    held.split(), types_[value].shape)
                                         : summed_over_replicas(variable(held.partial));
  return held.replicated = ir::Access::id(whole);
}

ValueId ShardedValues::as_partial(ValueId value) {
  ShardedValue& held = values_[value];
  if (held.partial != kNone) return held.partial;
  const ValueId whole = as_replicated(value);
  if (ops::is_filled_with(graph_, whole, 0)) return whole;
  const Variable is_first = ops::scalar(Dim::symbol(kIsFirstSymbol), boolean);
  return held.partial = ir::Access::id(where(is_first, variable(whole), 0));
}

ValueId ShardedValues::as_shard(ValueId value, const BatchSplit& split) {
  ShardedValue& held = values_[value];
  for (const auto& [known, shard] : held.shards) {
    if (known == split) return shard;
  }
  const Variable shard = sliced(variable(as_replicated(value)), split);
  return held.shards.emplace_back(split, ir::Access::id(shard)).second;
}

void ShardedValues::set_shard(ValueId value, const BatchSplit& split, ValueId held) {
  graph_.values[held].type.shape = split.local(types_[value].shape);
  values_[value].shards = {{split, held}};
  values_[value].is_sharded = true;
}

}  // namespace oarlock::passes
