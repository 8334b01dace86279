#pragma once

#include <cstdint>

#include "backends/cpu/kernels/factor.h"

namespace oarlock::cpu {

/// The cross-entropy of x · weightᵀ, and its gradients. The rows that have a label are taken in
/// chunks, and only one chunk's logits exist at a time.
struct LinearCrossEntropy {
  std::int64_t rows = 0;
  std::int64_t depth = 0;
  std::int64_t classes = 0;
  std::int64_t ignore_index = 0;
  const float* x = nullptr;              ///< [rows, depth]
  Factor weight;                         ///< [classes, depth]
  const std::int64_t* labels = nullptr;  ///< [rows]: each a class, or `ignore_index`
  const float* dlosses = nullptr;        ///< [rows]; null if no gradient is wanted
  std::int64_t dlosses_stride = 1;
  float* losses = nullptr;   ///< [rows]
  float* dx = nullptr;       ///< optional
  float* dweight = nullptr;  ///< optional
};

/// This reads only the sizes of `op`.
std::int64_t linear_cross_entropy_scratch_bytes(const LinearCrossEntropy& op, int threads);
void linear_cross_entropy(const LinearCrossEntropy& op, void* scratch, int threads);

}  // namespace oarlock::cpu
