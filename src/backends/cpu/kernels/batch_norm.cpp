#include "backends/cpu/kernels/batch_norm.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <array>

#include "backends/cpu/kernels/channel_lines.h"
#include "backends/cpu/kernels/column_sums.h"
#include "base/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/batch_norm.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

/// Calls `body(column, part, offsets)` for each vector of the lines `range`, where `offsets` lists
/// that vector in one or several lines. Several lines share the loads of per-column values, and
/// when they lie far apart they keep more reads from memory in flight.
template <class Body>
HWY_INLINE void sweep(ChannelLines lines, Range range, Body body) {
  if (range.size() == 0) return;
  const std::int64_t whole_lines = std::min(range.end, lines.size / lines.width) - range.begin;
  // An odd distance spreads the four over the sets of the cache.
  const std::int64_t apart = whole_lines < 4 ? 0 : (whole_lines / 4 - 1) | 1;
  const std::int64_t gap = apart * lines.width;
  for (std::int64_t line = range.begin; line < range.begin + apart; ++line) {
    for_each_vector(lines.width, [&](std::int64_t column, auto part) HWY_ATTR {
      const std::int64_t at = line * lines.width + column;
      body(column, part, std::array{at, at + gap, at + 2 * gap, at + 3 * gap});
    });
  }
  for (std::int64_t line = range.begin + 4 * apart; line < range.end; ++line) {
    for_each_vector(lines.length(line), [&](std::int64_t column, auto part) HWY_ATTR {
      body(column, part, std::array{line * lines.width + column});
    });
  }
}

HWY_INLINE void prefetch_after(const float* address) {
  constexpr std::int64_t kDistance = 256;
  hwy::Prefetch(address + kDistance);
}

template <class Part>
HWY_INLINE Floats read(Part part, const float* from) {
  prefetch_after(from);
  return part.load(from);
}

template <class Part>
HWY_INLINE void write(Part part, Floats v, float* to) {
  prefetch_after(to);
  part.store(v, to);
}

// Below, per-column arrays are padded to whole vectors.

// Sums x and x². A block is summed relative to its first line, so that float sees only the spread;
// the rest is added in double.
void sum_moments(const ChannelLines& lines, const float* x, Range range, ColumnSums sums) {
  sums.for_each_block(range, [&](Range block) HWY_ATTR {
    const float* pivots = x + block.begin * lines.width;
    sweep(lines, block, [=](std::int64_t column, auto part, auto offsets) HWY_ATTR {
      const Floats pivot = part.load(pivots + column);
      Floats first = load(sums.first + column);
      Floats second = load(sums.second + column);
      for (const std::int64_t at : offsets) {
        const Floats distance = hn::Sub(read(part, x + at), pivot);
        first = hn::Add(first, distance);
        second = hn::MulAdd(distance, distance, second);
      }
      store(first, sums.first + column);
      store(second, sums.second + column);
    });
    const auto add_pivots = [&](Range columns, std::int64_t times) HWY_ATTR {
      for (std::int64_t i = columns.begin; i < columns.end; ++i) {
        const double sum = static_cast<double>(times) * pivots[i];
        sums.first_total[i] += sum;
        sums.second_total[i] += (sum + 2.0 * sums.first[i]) * pivots[i];
      }
    };
    const std::int64_t last_length = lines.length(block.end - 1);
    add_pivots({0, last_length}, block.size());
    add_pivots({last_length, lines.length(block.begin)}, block.size() - 1);
  });
}

void normalize_lines(const BatchNorm& op, LineAffine own, LineAffine shortcut, Range range,
                     float* y) {
  const Clip bounds = op.clip.value_or(Clip());
  const Floats low = splat(bounds.low);
  const Floats high = splat(bounds.high);
  const float* x = op.x;
  const float* residual = op.residual;
  const auto normalize = [=](std::int64_t column, auto part, auto offsets) HWY_ATTR {
    const Floats factor = load(own.factor + column);
    const Floats shift = load(own.shift + column);
    const Floats other_factor = load_or(Whole(), shortcut.factor, column, 1);
    const Floats other_shift = load_or(Whole(), shortcut.shift, column, 0);
    for (const std::int64_t at : offsets) {
      Floats sum = hn::MulAdd(read(part, x + at), factor, shift);
      if (residual != nullptr) {
        sum = hn::Add(sum, hn::MulAdd(read(part, residual + at), other_factor, other_shift));
      }
      write(part, clip(sum, low, high), y + at);
    }
  };
  sweep({op.rows, op.channels}, range, normalize);
}

// Sums g and g (x - mean), where g is dy behind the clip.
void sum_gradient_block(BatchNormBackward op, LineAffine own, const float* means, Range range,
                        ColumnSums sums) {
  const Floats low = splat(op.clip.value_or(Clip()).low);
  const Floats high = splat(op.clip.value_or(Clip()).high);
  const auto add = [=](std::int64_t column, auto part, auto offsets) HWY_ATTR {
    const Floats factor = load(own.factor + column);
    const Floats shift = load(own.shift + column);
    const Floats mean = load(means + column);
    Floats first = load(sums.first + column);
    Floats second = load(sums.second + column);
    for (const std::int64_t at : offsets) {
      const Floats x = read(part, op.x + at);
      Floats g = read(part, op.dy + at);
      if (op.y != nullptr) {
        if (op.more_dy != nullptr) g = hn::Add(g, read(part, op.more_dy + at));
        g = behind_clip(g, read(part, op.y + at), low, high);
        write(part, g, op.dresidual + at);
      } else if (op.clip) {
        g = behind_clip(g, hn::MulAdd(x, factor, shift), low, high);
      }
      first = hn::Add(first, g);
      second = hn::MulAdd(g, hn::Sub(x, mean), second);
    }
    store(first, sums.first + column);
    store(second, sums.second + column);
  };
  sweep({op.rows, op.channels}, range, add);
}

void sum_gradients(const BatchNormBackward& op, LineAffine own, const float* means, Range range,
                   const ColumnSums& sums) {
  sums.for_each_block(
      range, [&](Range block) HWY_ATTR { sum_gradient_block(op, own, means, block, sums); });
}

// dx = factor g + through_statistics(x - mean).
void input_gradient_lines(const BatchNormBackward& op, LineAffine own, const float* means,
                          LineAffine through_statistics, Range range, float* dx) {
  const Floats low = splat(op.clip.value_or(Clip()).low);
  const Floats high = splat(op.clip.value_or(Clip()).high);
  const bool recompute = op.clip && op.y == nullptr;
  const bool training = through_statistics.factor != nullptr;
  const float* dy = op.y != nullptr ? op.dresidual : op.dy;
  const float* input = op.x;
  const auto gradient = [=](std::int64_t column, auto part, auto offsets) HWY_ATTR {
    const Floats factor = load(own.factor + column);
    const Floats shift = load(own.shift + column);
    const Floats mean = load(means + column);
    const Floats slope = load_or(Whole(), through_statistics.factor, column, 0);
    const Floats offset = load_or(Whole(), through_statistics.shift, column, 0);
    for (const std::int64_t at : offsets) {
      const Floats x = read(part, input + at);
      Floats g = read(part, dy + at);
      if (recompute) g = behind_clip(g, hn::MulAdd(x, factor, shift), low, high);
      const Floats rest = training ? hn::MulAdd(hn::Sub(x, mean), slope, offset) : zeros();
      write(part, hn::MulAdd(g, factor, rest), dx + at);
    }
  };
  sweep({op.rows, op.channels}, range, gradient);
}

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

namespace {

HWY_EXPORT(sum_moments);
HWY_EXPORT(normalize_lines);
HWY_EXPORT(sum_gradients);
HWY_EXPORT(input_gradient_lines);

/// Hands out the per-column arrays at the start of the scratch. The tasks' sums follow them.
class Columns {
 public:
  static constexpr std::int64_t kMostArrays = 5;
  static std::int64_t array_floats(const ChannelLines& lines) {
    return round_up(lines.width, kAlignment);
  }

  Columns(const ChannelLines& lines, void* scratch)
      : lines_(lines),
        next_(static_cast<float*>(scratch)),
        sums_(next_ + kMostArrays * array_floats(lines)) {}

  template <class ValueOf>
  float* make(const ValueOf& value_of) {
    float* values = take();
    for (std::int64_t c = 0; c < lines_.channels; ++c) values[c] = value_of(c);
    lines_.repeat(values);
    return values;
  }

  float* copy(const float* values) {
    return make([values](std::int64_t c) { return values[c]; });
  }

  LineAffine fold(const Normalization& norm) {
    const LineAffine affine{take(), take()};
    fold_normalization(norm, lines_.channels, affine.factor, affine.shift);
    lines_.repeat(affine.factor);
    lines_.repeat(affine.shift);
    return affine;
  }

  /// Runs `add` on each task's lines, and gives the totals of each channel.
  ColumnSums sum(int threads, FunctionRef<void(Range, const ColumnSums&)> add) const {
    const int tasks = threads_for(lines_.size, threads);
    parallel_for(lines_.count, tasks,
                 [&](Range range, int task) { add(range, ColumnSums(sums_, lines_.width, task)); });
    return ColumnSums::merge(sums_, lines_.width, lines_.channels, tasks);
  }

 private:
  float* take() {
    float* values = next_;
    next_ += array_floats(lines_);
    std::fill(values + lines_.width, next_, 0.0F);
    return values;
  }

  ChannelLines lines_;
  float* next_;
  float* sums_;
};

}  // namespace

void fold_normalization(const Normalization& norm, std::int64_t channels, float* factor,
                        float* shift) {
  for (std::int64_t c = 0; c < channels; ++c) {
    factor[c] = norm.inverse_std[c] * norm.scale[c];
    const double bias = norm.bias != nullptr ? norm.bias[c] : 0;
    shift[c] = static_cast<float>(bias - static_cast<double>(norm.mean[c]) * factor[c]);
  }
}

std::int64_t batch_norm_scratch_bytes(std::int64_t channels, int threads) {
  const ChannelLines lines(0, channels);
  return Columns::kMostArrays * Columns::array_floats(lines) * std::int64_t{sizeof(float)} +
         ColumnSums::scratch_bytes(lines.width, threads);
}

void batch_statistics(std::int64_t rows, std::int64_t channels, const float* x, float* mean,
                      float* variance, void* scratch, int threads) {
  const ChannelLines lines(rows, channels);
  const ColumnSums sums =
      Columns(lines, scratch).sum(threads, [&](Range range, const ColumnSums& own) {
        HWY_DYNAMIC_DISPATCH(sum_moments)(lines, x, range, own);
      });
  const double share = 1 / static_cast<double>(rows);
  for (std::int64_t c = 0; c < channels; ++c) {
    const double average = sums.first_total[c] * share;
    const double spread = sums.second_total[c] * share - average * average;
    mean[c] = static_cast<float>(average);
    variance[c] = static_cast<float>(spread < 0 ? 0 : spread);
  }
}

void batch_norm(const BatchNorm& op, float* y, void* scratch, int threads) {
  const ChannelLines lines(op.rows, op.channels);
  Columns columns(lines, scratch);
  const LineAffine own = columns.fold(op.norm);
  const LineAffine shortcut = op.residual_norm ? columns.fold(*op.residual_norm) : LineAffine();
  parallel_for(lines.count, threads_for(lines.size, threads), [&](Range range, int) {
    HWY_DYNAMIC_DISPATCH(normalize_lines)(op, own, shortcut, range, y);
  });
}

void batch_norm_parameter_gradients(const BatchNormBackward& op, float* dscale, float* dbias,
                                    void* scratch, int threads) {
  Columns columns({op.rows, op.channels}, scratch);
  const LineAffine own = columns.fold(op.norm);
  const float* mean = columns.copy(op.norm.mean);
  const ColumnSums sums = columns.sum(threads, [&](Range range, const ColumnSums& task_sums) {
    HWY_DYNAMIC_DISPATCH(sum_gradients)(op, own, mean, range, task_sums);
  });
  for (std::int64_t c = 0; c < op.channels; ++c) {
    dbias[c] = static_cast<float>(sums.first_total[c]);
    dscale[c] = static_cast<float>(sums.second_total[c] * op.norm.inverse_std[c]);
  }
}

void batch_norm_input_gradient(const BatchNormBackward& op, std::optional<BatchGradients> batch,
                               float* dx, void* scratch, int threads) {
  const ChannelLines lines(op.rows, op.channels);
  Columns columns(lines, scratch);
  const LineAffine own = columns.fold(op.norm);
  const float* mean = columns.copy(op.norm.mean);
  LineAffine through_statistics;
  if (batch) {
    const float share = -1 / static_cast<float>(op.rows);
    through_statistics.factor = columns.make([&](std::int64_t c) {
      return share * batch->dscale[c] * op.norm.inverse_std[c] * own.factor[c];
    });
    through_statistics.shift =
        columns.make([&](std::int64_t c) { return share * batch->dbias[c] * own.factor[c]; });
  }
  parallel_for(lines.count, threads_for(lines.size, threads), [&](Range range, int) {
    HWY_DYNAMIC_DISPATCH(input_gradient_lines)(op, own, mean, through_statistics, range, dx);
  });
}

}  // namespace oarlock::cpu
#endif
