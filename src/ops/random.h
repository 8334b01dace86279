#pragma once

#include "base/philox.h"
#include "ir/op.h"

namespace oarlock::ops {

// A draw is `uniform_at` (base/philox.h) of the element's row-major position. Its key comes from
// the attributes seed and stream, and from `step`, an int64 scalar input. On a replica's shard,
// the attribute "first" is the position of element 0 in the whole batch.

/// uniform(step) {shape, dtype, seed, stream}: in [0, 1).
extern const ir::OpDef kUniform;
/// dropout(x, step) {rate, seed, stream, training}: x / (1 - rate) where the draw is at least
/// `keep_threshold(rate)`, and 0 elsewhere. Just `x` when not training. The rate is in [0, 1].
extern const ir::OpDef kDropout;

void check_dropout_rate(double rate);

/// What a new random op needs: the current program's step, and a stream that no other op has.
struct Draw {
  Variable step;
  ir::Attrs attrs;
};
Draw new_draw();

/// That of the latest `seed()`.
std::uint64_t current_seed();
/// Numbers the draws that no program makes, from 0 after each `seed()`.
std::uint64_t next_host_draw();

std::uint64_t first_position(const ir::Attrs& attrs);
RandomKey random_key(const ir::Attrs& attrs, std::int64_t step);

}  // namespace oarlock::ops
