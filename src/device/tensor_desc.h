#pragma once

#include <cstdint>
#include <optional>

#include "oarlock/tensor.h"

namespace oarlock {

/// How a tensor lies in memory. Strides count elements; they may be zero (a broadcast) or negative
/// (a flip). The stride of an axis of size 1 means nothing, nor does any stride of an empty tensor.
struct TensorDesc {
  DType dtype = float32;
  Ints shape;
  Ints strides;

  static TensorDesc row_major(DType dtype, Ints shape);

  std::int64_t rank() const { return static_cast<std::int64_t>(shape.size()); }
  std::int64_t size() const;
  /// Of a dense tensor of this shape.
  std::int64_t bytes() const;

  /// The axes from the outermost in memory to the innermost. Broadcast axes and those of size 1
  /// keep their places.
  Ints axis_order() const;
  /// Whether the elements fill a block exactly, in any order of axes.
  bool is_dense() const;
  bool is_row_major() const;
  bool is_channels_last() const;

  /// Dense, with the axes in this order from the outermost.
  void set_order(const Ints& order);
  void set_row_major();
  /// Dense, with axis 1 innermost.
  void set_channels_last();

  /// The same elements under another shape, if strides can express that.
  std::optional<TensorDesc> reshaped(const Ints& new_shape) const;
  /// Stretched to `new_shape` by zero strides.
  TensorDesc broadcast_to(const Ints& new_shape) const;
};

/// Whether the two have one shape, and put each element at the same offset.
bool same_layout(const TensorDesc& a, const TensorDesc& b);

}  // namespace oarlock
