#pragma once

#include <cstdint>
#include <span>

namespace oarlock::cpu {

/// The inputs that one output covers along one axis: at least one.
struct PoolWindow {
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::int64_t divisor = 1;  ///< this axis's factor of an average's divisor
};

/// Pooling of channels-last images. Padding, ceil mode and adaptive sizes are all in the windows.
struct Pool {
  std::int64_t images = 0;
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::int64_t channels = 0;
  std::span<const PoolWindow> rows;  ///< one for each row of the output
  std::span<const PoolWindow> columns;
};

/// `positions` gets h * width + w of each window's first maximum, or of its first NaN. It may be
/// null.
void max_pool(const Pool& op, const float* x, float* y, std::int32_t* positions, int threads);
void max_pool_backward(const Pool& op, const float* dy, const std::int32_t* positions, float* dx,
                       int threads);

void average_pool(const Pool& op, const float* x, float* y, int threads);
void average_pool_backward(const Pool& op, const float* dy, float* dx, int threads);

}  // namespace oarlock::cpu
