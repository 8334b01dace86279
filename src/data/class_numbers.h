#pragma once

#include <optional>
#include <string>
#include <vector>

#include "oarlock/tensor.h"

/// Classes whose names are numbers: folders `1` and `2`, or the labels -1 and 1 of a table.
namespace oarlock::io {

/// The label that `cross_entropy` skips.
inline constexpr double kIgnoredLabel = -100;

std::optional<std::int64_t> number_named(const std::string& name);

/// The classes' numbers. Empty unless all have one, and some class stands at another position.
Ints displaced_numbers(const std::vector<std::string>& classes);

/// For each label, its position among `numbers`, as int64.
Tensor positions_among(const Ints& numbers, const Tensor& labels);

}  // namespace oarlock::io
