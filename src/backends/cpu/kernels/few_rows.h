#pragma once

#include <cstdint>

#include "backends/cpu/kernels/gemm.h"

// A product of a few rows, as in generating text, takes as long as reading B does. If B's columns
// are dense, it is read once as a stream, widened in registers, and never packed.
namespace oarlock::cpu {

inline constexpr std::int64_t kFewRows = 8;
/// Any longer rows of A would not stay in the cache.
inline constexpr std::int64_t kMostFewRowsDepth = 32768;

/// Whether `multiply_few_rows` is the best way to compute the product.
bool has_few_rows(const Gemm& product);

/// On the calling thread, for a float32 A. A result's bits depend only on its row of A and its
/// column of B.
void multiply_few_rows(const Gemm& product);

}  // namespace oarlock::cpu
