#pragma once

#include "backends/cpu/kernels/head_matrices.h"
#include "device/tensor_desc.h"

namespace oarlock::cpu {

template <class T>
HeadMatrices<T> matrices(const TensorDesc& desc, T* data = nullptr) {
  return {data, desc.strides[0], desc.strides[1], desc.strides[2], desc.strides[3]};
}

/// Puts the outer axes of `output` in the order of `input`'s, so that the transposes on both sides
/// of an attention stay views.
inline void follow_order(const TensorDesc& input, TensorDesc& output) {
  Ints order = input.axis_order();
  std::erase(order, 3);
  order.push_back(3);
  output.set_order(order);
}

}  // namespace oarlock::cpu
