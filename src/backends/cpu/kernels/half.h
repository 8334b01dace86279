#pragma once

#include <cstdint>

#include "oarlock/dtype.h"

// Conversions of runs of 16-bit floats. They give the same bits as `Half` does one at a time.
namespace oarlock::cpu {

void convert(const float* from, BFloat16* to, std::int64_t count);
void convert(const float* from, Float16* to, std::int64_t count);
void convert(const BFloat16* from, float* to, std::int64_t count);
void convert(const Float16* from, float* to, std::int64_t count);

/// Widens `runs` runs of `length` values of a 16-bit dtype. The strides lead from run to run.
void widen_runs(DType dtype, const void* from, std::int64_t from_stride, float* to,
                std::int64_t to_stride, std::int64_t runs, std::int64_t length);

/// To the nearest values of a 16-bit dtype. `to` may be `from`.
void round_to(DType dtype, const float* from, float* to, std::int64_t count);

}  // namespace oarlock::cpu
