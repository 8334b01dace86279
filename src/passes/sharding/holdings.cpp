#include "passes/sharding/holdings.h"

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
  SampleAxis(const Cut& cut, const Shape& shape) : whole(shape) {
    std::int64_t axis = cut.axis;
    whole[axis] = cut.batch();
    if (cut.inner != 1) whole.insert(whole.begin() + axis + 1, cut.inner);
    if (cut.outer != 1) whole.insert(whole.begin() + axis++, cut.outer);
    local = whole;
    local[axis] = cut.local_batch();
    Shape starts(whole.size(), 0);
    starts[axis] = cut.offset();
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
Variable gathered(const Variable& shard, const Cut& cut, const Shape& whole) {
  const SampleAxis samples(cut, whole);
  const Variable padded =
      ir::emit(ops::kPad, {ops::reshape_to(shard, samples.local)},
               samples.place.with({"shape", samples.whole}).with({"value", 0.0}));
  return ops::reshape_to(summed_over_replicas(padded), whole);
}

Variable sliced(const Variable& whole, const Cut& cut) {
  const SampleAxis samples(cut, whole.shape());
  const Variable own = ir::emit(ops::kSlice, {ops::reshape_to(whole, samples.whole)},
                                samples.place.with({"shape", samples.local}));
  return ops::reshape_to(own, cut.local(whole.shape()));
}

Holdings::Holdings(ir::Graph& graph) : graph_(graph), holdings_(graph.values.size()) {
  for (const ir::Value& value : graph.values) types_.push_back(value.type);
}

ir::Types Holdings::types(const ir::ValueIds& values) const {
  ir::Types result;
  for (const ValueId value : values) result.push_back(types_[value]);
  return result;
}

ValueId Holdings::as_whole(ValueId value) {
  Holding& held = holdings_[value];
  if (held.whole != kNone) return held.whole;
  if (held.part == kNone && !held.is_split) {
    ir::refuse("batch_norm", {variable(held.own)},
               "its statistics are used outside it, as in a second-order gradient, but each "
               "replica has its own; turn on sync_batch_norm");
  }
  if (held.is_split) ++gather_count_;
  const Variable whole = held.is_split ? gathered(variable(held.shards.front().second), held.cut(),
                                                  types_[value].shape)
                                       : summed_over_replicas(variable(held.part));
  return held.whole = ir::Access::id(whole);
}

ValueId Holdings::as_part(ValueId value) {
  Holding& held = holdings_[value];
  if (held.part != kNone) return held.part;
  const ValueId whole = as_whole(value);
  if (ops::is_filled_with(graph_, whole, 0)) return whole;
  const Variable is_first = ops::scalar(Dim::symbol(kIsFirstSymbol), boolean);
  return held.part = ir::Access::id(where(is_first, variable(whole), 0));
}

ValueId Holdings::as_shard(ValueId value, const Cut& cut) {
  Holding& held = holdings_[value];
  for (const auto& [known, shard] : held.shards) {
    if (known == cut) return shard;
  }
  const Variable shard = sliced(variable(as_whole(value)), cut);
  return held.shards.emplace_back(cut, ir::Access::id(shard)).second;
}

void Holdings::set_shard(ValueId value, const Cut& cut, ValueId held) {
  graph_.values[held].type.shape = cut.local(types_[value].shape);
  holdings_[value].shards = {{cut, held}};
  holdings_[value].is_split = true;
}

}  // namespace oarlock::passes
