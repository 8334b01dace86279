#pragma once

#include <cstdint>
#include <string_view>

#include "ir/builder.h"
#include "oarlock/ops.h"

namespace oarlock::nn {

/// An operand that is left out if the parameter is undefined.
inline Operand if_defined(const Parameter& parameter) {
  return parameter.defined() ? Operand(parameter) : Operand();
}

/// Refuses all but [N, C] and this many more axes.
inline void expect_spatial_axes(std::string_view op, const Variable& x, std::int64_t axes) {
  if (x.rank() != axes + 2) {
    ir::refuse(op, {x}, "the input must be {}", axes == 1 ? "[N, C, L]" : "[N, C, H, W]");
  }
}

/// `vector` shaped to broadcast along `axis` of a tensor of this rank.
inline Variable along_axis(const Variable& vector, std::int64_t axis, std::int64_t rank) {
  Shape shape(rank - axis, 1);
  shape.front() = -1;
  return reshape(vector, shape);
}

}  // namespace oarlock::nn
