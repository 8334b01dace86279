#pragma once

#include <cstdint>
#include <optional>

#include "backends/cpu/kernels/clip.h"

// Batch norm of dense channels-last matrices, in parts that a fused kernel can recombine.
namespace oarlock::cpu {

/// (x - mean) * inverse_std * scale + bias, with one value of each for a channel. The
/// statistics may be the batch's or the running ones.
struct Normalization {
  const float* mean = nullptr;
  const float* inverse_std = nullptr;
  const float* scale = nullptr;
  const float* bias = nullptr;  ///< a gradient needs it only to recompute a clip
};

/// Restates `norm` as x * factor + shift. A kernel that applies this as one multiply-add gets the
/// bits of `batch_norm`.
void fold_normalization(const Normalization& norm, std::int64_t channels, float* factor,
                        float* shift);

/// y = clip(norm(x) + residual_norm(residual)); all but norm(x) is optional.
struct BatchNorm {
  std::int64_t rows = 0;
  std::int64_t channels = 0;
  const float* x = nullptr;
  Normalization norm;
  const float* residual = nullptr;
  std::optional<Normalization> residual_norm;
  std::optional<Clip> clip;
};

/// Enough for any function here.
std::int64_t batch_norm_scratch_bytes(std::int64_t channels, int threads);

/// The mean and the biased variance of each channel, in one sweep.
void batch_statistics(std::int64_t rows, std::int64_t channels, const float* x, float* mean,
                      float* variance, void* scratch, int threads);

/// `y` may be `x` or the residual.
void batch_norm(const BatchNorm& op, float* y, void* scratch, int threads);

/// The gradient takes two sweeps, since that of `x` needs the sums over the whole batch.
struct BatchNormBackward {
  std::int64_t rows = 0;
  std::int64_t channels = 0;
  const float* dy = nullptr;
  const float* x = nullptr;
  Normalization norm;
  std::optional<Clip> clip;
  /// For a clip after a residual, the result. Without one, it is recomputed from `x`.
  const float* y = nullptr;
  /// Needed with `y`: gets `dy` behind the clip, and may be `dy` or `y`. That is the gradient of a
  /// plain residual, and the `dy` of a residual's own batch norm.
  float* dresidual = nullptr;
  /// Only with `y`: a second term of `dy`.
  const float* more_dy = nullptr;
};

/// The first sweep. It writes `dresidual` too.
void batch_norm_parameter_gradients(const BatchNormBackward& op, float* dscale, float* dbias,
                                    void* scratch, int threads);

/// The results of the first sweep.
struct BatchGradients {
  const float* dscale = nullptr;
  const float* dbias = nullptr;
};

/// The second sweep. Without `batch` the statistics are constants, as in evaluation. `dx` may be
/// `dy` or `x`.
void batch_norm_input_gradient(const BatchNormBackward& op, std::optional<BatchGradients> batch,
                               float* dx, void* scratch, int threads);

}  // namespace oarlock::cpu
