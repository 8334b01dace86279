#include "backends/cpu/kernels/rotary.h"

#include "base/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/rotary.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

// Tokens count across the batch.
void rotate_tokens(const Rotary& op, Range tokens) {
  const Floats direction = splat(op.inverse ? -1 : 1);
  const std::int64_t pairs = op.pairs;
  for (std::int64_t token = tokens.begin; token < tokens.end; ++token) {
    const auto row_of = [row = token / op.length, place = token % op.length](const auto& all) {
      return all.data + row * all.batch_stride + place * all.row_stride;
    };
    const float* cosines = row_of(op.cos);
    const float* sines = row_of(op.sin);
    for (std::int64_t head = 0; head < op.heads; ++head) {
      const float* x = row_of(op.x) + head * op.x.head_stride;
      float* y = row_of(op.y) + head * op.y.head_stride;
      for_each_vector(pairs, [=](std::int64_t i, auto part) HWY_ATTR {
        const Floats cos = part.load(cosines + i);
        const Floats sin = hn::Mul(part.load(sines + i), direction);
        const Floats a = part.load(x + i);
        const Floats b = part.load(x + pairs + i);
        part.store(hn::NegMulAdd(b, sin, hn::Mul(a, cos)), y + i);
        part.store(hn::MulAdd(a, sin, hn::Mul(b, cos)), y + pairs + i);
      });
    }
  }
}

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

HWY_EXPORT(rotate_tokens);

void rotary(const Rotary& op, int threads) {
  const std::int64_t tokens = op.batch * op.length;
  parallel_for(tokens, threads_for(tokens * op.heads * 2 * op.pairs, threads),
               [&](Range share, int) { HWY_DYNAMIC_DISPATCH(rotate_tokens)(op, share); });
}

}  // namespace oarlock::cpu
#endif
