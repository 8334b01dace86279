#pragma once

#include <cstdint>
#include <string>

#include "oarlock/tensor.h"

namespace oarlock {

/// The most axes a tensor may have, so that kernels can index with fixed-size arrays.
inline constexpr int kMaxRank = 10;

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }

/// Size arithmetic that refuses to overflow.
std::int64_t checked_add(std::int64_t a, std::int64_t b);
std::int64_t checked_multiply(std::int64_t a, std::int64_t b);
std::int64_t element_count(const Ints& shape);

/// 0, 1, ..., count - 1.
Ints iota(std::int64_t count);

/// "[2, 3]".
std::string to_string(const Ints& values);

}  // namespace oarlock
