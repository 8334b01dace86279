// Convolution and pooling.

#include <algorithm>

#include "base/ints.h"
#include "ir/type.h"
#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"
#include "onnx/import/op.h"
#include "ops/movement.h"
#include "ops/norm.h"
#include "ops/root.h"

namespace oarlock::onnx {
namespace {

namespace F = nn::functional;

/// A node's window, with an entry for each spatial axis.
struct Window {
  Window(const Op& op, Ints kernel_size)
      : sizes(op.shape(0)),
        kernel(std::move(kernel_size)),
        auto_pad(op.get<std::string>("auto_pad", "").empty()
                     ? "NOTSET"
                     : op.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})) {
    if (kernel.empty() || sizes.size() != kernel.size() + 2) {
      fail("the kernel {} does not fit the input {}", to_string(kernel), to_string(sizes));
    }
    sizes.erase(sizes.begin(), sizes.begin() + 2);
    list(op, "kernel_shape", axes(), 1);
    strides = list(op, "strides", axes(), 1);
    dilations = list(op, "dilations", axes(), 1);
    const Ints pads = list(op, "pads", 2 * axes(), 0);
    for (std::size_t i = 0; i < axes(); ++i) {
      before.emplace_back(auto_pad == "VALID" ? 0 : pads[i]);
      after.emplace_back(auto_pad == "VALID" ? 0 : pads[axes() + i]);
      if (is_same()) share(i, (sizes[i] - 1) / strides[i] * strides[i] + extent(i) - sizes[i]);
    }
  }

  static Ints list(const Op& op, const char* name, std::size_t count, std::int64_t least) {
    auto values = op.get<Ints>(name, Ints(count, least));
    if (values.size() != count || std::ranges::min(values) < least) {
      fail("its {} must be {} numbers of at least {}, not {}", name, count, least,
           to_string(values));
    }
    return values;
  }

  std::size_t axes() const { return kernel.size(); }
  bool is_same() const { return auto_pad.starts_with("SAME"); }
  bool has_fixed_pads() const { return ir::is_known(before) && ir::is_known(after); }
  Dim extent(std::size_t i) const { return Dim(dilations[i]) * (kernel[i] - 1) + 1; }

  void share(std::size_t i, const Dim& padding) {
    const Dim total = max(padding, 0);
    before[i] = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
    after[i] = total - before[i];
  }

  /// The window over `count` of the axes.
  Window part(std::ptrdiff_t first, std::ptrdiff_t count) const {
    Window result = *this;
    const auto keep = [&](auto&... lists) {
      (lists.erase(lists.begin(), lists.begin() + first), ...);
      (lists.resize(count), ...);
    };
    keep(result.sizes, result.kernel, result.strides, result.dilations, result.before,
         result.after);
    return result;
  }

  /// In the order that the layers take them.
  Ints fixed_pads() const {
    Ints pads;
    for (std::size_t i = 0; i < axes(); ++i)
      pads.insert(pads.end(), {before[i].value(), after[i].value()});
    return pads;
  }

  Shape sizes;
  Ints kernel;
  std::string auto_pad;
  Ints strides;
  Ints dilations;
  Shape before;
  Shape after;
};

Variable pad_axis(const Variable& x, std::size_t axis, const Dim& first, const Dim& last,
                  double value = 0) {
  if (first == 0 && last == 0) return x;
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  before[axis] = first;
  after[axis] = last;
  return pad(x, before, after, value);
}

void check_taps(std::int64_t count) {
  constexpr std::int64_t kLargestKernel = 4096;
  if (count > kLargestKernel) fail("its kernel is too large; the limit is {}", kLargestKernel);
}

/// For each tap of the kernel along the spatial axis `i`, what it meets in all the windows. `x` is
/// padded, and its last window starts at `span`.
Variables taps_along(const Window& window, std::int64_t i, const Variable& x, const Dim& span) {
  check_taps(window.kernel[i]);
  Variables taps;
  for (std::int64_t tap = 0; tap < window.kernel[i]; ++tap) {
    const Variable reached = split(x, {Dim(tap) * window.dilations[i], span + 1, -1}, i + 2)[1];
    taps.push_back(slice(reached, i + 2, {}, {}, window.strides[i]));
  }
  return taps;
}

// The kernels take two spatial axes at most. So the planes of a volume pass through them as a
// batch of images: [N, C, D, H, W] as [N * D, C, H, W], and back.
Variable as_images(const Variable& volumes) { return flatten(swap_axes(volumes, 1, 2), 0, 1); }

Variable as_volumes(const Variable& images, const Variable& source) {
  const Shape shape = {source.dim(0), source.dim(2), images.dim(1), images.dim(2), images.dim(3)};
  return swap_axes(ops::reshape_to(images, shape), 1, 2);
}

Window conv_window(const Op& op) {
  if (op.rank(1) > 5)
    fail("convolution over {} axes is not supported, only 1 to 3", op.rank(1) - 2);
  Ints kernel;
  for (std::int64_t axis = 2; axis < op.rank(1); ++axis) {
    kernel.push_back(fixed(op.shape(1)[axis], "the kernel's size"));
  }
  return {op, kernel};
}

F::ConvOptions unpadded(const Op& op, const Window& window) {
  return {.stride = window.strides, .dilation = window.dilations, .groups = op.integer("group", 1)};
}

Variable convolved(const Op& op, const Window& window, Variable x, const Variable& weight) {
  F::ConvOptions options = unpadded(op, window);
  if (window.has_fixed_pads()) {
    options.padding = window.fixed_pads();
  } else if (window.auto_pad == "SAME_UPPER") {
    options.same_padding = true;
  } else {
    for (std::size_t i = 0; i < window.axes(); ++i)
      x = pad_axis(x, i + 2, window.before[i], window.after[i]);
  }
  return F::conv(x, weight, op.optional(2), options);
}

Results convert_conv(const Op& op) {
  const Window window = conv_window(op);
  const Variables in = {op.input(0), op.input(1)};
  if (window.axes() < 3) return convolved(op, window, in[0], in[1]);
  // The planes under a window's depth become channels, which leaves one 2-D convolution.
  const Variable padded = pad_axis(in[0], 2, window.before[0], window.after[0]);
  const Dim span = (padded.dim(2) - window.extent(0)) / window.strides[0] * window.strides[0];
  const Variable planes = flatten(stack(taps_along(window, 0, padded, span), 2), 1, 2);
  return as_volumes(convolved(op, window.part(1, 2), as_images(planes), flatten(in[1], 1, 2)),
                    planes);
}

/// Without padding or bias. One 2-D convolution gives what each tap of the depth makes of each
/// plane, and those planes are added where they overlap.
Variable conv_transpose_3d(const Op& op, const Window& window) {
  const Variables in = {op.input(0), op.input(1)};
  const std::int64_t taps = window.kernel[0];
  const std::int64_t stride = window.strides[0];
  check_taps(taps);
  const Variable images = F::conv_transpose(as_images(in[0]), flatten(in[1], 1, 2), {},
                                            unpadded(op, window.part(1, 2)));
  const Variable volumes = as_volumes(images, in[0]);
  Shape shape = volumes.shape();
  shape[1] = shape[1] / taps;
  shape.insert(shape.begin() + 2, taps);
  Variables terms = chunk(ops::reshape_to(volumes, shape), taps, 2);
  for (std::int64_t tap = 0; tap < taps; ++tap) {
    const Variable spaced = flatten(pad_axis(swap_axes(terms[tap], 2, 3), 3, 0, stride - 1), 2, 3);
    const Dim offset = Dim(tap) * window.dilations[0];
    terms[tap] = pad_axis(spaced, 2, offset, window.extent(0) - 1 - offset);
  }
  return add_n(terms);
}

Results convert_conv_transpose(const Op& op) {
  Window window = conv_window(op);
  const std::size_t axes = window.axes();
  Ints extra = Window::list(op, "output_padding", axes, 0);
  const auto wanted = op.get<Ints>("output_shape", Ints{});
  if (!wanted.empty() && wanted.size() < axes) fail("its output shape lacks an axis");
  Shape sizes;
  bool ordinary = true;
  for (std::size_t i = 0; i < axes; ++i) {
    const Dim whole = (window.sizes[i] - 1) * window.strides[i] + window.extent(i) + extra[i];
    Dim size = whole - window.before[i] - window.after[i];
    if (window.is_same()) size = window.sizes[i] * window.strides[i];
    if (!wanted.empty()) size = wanted[wanted.size() - axes + i];
    if (window.is_same() || !wanted.empty()) window.share(i, whole - size);
    sizes.push_back(size);
    ordinary = ordinary && extra[i] < window.strides[i] &&
               size == whole - window.before[i] - window.after[i];
  }
  F::ConvOptions options = unpadded(op, window);
  const Variables in = {op.input(0), op.input(1)};
  if (axes < 3 && ordinary && window.has_fixed_pads()) {
    options.padding = window.fixed_pads();
    options.output_padding = extra;
    return F::conv_transpose(in[0], in[1], op.optional(2), options);
  }
  Variable y =
      axes < 3 ? F::conv_transpose(in[0], in[1], {}, options) : conv_transpose_3d(op, window);
  for (std::int64_t i = 0; i < std::ssize(sizes); ++i) {
    y = pad_axis(y, i + 2, 0, max(window.before[i] + sizes[i] - y.dim(i + 2), 0));
    y = split(y, {window.before[i], sizes[i], -1}, i + 2)[1];
  }
  return op.has(2) ? y + ops::per_channel(op.input(2), y.rank()) : y;
}

/// The pooling kernels take two axes at most, no dilation, and no window of padding alone.
std::optional<F::PoolOptions> kernel_options(const Op& op, const Window& window) {
  if (window.axes() > 2 || std::ranges::max(window.dilations) > 1) return {};
  F::PoolOptions options{.kernel_size = window.kernel,
                         .stride = window.strides,
                         .ceil_mode = op.flag("ceil_mode") && !window.is_same(),
                         .exclusive = !op.flag("count_include_pad")};
  if (!window.has_fixed_pads()) {
    options.same_padding = true;
    return window.auto_pad == "SAME_UPPER" ? std::optional(options) : std::nullopt;
  }
  options.padding = window.fixed_pads();
  for (std::size_t i = 0; i < options.padding.size(); ++i) {
    if (options.padding[i] >= window.kernel[i / 2]) return {};
  }
  return options;
}

/// Any pooling, one axis after another, from shifted slices. What a window that was rounded up
/// covers beyond the padding holds `neutral`.
Variable pool_by_slices(const Op& op, const Window& window, Variable x, double padding,
                        double neutral, Variable (*combine)(const Operand&, const Operand&)) {
  // The last axis goes first, so that the first of equal maxima is the first in row-major order.
  for (auto i = std::ssize(window.kernel) - 1; i >= 0; --i) {
    const std::int64_t stride = window.strides[i];
    x = pad_axis(x, i + 2, window.before[i], window.after[i], padding);
    const Dim room = x.dim(i + 2) - window.extent(i);
    const bool round_up = op.flag("ceil_mode") && !window.is_same();
    const Dim reach = round_up ? min(room + stride, window.sizes[i] + window.before[i]) - 1 : room;
    const Dim span = reach / stride * stride;
    x = pad_axis(x, i + 2, 0, max(span - room, 0), neutral);
    Variable result;
    for (const Variable& tap : taps_along(window, i, x, span)) {
      result = result.defined() ? combine(result, tap) : tap;
    }
    x = result;
  }
  return x;
}

using Pool = Variable (*)(const Op& op, const Window& window, const Variable& x);

/// The maximum and the mean over a box are those over its planes, and then over its depth.
Variable pool_volumes(const Op& op, const Window& window, const Variable& x, Pool pool) {
  const Variable planes = as_volumes(pool(op, window.part(1, 2), as_images(x)), x);
  const Variable columns = flatten(move_axis(planes, 2, -1), 1, 3);
  const Variable pooled = pool(op, window.part(0, 1), columns);
  const Shape shape = {x.dim(0), x.dim(1), planes.dim(3), planes.dim(4), pooled.dim(2)};
  return move_axis(ops::reshape_to(pooled, shape), -1, 2);
}

/// Of equal maxima the first takes the gradient, as in the kernel.
Variable first_maximum(const Operand& best, const Operand& next) {
  return where(logical_or(next > best, not_equal(next, next)), next, best);
}

Variable max_pooled(const Op& op, const Window& window, const Variable& x) {
  if (const auto options = kernel_options(op, window)) return F::max_pool(x, *options);
  if (window.axes() == 3) return pool_volumes(op, window, x, max_pooled);
  return pool_by_slices(op, window, x, -kInfinity, -kInfinity, first_maximum);
}

Variable average_pooled(const Op& op, const Window& window, const Variable& x) {
  if (const auto options = kernel_options(op, window)) return F::avg_pool(x, *options);
  if (window.axes() == 3) return pool_volumes(op, window, x, average_pooled);
  // The count of a window's elements is the product of those along each axis.
  Variable counts = ones({}, x.dtype());
  for (std::int64_t i = 0; i < std::ssize(window.kernel); ++i) {
    const Variable line = ones({1, 1, window.sizes[i]}, x.dtype());
    const double padding = op.flag("count_include_pad") ? 1 : 0;
    counts = unsqueeze(counts, {-1}) *
             flatten(pool_by_slices(op, window.part(i, 1), line, padding, 0, add));
  }
  return pool_by_slices(op, window, x, 0, 0, add) / maximum(counts, 1);
}

Results convert_max_pool(const Op& op) {
  const Window window(op, op.get<Ints>("kernel_shape"));
  const Variable x = op.input(0);
  return cast(max_pooled(op, window, is_floating(x.dtype()) ? x : cast(x, float32)), x.dtype());
}

Results convert_average_pool(const Op& op) {
  const Window window(op, op.get<Ints>("kernel_shape"));
  return average_pooled(op, window, op.input(0));
}

Results convert_lp_pool(const Op& op) {
  const auto p = static_cast<double>(op.integer("p", 2));
  const Window window(op, op.get<Ints>("kernel_shape"));
  return ops::norm_root(pool_by_slices(op, window, pow(abs(op.input(0)), p), 0, 0, add), 1 / p);
}

Ints spatial_axes(const Op& op) {
  if (op.rank(0) < 3) fail("it needs [N, C] and a spatial axis");
  const Ints all = iota(op.rank(0));
  return {all.begin() + 2, all.end()};
}

Results convert_global_average_pool(const Op& op) {
  const Ints axes = spatial_axes(op);
  return axes.size() <= 2 ? F::adaptive_avg_pool(op.input(0), {1}) : mean(op.input(0), axes, true);
}

Results convert_global_max_pool(const Op& op) {
  const Ints axes = spatial_axes(op);
  return axes.size() <= 2 ? F::adaptive_max_pool(op.input(0), {1}) : amax(op.input(0), axes, true);
}

Results convert_global_lp_pool(const Op& op) {
  const auto p = static_cast<double>(op.integer("p", 2));
  return ops::norm_root(sum(pow(abs(op.input(0)), p), spatial_axes(op), true), 1 / p);
}

Results convert_lrn(const Op& op) {
  const std::int64_t size = op.integer("size");
  if (size < 1) fail("its size must be at least 1");
  const Variable x = op.input(0);
  const Variable rows = reshape(square(x), {0, 1, x.dim(1), -1});
  const Variable means = F::avg_pool(rows, {.kernel_size = {size, 1},
                                            .stride = {1},
                                            .padding = {(size - 1) / 2, size / 2, 0, 0},
                                            .exclusive = false});
  const Variable base = reshape(means, x.shape()) * op.real("alpha", 1e-4) + op.real("bias", 1);
  return x * pow(base, -op.real("beta", 0.75));
}

}  // namespace

Rules window_rules() {
  return {
      {"AveragePool", convert_average_pool,
       "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"},
      {"Conv", convert_conv, "auto_pad dilations group kernel_shape pads strides", 0, "1-D to 3-D"},
      {"ConvTranspose", convert_conv_transpose,
       "auto_pad dilations group kernel_shape output_padding output_shape pads strides", 0,
       "1-D to 3-D"},
      {"GlobalAveragePool", convert_global_average_pool},
      {"GlobalLpPool", convert_global_lp_pool, "p"},
      {"GlobalMaxPool", convert_global_max_pool},
      {"LpPool", convert_lp_pool, "auto_pad ceil_mode dilations kernel_shape p pads strides"},
      {"LRN", convert_lrn, "alpha beta bias size"},
      {"MaxPool", convert_max_pool,
       "auto_pad ceil_mode dilations kernel_shape pads storage_order strides", 0, "No indices"},
  };
}

}  // namespace oarlock::onnx
