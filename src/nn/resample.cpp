#include "oarlock/nn/resample.h"

#include <cmath>

#include "base/error.h"
#include "base/ints.h"
#include "nn/operands.h"

namespace oarlock::nn::functional {
namespace {

struct Fraction {
  Dim numerator;
  Dim denominator;
};

/// The simplest fraction that `value` may be a rounding of. With 0.7 as 7/10, ten elements give
/// seven, and no position falls on the wrong side of an element by a rounding error.
Fraction simplest_fraction(double value) {
  constexpr double kFloatPrecision = 1e-7;
  std::int64_t numerator = 1;
  std::int64_t denominator = 0;
  std::int64_t previous_numerator = 0;
  std::int64_t previous_denominator = 1;
  // The convergents of its continued fraction.
  for (double rest = value;; rest = 1 / (rest - std::floor(rest))) {
    const auto whole = static_cast<std::int64_t>(rest);
    previous_numerator = std::exchange(numerator, whole * numerator + previous_numerator);
    previous_denominator = std::exchange(denominator, whole * denominator + previous_denominator);
    const double reached = static_cast<double>(numerator) / static_cast<double>(denominator);
    if (std::abs(reached - value) <= value * kFloatPrecision) return {numerator, denominator};
  }
}

/// How one axis is resized: `step` is the distance in the input between two outputs.
struct Resize {
  Dim in;
  Dim out;
  Fraction step;
};

Resize resize_of(const Variable& x, std::int64_t axis, const InterpolateOptions& options) {
  const auto for_axis = [&](const auto& list) { return list[list.size() == 1 ? 0 : axis - 2]; };
  Resize resize{.in = x.dim(axis)};
  if (options.size.empty()) {
    const double factor = for_axis(options.scale_factor);
    if (!(factor >= 1e-6 && factor <= 1e6)) {
      ir::refuse("interpolate", {x}, "the scale factor {} is not between 1e-6 and 1e6", factor);
    }
    const Fraction scale = simplest_fraction(factor);
    resize.out = resize.in * scale.numerator / scale.denominator;
    resize.step = {scale.denominator, scale.numerator};
  } else {
    resize.out = for_axis(options.size);
    resize.step = {resize.in, resize.out};
  }
  if (resize.out.is_known() && resize.out.value() < 1) {
    ir::refuse("interpolate", {x}, "axis {} would have size {}", axis, resize.out.value());
  }
  if (options.align_corners) resize.step = {resize.in - 1, max(resize.out - 1, Dim(1))};
  return resize;
}

Variable resize_axis(const Variable& x, std::int64_t axis, const InterpolateOptions& options) {
  const auto [in, out, step] = resize_of(x, axis, options);
  if (in == out && step.numerator == step.denominator) return x;

  // Positions in the input are whole numbers of 1 / unit, so they are exact.
  const Dim unit = step.denominator * 2;
  const Dim last = in - 1;
  Variable position = arange(out) * (step.numerator * 2);
  if (options.mode == Interpolation::nearest) {
    if (options.align_corners) position = position + step.denominator;
    return gather(x, minimum(floor_divide(position, unit), last), axis);
  }
  if (!options.align_corners && options.align_mode == 0) {
    position = maximum(position + (step.numerator - step.denominator), 0);
  }
  const Variable below = floor_divide(position, unit);
  const Variable share =
      along_axis(cast(position - below * unit, x.dtype()) / unit, axis, x.rank());
  return gather(x, minimum(below, last), axis) * (1 - share) +
         gather(x, minimum(below + 1, last), axis) * share;
}

Variable pad_axis(const Variable& x, std::int64_t axis, std::int64_t before, std::int64_t after,
                  PadMode mode) {
  if (before == 0 && after == 0) return x;
  const Dim size = x.dim(axis);
  const std::int64_t widest = std::max(before, after);
  const std::int64_t needed = mode == PadMode::reflect ? widest + 1 : 1;
  if (size.is_known() && size.value() < needed) {
    ir::refuse("pad", {x}, "axis {} is too short to be padded by {} in this mode", axis, widest);
  }
  const Variable position = arange(size + before + after) - before;
  const Dim last = size - 1;
  if (mode == PadMode::circular) return gather(x, remainder(position, size), axis);
  if (mode == PadMode::replicate) return gather(x, minimum(maximum(position, 0), last), axis);
  // Where a symbolic size turns out too short, this index is negative, which stops the run.
  return gather(x, last - abs(last - abs(position)), axis);
}

}  // namespace

Variable interpolate(const Operand& x, const InterpolateOptions& options) {
  Variable result = x.variable();
  const std::int64_t axes = result.rank() - 2;
  const auto refuse = [&](std::string_view why) { ir::refuse("interpolate", {result}, "{}", why); };
  if (axes < 1) refuse("the input must be [N, C] and at least one more axis");
  if (options.mode != Interpolation::nearest) {
    expect_spatial_axes("interpolate", result, options.mode == Interpolation::linear ? 1 : 2);
    if (!is_floating(result.dtype())) refuse("linear interpolation needs floats");
  }
  if (options.size.empty() == options.scale_factor.empty()) {
    refuse("give either size or scale_factor");
  }
  const auto given = std::ssize(options.size) + std::ssize(options.scale_factor);
  if (given != 1 && given != axes) refuse("give one size or scale, or one for each spatial axis");
  if (options.align_mode != 0 && options.align_mode != 1) refuse("align_mode must be 0 or 1");
  // The last axis goes first, while there is least to move: its gather cannot copy whole rows.
  for (std::int64_t axis = axes + 1; axis >= 2; --axis) result = resize_axis(result, axis, options);
  return result;
}

Variable pad(const Operand& x, const Ints& padding, PadMode mode, double value) {
  Variable result = x.variable();
  const std::int64_t rank = result.rank();
  const std::int64_t pairs = std::ssize(padding) / 2;
  if (padding.size() % 2 != 0 || pairs > rank) {
    ir::refuse("pad", {result}, "{} is not a list of pairs for its axes",
               oarlock::to_string(padding));
  }
  Shape before(rank, 0);
  Shape after(rank, 0);
  for (std::int64_t pair = 0; pair < pairs; ++pair) {
    const std::int64_t axis = mode == PadMode::constant && pairs == rank ? pair : rank - 1 - pair;
    const std::int64_t first = padding[2 * pair];
    const std::int64_t second = padding[2 * pair + 1];
    if (first < 0 || second < 0) ir::refuse("pad", {result}, "padding cannot be negative");
    before[axis] = first;
    after[axis] = second;
    if (mode != PadMode::constant) result = pad_axis(result, axis, first, second, mode);
  }
  return mode == PadMode::constant ? oarlock::pad(result, before, after, value) : result;
}

}  // namespace oarlock::nn::functional

namespace oarlock::nn {
namespace {

Lambda pad_layer(const char* kind, std::int64_t axes, Ints padding, PadMode mode, double value) {
  if (padding.size() == 1) padding = Ints(2 * axes, padding.front());
  if (std::ssize(padding) != 2 * axes) {
    fail("{}: the padding needs 1 or {} numbers, not {}", kind, 2 * axes, padding.size());
  }
  return {kind, [=](const Variable& x) {
            expect_spatial_axes(kind, x, axes);
            return functional::pad(x, padding, mode, value);
          }};
}

}  // namespace

Lambda Upsample(const InterpolateOptions& options) {
  return {"Upsample", [options](const Variable& x) { return functional::interpolate(x, options); }};
}

Lambda Pad1D(const Ints& padding, PadMode mode, double value) {
  return pad_layer("Pad1D", 1, padding, mode, value);
}

Lambda Pad2D(const Ints& padding, PadMode mode, double value) {
  return pad_layer("Pad2D", 2, padding, mode, value);
}

}  // namespace oarlock::nn
