#include "backends/cpu/kernels/update.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/kernels/blocking.h"
#include "base/ints.h"
#include "base/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/update.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Floats constant(double value) { return splat(static_cast<float>(value)); }

/// Stores `step(i, part, parameter, gradient)` as the new parameter.
template <class Step>
HWY_INLINE void sweep(const UpdateRule& rule, const ParameterUpdate& update, Range range,
                      Step step) {
  const bool regularized = rule.l2 != 0;
  const Floats l2 = constant(rule.l2);
  for_each_vector(range.size(), [=](std::int64_t offset, auto part) HWY_ATTR {
    const std::int64_t i = range.begin + offset;
    const Floats parameter = part.load(update.parameter.before + i);
    Floats gradient = part.load(update.gradient + i);
    if (regularized) gradient = hn::MulAdd(l2, parameter, gradient);
    part.store(step(i, part, parameter, gradient), update.parameter.after + i);
  });
}

void sgd(const UpdateRule& rule, const ParameterUpdate& update, Range range) {
  const Floats rate = constant(rule.rate);
  sweep(rule, update, range,
        [=](std::int64_t, auto, Floats p, Floats g) HWY_ATTR { return hn::NegMulAdd(rate, g, p); });
}

void momentum(const UpdateRule& rule, const ParameterUpdate& update, Range range) {
  const Floats rate = constant(rule.rate);
  const Floats kept = constant(rule.beta1);
  const bool nesterov = rule.kind == UpdateRule::Kind::nesterov;
  sweep(rule, update, range, [=](std::int64_t i, auto part, Floats p, Floats g) HWY_ATTR {
    const Floats velocity = hn::MulAdd(kept, part.load(update.first.before + i), g);
    part.store(velocity, update.first.after + i);
    return hn::NegMulAdd(rate, nesterov ? hn::MulAdd(kept, velocity, g) : velocity, p);
  });
}

void adam(const UpdateRule& rule, const ParameterUpdate& update, Range range) {
  // Both bias corrections move into the rate and epsilon.
  const auto step = static_cast<double>(update.step);
  const double root = std::sqrt(1 - std::pow(rule.beta2, step));
  const Floats rate = constant(rule.rate * root / (1 - std::pow(rule.beta1, step)));
  const Floats epsilon = constant(rule.epsilon * root);
  const Floats shrink = constant(1 - rule.rate * rule.decay);
  const Floats old_first = constant(rule.beta1);
  const Floats new_first = constant(1 - rule.beta1);
  const Floats old_second = constant(rule.beta2);
  const Floats new_second = constant(1 - rule.beta2);
  sweep(rule, update, range, [=](std::int64_t i, auto part, Floats p, Floats g) HWY_ATTR {
    const Floats m =
        hn::MulAdd(old_first, part.load(update.first.before + i), hn::Mul(new_first, g));
    const Floats v = hn::MulAdd(old_second, part.load(update.second.before + i),
                                hn::Mul(hn::Mul(new_second, g), g));
    part.store(m, update.first.after + i);
    part.store(v, update.second.after + i);
    return hn::NegMulAdd(rate, hn::Div(m, hn::Add(hn::Sqrt(v), epsilon)), hn::Mul(p, shrink));
  });
}

void update_range(const UpdateRule& rule, const ParameterUpdate& update, Range range) {
  if (rule.kind == UpdateRule::Kind::adam) {
    adam(rule, update, range);
  } else if (rule.kind == UpdateRule::Kind::sgd) {
    sgd(rule, update, range);
  } else {
    momentum(rule, update, range);
  }
}

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

HWY_EXPORT(update_range);

void update_parameters(const UpdateRule& rule, std::span<const ParameterUpdate> updates,
                       int threads) {
  // Tasks take whole cache lines, so that their vectors stay aligned.
  std::int64_t lines = 0;
  for (const ParameterUpdate& update : updates) lines += ceil_div(update.size, kLineFloats);
  parallel_for(lines, threads_for(2 * kLineFloats * lines, threads), [&](Range share, int) {
    std::int64_t start = 0;
    for (const ParameterUpdate& update : updates) {
      const Range own{std::max<std::int64_t>((share.begin - start) * kLineFloats, 0),
                      std::min((share.end - start) * kLineFloats, update.size)};
      if (own.size() > 0) HWY_DYNAMIC_DISPATCH(update_range)(rule, update, own);
      start += ceil_div(update.size, kLineFloats);
    }
  });
}

}  // namespace oarlock::cpu
#endif
