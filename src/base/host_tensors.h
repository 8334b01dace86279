#pragma once

#include "oarlock/tensor.h"

namespace oarlock {

/// A new tensor. `matrix` has two axes.
Tensor transposed(const Tensor& matrix);

bool same_bytes(const Tensor& a, const Tensor& b);

/// A 16-bit tensor in float32, and any other as it is.
inline Tensor widened(const Tensor& tensor) {
  return is_half(tensor.dtype()) ? tensor.converted(float32) : tensor;
}

}  // namespace oarlock
