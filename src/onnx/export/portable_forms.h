#pragma once

#include "ir/op.h"

/// Ops in terms of others, for the cases where ONNX's op means something else or is missing. Each
/// function gives nothing if the node can be written as it is. It may leave out later outputs.
namespace oarlock::onnx::portable {

Variables attention(const ir::Call& op);
Variables cast(const ir::Call& op);
Variables conv(const ir::Call& op);
Variables conv_transpose(const ir::Call& op);
Variables floor_divide(const ir::Call& op);
Variables layer_norm(const ir::Call& op);
Variables log1p(const ir::Call& op);
Variables pad(const ir::Call& op);
Variables max_pool(const ir::Call& op);
Variables avg_pool(const ir::Call& op);
Variables scatter_add(const ir::Call& op);

/// The attributes of a pooling that ONNX can express.
struct Pooling {
  bool global = false;
  Ints kernel;
  Ints strides;
  /// Both fronts, then both backs.
  Ints pads;
  bool ceil_mode = false;
};
std::optional<Pooling> pooling_of(const ir::Attrs& attrs, bool average);

/// What a transposed convolution adds behind its last window.
Shape output_padding(const Shape& x, const Shape& w, const ir::Attrs& attrs);

}  // namespace oarlock::onnx::portable
