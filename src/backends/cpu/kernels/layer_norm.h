#pragma once

#include <cstdint>

namespace oarlock::cpu {

/// Layer norm along each row of a dense matrix. Without a mean, it is RMS norm.
struct LayerNorm {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  float epsilon = 0;
  const float* x = nullptr;
  const float* scale = nullptr;  ///< [columns]
  const float* bias = nullptr;   ///< [columns]
  float* y = nullptr;            ///< may be `x`
  float* mean = nullptr;         ///< [rows]; null for RMS norm
  float* inverse_std = nullptr;  ///< [rows]
};

void layer_norm(const LayerNorm& op, int threads);

struct LayerNormBackward {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  const float* dy = nullptr;
  const float* x = nullptr;
  const float* scale = nullptr;
  const float* mean = nullptr;  ///< null for RMS norm
  const float* inverse_std = nullptr;
  float* dx = nullptr;  ///< may be `dy` or `x`
  float* dscale = nullptr;
  float* dbias = nullptr;
};

std::int64_t layer_norm_backward_scratch_bytes(std::int64_t columns, int threads);
void layer_norm_backward(const LayerNormBackward& op, void* scratch, int threads);

}  // namespace oarlock::cpu
