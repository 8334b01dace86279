#include "backends/cpu/kernels/softmax.h"

#include <algorithm>
#include <cmath>

#include "base/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/softmax.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

void softmax_rows(const Softmax& op, const float* x, float* y, Range rows) {
  const std::int64_t count = op.columns;
  for (std::int64_t at = rows.begin * count; at < rows.end * count; at += count) {
    const float peak = row_peak(x + at, count);
    const double total = exponentiate(x + at, count, peak, op.logarithm ? nullptr : y + at);
    if (op.logarithm) {
      const Floats log_total = splat(static_cast<float>(std::log(total)));
      const auto shift = [=](Floats v)
                             HWY_ATTR { return hn::Sub(hn::Sub(v, splat(peak)), log_total); };
      map(count, y + at, shift, x + at);
    } else {
      scale_row(y + at, count, 1 / total);
    }
  }
}

void softmax_backward_rows(const Softmax& op, const float* y, const float* dy, float* dx,
                           Range rows) {
  const std::int64_t count = op.columns;
  for (std::int64_t at = rows.begin * count; at < rows.end * count; at += count) {
    if (op.logarithm) {
      const Floats total = splat(static_cast<float>(sum_of(dy + at, count)));
      const auto gradient = [total](Floats out, Floats dout) HWY_ATTR {
        return hn::NegMulAdd(exp_no_overflow(out), total, dout);
      };
      map(count, dx + at, gradient, y + at, dy + at);
    } else {
      const Floats mean = splat(static_cast<float>(row_dot(y + at, dy + at, count)));
      const auto gradient = [mean](Floats out, Floats dout)
                                HWY_ATTR { return hn::Mul(out, hn::Sub(dout, mean)); };
      map(count, dx + at, gradient, y + at, dy + at);
    }
  }
}

// A row's target puts `label_mass` on its label and, with smoothing, `spread` times its weight on
// every class.
double label_mass(const CrossEntropy& op, std::int64_t label) {
  return (1.0 - op.smoothing) * (op.weights != nullptr ? op.weights[label] : 1.0F);
}

double spread(const CrossEntropy& op) { return op.smoothing / static_cast<double>(op.classes); }

double spread_mass(const CrossEntropy& op) {
  if (op.smoothing == 0 || op.weights == nullptr) return op.smoothing;
  return spread(op) * sum_of(op.weights, op.classes);
}

void cross_entropy_rows(const CrossEntropy& op, float* losses, Range rows) {
  const double smoothed = spread_mass(op);
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    const std::int64_t label = op.labels[row];
    if (label == op.ignore_index) {
      losses[row] = 0;
      continue;
    }
    const float* x = op.logits + row * op.classes;
    const float peak = row_peak(x, op.classes);
    const double log_total = std::log(exponentiate(x, op.classes, peak, nullptr));
    double loss = label_mass(op, label) * (log_total + (peak - x[label]));
    if (op.smoothing != 0) {
      const double gaps = sum_over(op.classes, [&](std::int64_t i, auto part) HWY_ATTR {
        return hn::Mul(hn::Sub(splat(peak), part.load(x + i)), load_or(part, op.weights, i, 1));
      });
      loss += smoothed * log_total + spread(op) * gaps;
    }
    losses[row] = static_cast<float>(loss);
  }
}

void cross_entropy_backward_rows(const CrossEntropy& op, const float* dlosses, float* dlogits,
                                 Range rows) {
  const double smoothed = spread_mass(op);
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    const std::int64_t label = op.labels[row];
    float* dx = dlogits + row * op.classes;
    if (label == op.ignore_index) {
      std::fill_n(dx, op.classes, 0.0F);
      continue;
    }
    const float* x = op.logits + row * op.classes;
    const double total = exponentiate(x, op.classes, row_peak(x, op.classes), dx);
    const double dloss = dlosses[row];
    const double mass = label_mass(op, label);
    const Floats per_power = splat(static_cast<float>(dloss * (mass + smoothed) / total));
    const Floats per_weight = splat(static_cast<float>(dloss * spread(op)));
    for_each_vector(op.classes, [=, weights = op.weights](std::int64_t i, auto part) HWY_ATTR {
      const Floats target = hn::Mul(per_weight, load_or(part, weights, i, 1));
      part.store(hn::MulSub(part.load(dx + i), per_power, target), dx + i);
    });
    dx[label] -= static_cast<float>(dloss * mass);
  }
}

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

namespace {

HWY_EXPORT(softmax_rows);
HWY_EXPORT(softmax_backward_rows);
HWY_EXPORT(cross_entropy_rows);
HWY_EXPORT(cross_entropy_backward_rows);

void for_rows(std::int64_t rows, std::int64_t columns, int threads, FunctionRef<void(Range)> body) {
  // An element costs a few plain ones, and a row's two reductions cost a few dozen.
  const int tasks = threads_for(rows * (3 * columns + 64), threads);
  parallel_for(rows, tasks, [&](Range share, int) { body(share); });
}

}  // namespace

void softmax(const Softmax& op, const float* x, float* y, int threads) {
  for_rows(op.rows, op.columns, threads,
           [&](Range rows) { HWY_DYNAMIC_DISPATCH(softmax_rows)(op, x, y, rows); });
}

void softmax_backward(const Softmax& op, const float* y, const float* dy, float* dx, int threads) {
  for_rows(op.rows, op.columns, threads,
           [&](Range rows) { HWY_DYNAMIC_DISPATCH(softmax_backward_rows)(op, y, dy, dx, rows); });
}

void cross_entropy(const CrossEntropy& op, float* losses, int threads) {
  for_rows(op.rows, op.classes, threads,
           [&](Range rows) { HWY_DYNAMIC_DISPATCH(cross_entropy_rows)(op, losses, rows); });
}

void cross_entropy_backward(const CrossEntropy& op, const float* dlosses, float* dlogits,
                            int threads) {
  for_rows(op.rows, op.classes, threads, [&](Range rows) {
    HWY_DYNAMIC_DISPATCH(cross_entropy_backward_rows)(op, dlosses, dlogits, rows);
  });
}

}  // namespace oarlock::cpu
#endif
