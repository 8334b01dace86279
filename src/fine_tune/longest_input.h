#pragma once

#include <cstdint>
#include <vector>

#include "fine_tune/data_spec.h"

namespace oarlock::fine_tune {

/// Stands for no limit. A size that is its cube still fits an int64.
inline constexpr std::int64_t kAnyLength = 1 << 18;

/// What fills a made-up input: 1 for a mask, and otherwise 0 unless that is the id of padding.
double example_value(const InputSpec& input, const DataSpec& spec);

/// The greatest length up to `wanted` that the network takes for each free size but the batch's.
/// It runs nothing: the graph's ops state what they require of sizes, and what range each index
/// must lie in. A limit that it finds is real. One that it cannot see is refused by the run.
std::int64_t longest_input(const nn::Layer& network, const std::vector<InputSpec>& inputs,
                           const DataSpec& spec, std::int64_t wanted);

}  // namespace oarlock::fine_tune
