#include "backends/cpu/kernels/attention_rows.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/attention_rows.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

void add_mask(const ScoreRow& row) {
  if (row.mask == nullptr) return;
  if (row.mask_stride == 1) {
    const auto add = [](Floats a, Floats b) HWY_ATTR { return hn::Add(a, b); };
    map(row.count, row.scores, add, row.scores, row.mask);
  } else {
    for (std::int64_t i = 0; i < row.count; ++i) row.scores[i] += row.mask[i * row.mask_stride];
  }
}

void first_softmax(const ScoreRow& row, float* statistic) {
  add_mask(row);
  const float peak = row_peak(row.scores, row.count);
  statistic[0] = peak == -kInfinity ? 0 : peak;
  const double total = exponentiate(row.scores, row.count, statistic[0], row.scores);
  statistic[1] = total == 0 ? 0 : std::log(static_cast<float>(total));
  if (total != 0) scale_row(row.scores, row.count, 1 / total);
}

void second_softmax(const ScoreRow& row, const float* statistic) {
  add_mask(row);
  const Floats peak = splat(statistic[0]);
  const Floats log_total = splat(statistic[1]);
  const auto probability = [=](Floats score) HWY_ATTR {
    return exp_no_overflow(hn::Sub(hn::Sub(score, peak), log_total));
  };
  map(row.count, row.scores, probability, row.scores);
}

void score_gradient(const float* probabilities, const float* kept, std::int64_t count,
                    float* gradient) {
  const Floats mean = splat(static_cast<float>(row_dot(kept, gradient, count)));
  const auto of_score = [mean](Floats probability, Floats weight, Floats dweight) HWY_ATTR {
    return hn::NegMulAdd(probability, mean, hn::Mul(weight, dweight));
  };
  map(count, gradient, of_score, probabilities, kept, gradient);
}

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

HWY_EXPORT(first_softmax);
HWY_EXPORT(second_softmax);
HWY_EXPORT(score_gradient);

void softmax_scores(const ScoreRow& row, float* statistic) {
  HWY_DYNAMIC_DISPATCH(first_softmax)(row, statistic);
}

void redo_softmax_scores(const ScoreRow& row, const float* statistic) {
  HWY_DYNAMIC_DISPATCH(second_softmax)(row, statistic);
}

void score_gradient_row(const float* probabilities, const float* kept, std::int64_t count,
                        float* gradient) {
  HWY_DYNAMIC_DISPATCH(score_gradient)(probabilities, kept, count, gradient);
}

}  // namespace oarlock::cpu
#endif
