#pragma once

#include <string_view>

#include "ir/op.h"

/// What convolution and pooling share: windows that slide over two axes. A 1-D op runs as a 2-D one
/// of height 1.
namespace oarlock::ops {

/// Refuses a spatial size, a stride or a padding that is far beyond any real one. Planning makes
/// tables along these axes before the step's memory is counted.
void check_window_size(const Dim& size, const char* what);

/// An attribute that has a value for the height and one for the width, each at least `least`.
const Shape& window_attr(ir::Inference& op, const char* key, std::int64_t least);

/// Reads a builder's options for `x`, which is [N, C, L] or [N, C, H, W].
class WindowOptions {
 public:
  WindowOptions(std::string_view op, Variable x);

  /// `given` has one value for all spatial axes or one for each, none below `least`. A 1-D op's
  /// height gets `least`.
  Shape per_axis(const char* what, const Shape& given, std::int64_t least) const;
  Shape per_axis(const char* what, const Ints& given, std::int64_t least) const;

  struct Pads {
    Shape before;
    Shape after;
  };
  /// Refuses any padding where `same` is to decide it.
  Pads pads(const Ints& padding, bool same) const;
  /// The padding with which the output's size is the input's over the stride, rounded up.
  Pads same_pads(const Shape& extents, const Shape& strides) const;

  /// To and from two spatial axes.
  Variable to_2d(const Variable& value) const;
  Variable from_2d(const Variable& value) const;

 private:
  std::string_view op_;
  Variable x_;
  std::size_t axes_;
};

}  // namespace oarlock::ops
