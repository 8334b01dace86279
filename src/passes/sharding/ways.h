#pragma once

#include <vector>

#include "ir/node.h"

namespace oarlock::passes {

// In place of an axis, how a replica holds an operand that is not split.
/// All of it.
inline constexpr std::int64_t kWhole = -1;
/// A term: the replicas' values add up to it.
inline constexpr std::int64_t kPart = -2;
/// A statistic of the replica's own samples, which has no value for the whole batch.
inline constexpr std::int64_t kOwn = -3;

/// How an op can run on each replica alone: the axis along which each input and output is split.
struct Way {
  Ints inputs;
  Ints outputs;
};

/// The ways in which the op needs no other replica's samples. Reshapes are not covered, and an op
/// that has no rule has no way.
std::vector<Way> ways_to_split(const ir::Node& node, const ir::Types& in, const ir::Types& out);

/// The ways in which the op is linear, so that terms of its inputs give terms of its outputs.
std::vector<Way> ways_to_add_up(const ir::Node& node, const ir::Types& in, const ir::Types& out);

}  // namespace oarlock::passes
