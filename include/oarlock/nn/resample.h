#pragma once

#include <cstdint>
#include <vector>

#include "oarlock/nn/layer.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock::nn {

/// `linear` is for signals and `bilinear` for images.
enum class Interpolation : std::uint8_t { nearest, linear, bilinear };

/// Give `size` or `scale_factor`, with one number for all spatial axes or one for each.
struct InterpolateOptions {
  Shape size{};
  /// The output's size is the input's times this, rounded down.
  std::vector<double> scale_factor{};
  Interpolation mode = Interpolation::nearest;
  /// Maps the first and last elements onto each other, instead of the outer edges.
  bool align_corners = false;
  /// Without `align_corners`: 0 samples at the centres of elements, and 1 at their starts.
  int align_mode = 0;
};

enum class PadMode : std::uint8_t { constant, reflect, replicate, circular };

namespace functional {

/// Resizes the axes after the first two.
Variable interpolate(const Operand& x, const InterpolateOptions& options);

/// `padding` has (before, after) for the last axis, then for the one before it, and so on. As in
/// Paddle, constant padding with a pair for every axis starts from the first axis instead.
Variable pad(const Operand& x, const Ints& padding, PadMode mode = PadMode::constant,
             double value = 0);

}  // namespace functional

Lambda Upsample(const InterpolateOptions& options);
/// One number, or (left, right).
Lambda Pad1D(const Ints& padding, PadMode mode = PadMode::constant, double value = 0);
/// One number, or (left, right, top, bottom).
Lambda Pad2D(const Ints& padding, PadMode mode = PadMode::constant, double value = 0);

}  // namespace oarlock::nn

OARLOCK_API_END
