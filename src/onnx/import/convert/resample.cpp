// Resize and GridSample: weighted sums of gathered neighbours.

#include <algorithm>
#include <cmath>

#include "base/ints.h"
#include "oarlock/ops.h"
#include "onnx/import/op.h"
#include "ops/movement.h"

namespace oarlock::onnx {
namespace {

Variable linear_weight(const Variable& distance) { return maximum(1 - abs(distance), 0); }

/// Keys's cubic convolution kernel.
Variable cubic_weight(const Variable& distance, double a) {
  const Variable d = abs(distance);
  const Variable near = (d * (a + 2) - (a + 3)) * d * d + 1;
  const Variable far = (((d - 5) * d + 8) * d - 4) * a;
  return where(d <= 1, near, where(d < 2, far, 0));
}

Variable clamped(const Variable& places, const Dim& size) {
  return minimum(maximum(cast(places, int64), 0), size - 1);
}

Variable real(const Dim& size) { return full({}, size); }

/// One axis of a Resize.
struct Stretch {
  std::int64_t axis = 0;
  Dim from;
  Dim to;
  /// None where it is `to / from`, and those are free.
  std::optional<double> scale;
  /// The scale is exactly `to / from`.
  bool by_size = false;
};

/// The scale as a fraction. One that is given as a float32 stands for the simple fraction which
/// rounds to it, as 0.6 does for 3/5.
Number exact_scale(const Stretch& stretch) {
  if (stretch.by_size) return {stretch.to, stretch.from};
  constexpr std::int64_t kFine = std::int64_t{1} << 30;
  const double scale = stretch.scale.value_or(1);
  return as_fraction(scale).value_or(Number{std::llround(scale * kFine), kFine});
}

/// Rounds towards zero.
std::int64_t whole_size(double size) {
  if (!(std::abs(size) < 0x1p62)) fail("it cannot give an axis the size {}", size);
  return static_cast<std::int64_t>(size);
}

Dim scaled_size(const Dim& size, double scale) {
  if (!(scale > 0 && scale < 0x1p24)) fail("it cannot scale by {}", scale);
  if (size.is_known()) {
    // In float32, as ONNX Runtime does: 10 times 0.7 is 7.
    return whole_size(static_cast<float>(size.value()) * static_cast<float>(scale));
  }
  const std::optional<Number> fraction = as_fraction(scale);
  return fraction ? size * fraction->top / fraction->bottom
                  : scaled_size(fixed(size, "a size that is scaled by an odd factor"), scale);
}

void keep_aspect_ratio(std::vector<Stretch>& all, bool not_larger) {
  std::vector<double> scales;
  for (const Stretch& stretch : all) {
    scales.push_back(
        static_cast<double>(fixed(stretch.to, "a size that keeps the aspect ratio")) /
        static_cast<double>(fixed(stretch.from, "a size that keeps the aspect ratio")));
  }
  const double scale = not_larger ? std::ranges::min(scales) : std::ranges::max(scales);
  for (Stretch& stretch : all) {
    stretch.scale = scale;
    stretch.by_size = false;
    stretch.to = whole_size(std::round(scale * static_cast<double>(stretch.from.value())));
  }
}

std::vector<Stretch> stretches(const Op& op, bool is_old) {
  const auto axes = op.get<Ints>("axes", iota(op.rank(0)));
  const bool by_size = op.has(3) && !op.elements(3).empty();
  const Shape sizes = by_size ? op.sizes(3) : Shape();
  std::vector<double> scales;
  if (!by_size) {
    scales = op.has("scales") ? op.get<std::vector<double>>("scales") : op.numbers(is_old ? 1 : 2);
  }
  if (axes.empty() || sizes.size() + scales.size() != axes.size()) {
    fail("it needs a scale or a size for each axis");
  }
  std::vector<Stretch> all;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Dim from = op.shape(0)[op.axis(axes[i])];
    Stretch stretch{op.axis(axes[i]), from, by_size ? sizes[i] : scaled_size(from, scales[i])};
    stretch.by_size = by_size;
    if (!by_size) {
      stretch.scale = scales[i];
    } else if (from.is_known() && stretch.to.is_known()) {
      stretch.scale = static_cast<double>(stretch.to.value()) / static_cast<double>(from.value());
    } else if (const Dim times = stretch.to / from;
               times.is_known() && from * times == stretch.to) {
      stretch.scale = static_cast<double>(times.value());
    }
    all.push_back(stretch);
  }
  const std::string policy =
      op.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (by_size && policy != "stretch") keep_aspect_ratio(all, policy == "not_larger");
  return all;
}

class Resizer {
 public:
  explicit Resizer(const Op& op)
      : op_(op),
        is_old_(op.node.op == "Upsample" || op.mode.opset < 11),
        mode_(op.choice("mode", {"nearest", "linear", "cubic"})),
        mapping_(is_old_ ? "asymmetric"
                         : op.choice("coordinate_transformation_mode",
                                     {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                      "align_corners", "asymmetric", "tf_half_pixel_for_nn"})),
        rounding_(is_old_ ? "floor"
                          : op.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil",
                                                       "floor", "ceil"})) {}

  Variable run() const {
    Variable x = op_.input(0);
    for (const Stretch& stretch : stretches(op_, is_old_)) {
      if (stretch.from == stretch.to && stretch.scale == 1) continue;
      if (mapping_ == "align_corners") check_corners(stretch);
      x = mode_ == "nearest" ? nearest(x, stretch) : cast(interpolated(x, stretch), x.dtype());
    }
    return x;
  }

 private:
  /// Where a scale leaves a fraction, ONNX's reference aligns the corners to that fractional size,
  /// but PyTorch and ONNX Runtime to the whole one. Only for PyTorch's files is the intent clear.
  void check_corners(const Stretch& stretch) const {
    const double scale = stretch.scale.value_or(1);
    if (op_.mode.from_pytorch || scale == std::floor(scale)) return;
    const double size =
        scale *
        static_cast<double>(fixed(stretch.from, "a size that align_corners scales by a fraction"));
    if (std::abs(size - std::round(size)) > 1e-6 * size) {
      fail(
          "runtimes disagree on align_corners where a scale gives the size {:.5}; resize by sizes "
          "instead",
          size);
    }
  }

  /// Where each result lies among the inputs.
  Variable coordinates(const Stretch& stretch) const {
    const Variable i = arange(stretch.to, float32);
    const Variable from = real(stretch.from);
    const Variable scale = stretch.scale ? full({}, *stretch.scale) : real(stretch.to) / from;
    if (mapping_ == "asymmetric") return i / scale;
    if (mapping_ == "tf_half_pixel_for_nn") return (i + 0.5) / scale;
    if (mapping_ == "align_corners") return i * (from - 1) / real(max(stretch.to - 1, 1));
    const Variable centres = (i + 0.5) / scale - 0.5;
    if (mapping_ == "pytorch_half_pixel") return where(real(stretch.to) > 1, centres, 0);
    if (mapping_ == "half_pixel") return centres;
    return centres + (from - real(stretch.to) / scale) / 2;
  }

  /// The same in integers, as numerators over one denominator. With floats, a result that lies
  /// exactly on a pixel or between two would get either neighbour.
  std::pair<Variable, Dim> exact_coordinates(const Stretch& stretch) const {
    const Variable i = arange(stretch.to);
    const Number scale = exact_scale(stretch);
    if (mapping_ == "asymmetric") return {i * scale.bottom, scale.top};
    if (mapping_ == "align_corners") return {i * (stretch.from - 1), max(stretch.to - 1, 1)};
    Variable twice = (i * 2 + 1) * scale.bottom;
    if (mapping_ != "tf_half_pixel_for_nn") twice = twice - scale.top;
    if (mapping_ == "pytorch_half_pixel") twice = twice * min(stretch.to - 1, 1);
    if (mapping_ == "half_pixel_symmetric") {
      twice = twice + (stretch.from * scale.top - stretch.to * scale.bottom);
    }
    return {twice, scale.top * 2};
  }

  Variable nearest(const Variable& x, const Stretch& stretch) const {
    const double scale = stretch.scale.value_or(0.5);
    if (mapping_ == "asymmetric" && rounding_ == "floor" && scale == std::floor(scale)) {
      Shape repeated = x.shape();
      repeated.insert(repeated.begin() + stretch.axis + 1, whole_size(scale));
      return flatten(ops::expand_to(unsqueeze(x, {stretch.axis + 1}), repeated), stretch.axis,
                     stretch.axis + 1);
    }
    const auto [numerators, denominator] = exact_coordinates(stretch);
    // Each way of rounding is rounding down after a shift, which counts in halves of a numerator.
    Dim shift = 0;
    if (rounding_ == "round_prefer_floor") shift = denominator - 1;
    if (rounding_ == "round_prefer_ceil") shift = denominator;
    if (rounding_ == "ceil" || (is_old_ && scale < 1)) shift = denominator * 2 - 1;
    const Variable places = floor_divide(numerators * 2 + shift, denominator * 2);
    return gather(x, clamped(places, stretch.from), stretch.axis);
  }

  Variable interpolated(const Variable& x, const Stretch& stretch) const {
    // Against aliasing, the filter widens by as much as the axis shrinks.
    double narrowing = 1;
    if (op_.flag("antialias")) {
      if (!stretch.scale)
        fixed(stretch.from + stretch.to, "a size that is resized with antialiasing");
      narrowing = std::min(stretch.scale.value_or(1), 1.0);
    }
    const double reach = std::ceil((mode_ == "cubic" ? 2 : 1) / narrowing);
    if (!(reach > 0 && reach <= 1024)) fail("it shrinks an axis too far for antialiasing");
    Shape along(x.rank() - stretch.axis, 1);
    along[0] = stretch.to;
    const Variable centres = coordinates(stretch);
    Variables taps;
    Variables weights;
    for (auto tap = 1 - static_cast<int>(reach); tap <= static_cast<int>(reach); ++tap) {
      const Variable places = floor(centres) + tap;
      const Variable distance = (places - centres) * narrowing;
      Variable weight = mode_ == "cubic" ? cubic_weight(distance, op_.real("cubic_coeff_a", -0.75))
                                         : linear_weight(distance);
      if (op_.flag("exclude_outside")) {
        weight = where(logical_and(places >= 0, places < stretch.from), weight, 0);
      }
      weights.push_back(weight);
      taps.push_back(gather(x, clamped(places, stretch.from), stretch.axis));
    }
    const Variable total = add_n(weights);
    for (std::size_t i = 0; i < taps.size(); ++i)
      taps[i] = taps[i] * ops::reshape_to(weights[i] / total, along);
    return add_n(taps);
  }

  const Op& op_;
  bool is_old_;
  std::string mode_;
  std::string mapping_;
  std::string rounding_;
};

class GridSampler {
 public:
  explicit GridSampler(const Op& op)
      : x_(op.input(0)),
        grid_(op.input(1)),
        mode_(op.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"})),
        padding_(op.choice("padding_mode", {"zeros", "border", "reflection"})),
        align_corners_(op.flag("align_corners")) {
    if (x_.rank() < 3 || x_.rank() > 5 || grid_.rank() != x_.rank() ||
        grid_.dim(-1) != x_.rank() - 2) {
      fail("the grid {} does not fit the input {}", to_string(grid_.shape()),
           to_string(x_.shape()));
    }
  }

  Variable run() const {
    std::vector<Tap> taps = {{zeros({}, int64), ones({})}};
    for (std::int64_t axis = 2; axis < x_.rank(); ++axis) {
      std::vector<Tap> combined;
      for (const Tap& next : taps_along(axis)) {
        for (const Tap& tap : taps) {
          combined.push_back({tap.place * x_.dim(axis) + next.place, tap.weight * next.weight});
        }
      }
      taps = combined;
    }
    const Variable planes = flatten(x_, 2);
    Variables terms;
    for (const Tap& tap : taps) terms.push_back(take_along_axis(planes, tap.place, 2) * tap.weight);
    Shape shape = grid_.shape();
    shape.pop_back();
    shape.insert(shape.begin() + 1, x_.dim(1));
    return ops::reshape_to(add_n(terms), shape);
  }

 private:
  /// Both are [batch, 1, points].
  struct Tap {
    Variable place;
    Variable weight;
  };

  Variable padded(const Variable& places, const Dim& size) const {
    if (padding_ == "zeros") return places;
    Variable inside = places;
    if (padding_ == "reflection") {
      const double low = align_corners_ ? 0 : -0.5;
      const Variable period = real(max(align_corners_ ? size - 1 : size, 1) * 2);
      const Variable phase = (places - low) - floor((places - low) / period) * period;
      inside = minimum(phase, period - phase) + low;
    }
    return minimum(maximum(inside, 0), size - 1);
  }

  std::vector<Tap> taps_along(std::int64_t axis) const {
    const Dim size = x_.dim(axis);
    // The grid lists the last axis first.
    const Variable unit = unsqueeze(flatten(select(grid_, -1, x_.rank() - 1 - axis), 1), {1});
    Variable centres = align_corners_ ? (unit + 1) / 2 * (size - 1) : ((unit + 1) * size - 1) / 2;
    const bool cubic = mode_.ends_with("cubic");
    if (!cubic) centres = padded(centres, size);
    std::vector<Tap> taps;
    const auto add_tap = [&](Variable places, const Operand& weight) {
      if (cubic) places = padded(places, size);
      taps.push_back(
          {clamped(places, size), where(logical_and(places >= 0, places < size), weight, 0.0)});
    };
    const Variable below = floor(centres);
    if (mode_ == "nearest") {
      add_tap(round(centres), 1.0);
    } else if (cubic) {
      for (int tap = -1; tap <= 2; ++tap)
        add_tap(below + tap, cubic_weight(below + tap - centres, -0.75));
    } else {
      add_tap(below, 1 - (centres - below));
      add_tap(below + 1, centres - below);
    }
    return taps;
  }

  Variable x_;
  Variable grid_;
  std::string mode_;
  std::string padding_;
  bool align_corners_;
};

Results convert_affine_grid(const Op& op) {
  const Shape sizes = op.sizes(1);
  if (sizes.size() != 4 && sizes.size() != 5) fail("it needs the size of images or volumes");
  Shape shape(sizes.begin() + 2, sizes.end());
  Variables coordinates;
  for (auto axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    const Dim& size = shape[axis];
    const Variable i = arange(size, float32);
    const Variable unit = op.flag("align_corners") ? 2 * i / max(size - 1, 1) : (2 * i + 1) / size;
    Shape along(shape.size() - axis, 1);
    along[0] = size;
    coordinates.push_back(ops::expand_to(ops::reshape_to(unit - 1, along), shape));
  }
  coordinates.push_back(ones(shape));
  const Variable points = flatten(stack(coordinates, -1), 0, -2);
  const Variable grid = matmul(points, op.input(0), false, true);
  shape.insert(shape.begin(), grid.dim(0));
  shape.push_back(grid.dim(-1));
  return ops::reshape_to(grid, shape);
}

Results convert_resize(const Op& op) { return Resizer(op).run(); }

}  // namespace

Rules resample_rules() {
  return {
      {"AffineGrid", convert_affine_grid, "align_corners", kInputs<1>},
      {"GridSample", [](const Op& op) -> Results { return GridSampler(op).run(); },
       "align_corners mode padding_mode"},
      {"Resize", convert_resize,
       "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
       "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
       kInputs<1, 2, 3>,
       "Not tf_crop_and_resize. With align_corners, scales must give whole sizes, except in "
       "PyTorch's files"},
      {"Upsample", convert_resize, "mode scales", kInputs<1>},
  };
}

}  // namespace oarlock::onnx
