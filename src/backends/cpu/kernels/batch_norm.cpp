#include "backends/cpu/kernels/batch_norm.h"

#include <algorithm>

#include "backends/cpu/kernels/channel_lines.h"
#include "backends/cpu/kernels/column_sums.h"
#include "base/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/batch_norm.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

/// Calls `body(offset, column, part)` for each vector of the lines `range`.
template <class Body>
HWY_INLINE void sweep(const ChannelLines& lines, Range range, Body body) {
  for (std::int64_t line = range.begin; line < range.end; ++line) {
    const std::int64_t start = line * lines.width;
    for_each_vector(lines.length(line),
                    [&](std::int64_t i, auto part) HWY_ATTR { body(start + i, i, part); });
  }
}

// Per-column arrays are padded to whole vectors.
HWY_INLINE Floats apply(LineAffine affine, std::int64_t column, Floats x) {
  return hn::MulAdd(x, load(affine.factor + column), load(affine.shift + column));
}

HWY_INLINE void accumulate(const ColumnSums& sums, std::int64_t column, Floats a, Floats b) {
  store(hn::Add(load(sums.first + column), a), sums.first + column);
  store(hn::MulAdd(a, b, load(sums.second + column)), sums.second + column);
}

HWY_INLINE Floats behind_clip(Floats dy, Floats y, Floats low, Floats high) {
  return hn::IfThenElseZero(hn::And(hn::Gt(y, low), hn::Lt(y, high)), dy);
}

// Sums x and x². A block is summed relative to its first line, so that float sees only the spread;
// the rest is added in double.
void sum_moments(const ChannelLines& lines, const float* x, Range range, ColumnSums sums) {
  sums.for_each_block(range, [&](Range block) HWY_ATTR {
    const float* pivots = x + block.begin * lines.width;
    sweep(lines, block, [=](std::int64_t at, std::int64_t column, auto part) HWY_ATTR {
      const Floats offset = hn::Sub(part.load(x + at), part.load(pivots + column));
      accumulate(sums, column, offset, offset);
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
  const Clip bounds = op.clip.value_or(Clip{-kInfinity, kInfinity});
  const Floats low = splat(bounds.low);
  const Floats high = splat(bounds.high);
  sweep({op.rows, op.channels}, range,
        [=, x = op.x, residual = op.residual](std::int64_t at, std::int64_t column,
                                              auto part) HWY_ATTR {
          Floats sum = apply(own, column, part.load(x + at));
          if (residual != nullptr) {
            const Floats other = part.load(residual + at);
            sum = hn::Add(sum, shortcut.factor != nullptr ? apply(shortcut, column, other) : other);
          }
          part.store(clip(sum, low, high), y + at);
        });
}

// Sums g and g (x - mean), where g is dy behind the clip.
void sum_gradients(BatchNormBackward op, LineAffine own, const float* mean, Range range,
                   ColumnSums sums) {
  const Floats low = splat(op.clip.value_or(Clip()).low);
  const Floats high = splat(op.clip.value_or(Clip()).high);
  const auto add = [=](std::int64_t at, std::int64_t column, auto part) HWY_ATTR {
    const Floats x = part.load(op.x + at);
    Floats g = part.load(op.dy + at);
    if (op.y != nullptr) {
      g = behind_clip(g, part.load(op.y + at), low, high);
      part.store(g, op.dresidual + at);
    } else if (op.clip) {
      g = behind_clip(g, apply(own, column, x), low, high);
    }
    accumulate(sums, column, g, hn::Sub(x, load(mean + column)));
  };
  sums.for_each_block(range,
                      [&](Range block) HWY_ATTR { sweep({op.rows, op.channels}, block, add); });
}

// dx = factor g + through_statistics(x - mean).
void input_gradient_lines(const BatchNormBackward& op, LineAffine own, const float* mean,
                          LineAffine through_statistics, Range range, float* dx) {
  const Floats low = splat(op.clip.value_or(Clip()).low);
  const Floats high = splat(op.clip.value_or(Clip()).high);
  const bool recompute = op.clip && op.y == nullptr;
  const float* dy = op.y != nullptr ? op.dresidual : op.dy;
  sweep({op.rows, op.channels}, range,
        [=, input = op.x](std::int64_t at, std::int64_t column, auto part) HWY_ATTR {
          const Floats x = part.load(input + at);
          Floats g = part.load(dy + at);
          if (recompute) g = behind_clip(g, apply(own, column, x), low, high);
          const Floats rest =
              through_statistics.factor != nullptr
                  ? apply(through_statistics, column, hn::Sub(x, load(mean + column)))
                  : zeros();
          part.store(hn::MulAdd(g, load(own.factor + column), rest), dx + at);
        });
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
    const float share = -1 / static_cast<float>(batch->rows);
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
