#include "backends/cpu/kernels/conv/patch_moves.h"

#include <algorithm>

#include "base/ints.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/conv/patch_moves.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h
#include <hwy/highway.h>

#include "backends/cpu/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

// Calls `body(image, output row, output columns, first patch)` for each output row among `patches`.
template <class Body>
HWY_INLINE void for_each_row(const ConvShape& s, const Patches& patches, Body body) {
  const int64_t width = s.columns.output;
  int64_t column = patches.pixels.begin % width;
  int64_t row = patches.pixels.begin / width % s.rows.output;
  int64_t image = patches.pixels.begin / width / s.rows.output;
  for (int64_t done = 0; done < patches.pixels.size(); column = 0) {
    const int64_t count = std::min(width - column, patches.pixels.size() - done);
    body(image, row, Range{column, column + count}, patches.data + done * patches.stride);
    done += count;
    if (++row == s.rows.output) {
      row = 0;
      ++image;
    }
  }
}

// One row of taps is one run of floats in the input.
struct Runs {
  int64_t count;
  int64_t length;
  int64_t from_step;
  int64_t to_step;
};

// Reads and writes whole vectors. What it reads of neighbouring rows, `inside` masks.
HWY_INLINE void copy_runs(Runs runs, const float* from, const float* inside, float* to) {
  const auto copy = [&](int64_t source, int64_t target) HWY_ATTR {
    store(hn::IfThenElseZero(hn::Gt(load(inside + source), zeros()), load(from + source)),
          to + target);
  };
  if (runs.length <= 4 * kLanes) {
    for (int64_t j = 0; j < runs.length; j += kLanes) {
      for (int64_t i = 0; i < runs.count; ++i) copy(i * runs.from_step + j, i * runs.to_step + j);
    }
  } else {
    for (int64_t i = 0; i < runs.count; ++i) {
      for (int64_t j = 0; j < runs.length; j += kLanes) {
        copy(i * runs.from_step + j, i * runs.to_step + j);
      }
    }
  }
}

// At the two ends of the tensor, where whole vectors would reach outside it.
void copy_runs_carefully(Runs runs, const float* x, Range readable, int64_t first,
                         const float* inside, float* to) {
  for (int64_t i = 0; i < runs.count; ++i, to += runs.to_step) {
    const int64_t from = first + i * runs.from_step;
    const float* own = inside + i * runs.from_step;
    if (from >= readable.begin && from + runs.length + kLanes <= readable.end) {
      copy_runs({1, runs.length, 0, 0}, x + from, own, to);
    } else {
      for (int64_t j = 0; j < runs.length; ++j) to[j] = own[j] > 0 ? x[from + j] : 0;
    }
  }
}

void gather(const ConvShape& s, const float* x, const float* inside, const Patches& patches) {
  const int64_t channels = s.in_channels;
  const int64_t floats = s.in_pixels() * channels;
  for_each_row(s, patches, [&](int64_t image, int64_t row, Range columns, float* to) HWY_ATTR {
    const Runs runs{columns.size(), s.columns.kernel * channels, s.columns.stride * channels,
                    patches.stride};
    const int64_t offset = columns.begin * runs.from_step;
    const int64_t reach = (runs.count - 1) * runs.from_step + runs.length + kLanes;
    for (int64_t tap = 0; tap < s.rows.kernel; ++tap, to += runs.length) {
      const int64_t y = s.rows.source(row, tap);
      const int64_t first =
          ((image * s.rows.input + y) * s.columns.input - s.columns.pad) * channels + offset;
      if (y < 0 || y >= s.rows.input) {
        for (int64_t j = 0; j < runs.length; j += kLanes) {
          for (int64_t i = 0; i < runs.count; ++i) store(zeros(), to + i * runs.to_step + j);
        }
      } else if (first >= 0 && first + reach <= floats) {
        copy_runs(runs, x + first, inside + offset, to);
      } else {
        copy_runs_carefully(runs, x, {0, floats}, first, inside + offset, to);
      }
    }
  });
}

// Goes down the columns: along a row, each run would have to wait for the half-overlapping stores
// of the one before.
void scatter(const ConvShape& s, const Patches& patches, Range owned, float* dx) {
  const int64_t length = s.columns.kernel * s.in_channels;
  const int64_t row_floats = s.columns.input * s.in_channels;
  const int64_t width = s.columns.output;
  const ConvAxis rows = s.rows;
  for (int64_t first = 0; first < std::min(width, patches.pixels.size()); ++first) {
    const int64_t pixel = patches.pixels.begin + first;
    const int64_t start = s.columns.source(pixel % width, 0) * s.in_channels;
    const int64_t skipped = std::max<int64_t>(-start, 0);
    const int64_t count = std::min(length, row_floats - start) - skipped;
    int64_t row = pixel / width % rows.output;
    int64_t top = pixel / width / rows.output * rows.input;
    for (int64_t i = first; i < patches.pixels.size() && count > 0; i += width) {
      const Range allowed{std::max(owned.begin, top), std::min(owned.end, top + rows.input)};
      const float* run = patches.data + i * patches.stride + skipped;
      for (int64_t tap = 0; tap < rows.kernel; ++tap) {
        const int64_t y = top + rows.source(row, tap);
        if (y < allowed.begin || y >= allowed.end) continue;
        add_to(run + tap * length, count, dx + y * row_floats + start + skipped);
      }
      if (++row == rows.output) {
        row = 0;
        top += rows.input;
      }
    }
  }
}

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

HWY_EXPORT(gather);
HWY_EXPORT(scatter);

std::int64_t patch_stride(const ConvShape& shape, std::int64_t lanes) {
  const std::int64_t run = shape.columns.kernel * shape.in_channels;
  const std::int64_t stride = round_up((shape.rows.kernel - 1) * run + round_up(run, lanes), lanes);
  // Rows a large power of two apart would compete for a few cache sets.
  return stride % 128 == 0 ? stride + 16 : stride;
}

void gather_patches(const ConvShape& shape, const float* x, const float* inside,
                    const Patches& patches) {
  HWY_DYNAMIC_DISPATCH(gather)(shape, x, inside, patches);
}

void scatter_patches(const ConvShape& shape, const Patches& patches, Range rows, float* dx) {
  HWY_DYNAMIC_DISPATCH(scatter)(shape, patches, rows, dx);
}

}  // namespace oarlock::cpu
#endif
