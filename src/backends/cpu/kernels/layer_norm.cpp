#include "backends/cpu/kernels/layer_norm.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/kernels/column_sums.h"
#include "base/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/layer_norm.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

void normalize_rows(LayerNorm op, Range rows) {
  const double share = 1 / static_cast<double>(op.columns);
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    const float* x = op.x + row * op.columns;
    float* y = op.y + row * op.columns;
    if (op.mean != nullptr) op.mean[row] = static_cast<float>(sum_of(x, op.columns) * share);
    const Floats mean = splat(op.mean != nullptr ? op.mean[row] : 0);
    const double squares = sum_over(op.columns, [=](std::int64_t i, auto part) HWY_ATTR {
      const Floats centred = hn::Sub(part.load(x + i), mean);
      return hn::Mul(centred, centred);
    });
    op.inverse_std[row] = 1 / std::sqrt(static_cast<float>(squares * share) + op.epsilon);
    const Floats inverse_std = splat(op.inverse_std[row]);
    for_each_vector(op.columns, [=](std::int64_t i, auto part) HWY_ATTR {
      const Floats unit = hn::Mul(hn::Sub(part.load(x + i), mean), inverse_std);
      part.store(hn::MulAdd(unit, part.load(op.scale + i), part.load(op.bias + i)), y + i);
    });
  }
}

void backward_row(const LayerNormBackward& op, std::int64_t row, ColumnSums sums) {
  const float* x = op.x + row * op.columns;
  const float* dy = op.dy + row * op.columns;
  float* dx = op.dx + row * op.columns;
  const Floats mean = splat(op.mean != nullptr ? op.mean[row] : 0);
  const Floats inverse_std = splat(op.inverse_std[row]);
  const auto unit = [=](std::int64_t i, auto part)
                        HWY_ATTR { return hn::Mul(hn::Sub(part.load(x + i), mean), inverse_std); };
  const auto dunit = [dy, scale = op.scale](std::int64_t i, auto part)
                         HWY_ATTR { return hn::Mul(part.load(dy + i), part.load(scale + i)); };
  const auto product = [=](std::int64_t i, auto part)
                           HWY_ATTR { return hn::Mul(unit(i, part), dunit(i, part)); };
  const double share = 1 / static_cast<double>(op.columns);
  const Floats slope = splat(static_cast<float>(sum_over(op.columns, product) * share));
  const Floats offset =
      splat(op.mean != nullptr ? static_cast<float>(sum_over(op.columns, dunit) * share) : 0);
  for_each_vector(op.columns, [=](std::int64_t i, auto part) HWY_ATTR {
    const Floats dout = part.load(dy + i);
    const Floats normalized = unit(i, part);
    const Floats free = hn::NegMulAdd(normalized, slope, hn::Sub(dunit(i, part), offset));
    part.store(hn::Mul(free, inverse_std), dx + i);
    store(hn::Add(load(sums.first + i), dout), sums.first + i);
    store(hn::MulAdd(dout, normalized, load(sums.second + i)), sums.second + i);
  });
}

void backward_rows(const LayerNormBackward& op, Range rows, const ColumnSums& sums) {
  sums.for_each_block(rows, [&](Range block) HWY_ATTR {
    for (std::int64_t row = block.begin; row < block.end; ++row) backward_row(op, row, sums);
  });
}

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

namespace {

HWY_EXPORT(normalize_rows);
HWY_EXPORT(backward_rows);

}  // namespace

void layer_norm(const LayerNorm& op, int threads) {
  parallel_for(op.rows, threads_for(2 * op.rows * op.columns, threads),
               [&](Range rows, int) { HWY_DYNAMIC_DISPATCH(normalize_rows)(op, rows); });
}

std::int64_t layer_norm_backward_scratch_bytes(std::int64_t columns, int threads) {
  return ColumnSums::scratch_bytes(columns, threads);
}

void layer_norm_backward(const LayerNormBackward& op, void* scratch, int threads) {
  const int tasks = threads_for(2 * op.rows * op.columns, threads);
  parallel_for(op.rows, tasks, [&](Range rows, int task) {
    HWY_DYNAMIC_DISPATCH(backward_rows)(op, rows, ColumnSums(scratch, op.columns, task));
  });
  const ColumnSums sums = ColumnSums::merge(scratch, op.columns, op.columns, tasks);
  std::copy_n(sums.first_total, op.columns, op.dbias);
  std::copy_n(sums.second_total, op.columns, op.dscale);
}

}  // namespace oarlock::cpu
#endif
