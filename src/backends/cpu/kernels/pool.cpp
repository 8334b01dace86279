#include "backends/cpu/kernels/pool.h"

#include <algorithm>

#include "backends/cpu/kernels/blocking.h"
#include "base/ints.h"
#include "base/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/pool.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

/// Calls `visit(position)` for each input pixel of a window, in row-major order.
template <class Visit>
HWY_INLINE void for_each_tap(std::int64_t width, const PoolWindow& row, const PoolWindow& column,
                             Visit visit) {
  for (std::int64_t h = row.begin; h < row.end; ++h) {
    for (std::int64_t w = column.begin; w < column.end; ++w) visit(h * width + w);
  }
}

/// Calls `reduce(from, to, row, column, part)` for each vector of the output rows `lines`, which
/// are counted across images. `from` is its offset in the first pixel of the input image.
template <class Reduce>
HWY_INLINE HWY_FLATTEN void for_each_output(const Pool& op, Range lines, Reduce reduce) {
  const std::int64_t channels = op.channels;
  const std::int64_t padded = round_up(channels, lanes());
  const std::int64_t image_size = op.height * op.width * channels;
  const std::int64_t line_size = std::ssize(op.columns) * channels;
  for (std::int64_t line = lines.begin; line < lines.end; ++line) {
    const std::int64_t from = line / std::ssize(op.rows) * image_size;
    const PoolWindow row = op.rows[line % std::ssize(op.rows)];
    // Whole vectors beat masked ones. They may run on into pixels that this task writes later.
    const bool roomy = from + row.end * op.width * channels + padded <= op.images * image_size &&
                       (line + 1) * line_size + padded <= lines.end * line_size;
    std::int64_t to = line * line_size;
    for (const PoolWindow& column : op.columns) {
      for_each_vector(roomy ? padded : channels, [&](std::int64_t c, auto part) HWY_ATTR {
        reduce(from + c, to + c, row, column, part);
      });
      to += channels;
    }
  }
}

HWY_INLINE Int32s position(std::int64_t tap) {
  return hn::Set(IntTag(), static_cast<std::int32_t>(tap));
}

/// Keeps the first maximum, or the first NaN.
HWY_INLINE void challenge(Floats& best, Int32s& where, Floats value, Int32s tap) {
  const auto better = hn::AndNot(hn::Le(value, best), hn::Eq(best, best));
  best = hn::IfThenElse(better, value, best);
  where = hn::IfThenElse(hn::RebindMask(IntTag(), better), tap, where);
}

void max_lines(const Pool& op, const float* x, float* y, std::int32_t* positions, Range lines) {
  const auto reduce = [=, width = op.width, channels = op.channels](
                          std::int64_t from, std::int64_t to, const PoolWindow& row,
                          const PoolWindow& column, auto part) HWY_ATTR {
    Floats best = splat(-kInfinity);
    Int32s where = position(row.begin * width + column.begin);
    for_each_tap(width, row, column, [&](std::int64_t tap) HWY_ATTR {
      challenge(best, where, part.load(x + from + tap * channels), position(tap));
    });
    part.store(best, y + to);
    part.store(where, positions + to);
  };
  for_each_output(op, lines, reduce);
}

void max_values(const Pool& op, const float* x, float* y, Range lines) {
  const auto reduce = [=, width = op.width, channels = op.channels](
                          std::int64_t from, std::int64_t to, const PoolWindow& row,
                          const PoolWindow& column, auto part) HWY_ATTR {
    Floats best = splat(-kInfinity);
    Floats nans = zeros();
    for_each_tap(width, row, column, [&](std::int64_t tap) HWY_ATTR {
      const Floats value = part.load(x + from + tap * channels);
      best = hn::Max(best, value);
      nans = hn::Or(nans, hn::VecFromMask(FloatTag(), hn::IsNaN(value)));
    });
    part.store(hn::Or(best, nans), y + to);
  };
  for_each_output(op, lines, reduce);
}

/// For windows that are all 2 by 2, which are too small to pay for two loops.
void max_lines_2x2(const Pool& op, const float* x, float* y, std::int32_t* positions, Range lines) {
  const auto reduce = [=, width = op.width, channels = op.channels, down = position(op.width)](
                          std::int64_t from, std::int64_t to, const PoolWindow& row,
                          const PoolWindow& column, auto part) HWY_ATTR {
    const std::int64_t corner = row.begin * width + column.begin;
    const float* upper = x + from + corner * channels;
    const float* lower = upper + width * channels;
    Floats best = part.load(upper);
    Int32s where = position(0);
    challenge(best, where, part.load(upper + channels), position(1));
    challenge(best, where, part.load(lower), down);
    challenge(best, where, part.load(lower + channels), hn::Add(down, position(1)));
    part.store(best, y + to);
    part.store(hn::Add(where, position(corner)), positions + to);
  };
  for_each_output(op, lines, reduce);
}

HWY_INLINE Floats divisor(const PoolWindow& row, const PoolWindow& column) {
  return splat(static_cast<float>(row.divisor * column.divisor));
}

void average_lines(const Pool& op, const float* x, float* y, Range lines) {
  const auto reduce = [=, width = op.width, channels = op.channels](
                          std::int64_t from, std::int64_t to, const PoolWindow& row,
                          const PoolWindow& column, auto part) HWY_ATTR {
    // A global window can be large, so it is summed in blocks.
    constexpr std::int64_t kBlock = 256;
    Floats total = zeros();
    Floats block = zeros();
    std::int64_t taps = 0;
    for_each_tap(width, row, column, [&](std::int64_t tap) HWY_ATTR {
      block = hn::Add(block, part.load(x + from + tap * channels));
      if (++taps % kBlock != 0) return;
      total = hn::Add(total, block);
      block = zeros();
    });
    part.store(hn::Div(hn::Add(total, block), divisor(row, column)), y + to);
  };
  for_each_output(op, lines, reduce);
}

/// Adds one image's gradient to `dx`, for the given channels.
void spread_average(const Pool& op, const float* dy, float* dx, Range channels) {
  for (const PoolWindow& row : op.rows) {
    for (const PoolWindow& column : op.columns) {
      for_each_vector(channels.size(), [&](std::int64_t c, auto part) HWY_ATTR {
        const Floats share = hn::Div(part.load(dy + channels.begin + c), divisor(row, column));
        for_each_tap(op.width, row, column, [&](std::int64_t tap) HWY_ATTR {
          float* pixel = dx + tap * op.channels + channels.begin + c;
          part.store(hn::Add(part.load(pixel), share), pixel);
        });
      });
      dy += op.channels;
    }
  }
}

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

namespace {

HWY_EXPORT(max_values);
HWY_EXPORT(max_lines);
HWY_EXPORT(max_lines_2x2);
HWY_EXPORT(average_lines);
HWY_EXPORT(spread_average);

int tasks_for(const Pool& op, int threads) {
  return threads_for(op.images * op.height * op.width * op.channels, threads);
}

/// Zeroes `dx`, and calls `spread(offset in dy, image of dx, channels)` to add to it. Windows may
/// overlap, so tasks take whole images or, where those are few, whole cache lines of channels.
void spread_images(const Pool& op, float* dx, int threads,
                   FunctionRef<void(std::int64_t, float*, Range)> spread) {
  const int tasks = tasks_for(op, threads);
  const std::int64_t pixels = op.height * op.width;
  const std::int64_t outputs = std::ssize(op.rows) * std::ssize(op.columns) * op.channels;
  const std::int64_t slice = round_up(
      ceil_div(op.channels, ceil_div(tasks, std::max<std::int64_t>(op.images, 1))), kLineFloats);
  const std::int64_t slices = slice == 0 ? 0 : ceil_div(op.channels, slice);
  parallel_for(op.images * slices, tasks, [&](Range units, int) {
    for (std::int64_t unit = units.begin; unit < units.end; ++unit) {
      float* image = dx + unit / slices * pixels * op.channels;
      const std::int64_t first = unit % slices * slice;
      const Range channels{first, std::min(first + slice, op.channels)};
      if (slices == 1) {
        std::fill_n(image, pixels * op.channels, 0.0F);
      } else {
        for (std::int64_t pixel = 0; pixel < pixels; ++pixel) {
          std::fill_n(image + pixel * op.channels + first, channels.size(), 0.0F);
        }
      }
      spread(unit / slices * outputs, image, channels);
    }
  });
}

}  // namespace

void max_pool(const Pool& op, const float* x, float* y, std::int32_t* positions, int threads) {
  const auto is_pair = [](const PoolWindow& window) { return window.end - window.begin == 2; };
  const bool pairs =
      std::ranges::all_of(op.rows, is_pair) && std::ranges::all_of(op.columns, is_pair);
  parallel_for(op.images * std::ssize(op.rows), tasks_for(op, threads), [&](Range lines, int) {
    if (positions == nullptr) {
      HWY_DYNAMIC_DISPATCH(max_values)(op, x, y, lines);
    } else if (pairs) {
      HWY_DYNAMIC_DISPATCH(max_lines_2x2)(op, x, y, positions, lines);
    } else {
      HWY_DYNAMIC_DISPATCH(max_lines)(op, x, y, positions, lines);
    }
  });
}

// One scalar add for each output is less work than a masked vector add for each tap.
void max_pool_backward(const Pool& op, const float* dy, const std::int32_t* positions, float* dx,
                       int threads) {
  spread_images(op, dx, threads, [&](std::int64_t at, float* image, Range channels) {
    for (std::size_t pixel = 0; pixel < op.rows.size() * op.columns.size(); ++pixel) {
#pragma GCC unroll 8
      for (std::int64_t c = channels.begin; c < channels.end; ++c) {
        image[positions[at + c] * op.channels + c] += dy[at + c];
      }
      at += op.channels;
    }
  });
}

void average_pool(const Pool& op, const float* x, float* y, int threads) {
  parallel_for(op.images * std::ssize(op.rows), tasks_for(op, threads),
               [&](Range lines, int) { HWY_DYNAMIC_DISPATCH(average_lines)(op, x, y, lines); });
}

void average_pool_backward(const Pool& op, const float* dy, float* dx, int threads) {
  spread_images(op, dx, threads, [&](std::int64_t at, float* image, Range channels) {
    HWY_DYNAMIC_DISPATCH(spread_average)(op, dy + at, image, channels);
  });
}

}  // namespace oarlock::cpu
#endif
