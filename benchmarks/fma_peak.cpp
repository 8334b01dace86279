// Prints the GFLOP/s of float32 multiply-adds on registers alone, with the default threads and the
// widest vectors that the processor has: the roofline of a product.

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <vector>

#include "base/parallel.h"
#include "runtime/stopwatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "fma_peak.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

/// Returns the operations done.
double multiply_and_add() {
  volatile float value = 0;    // so that none can be left out
  constexpr int kChains = 12;  // enough to hide the latency
  constexpr int kRounds = 5'000'000;
  const Floats factor = splat(value);
  Floats sums[kChains];
  OARLOCK_UNROLL for (int i = 0; i < kChains; ++i) sums[i] = splat(static_cast<float>(i));
  for (int round = 0; round < kRounds; ++round) {
    OARLOCK_UNROLL for (Floats& sum : sums) add_product(sum, sum, factor);
  }
  OARLOCK_UNROLL for (const Floats& sum : sums) value = sum_of_lanes(sum);
  return 2.0 * kLanes * kChains * kRounds;
}

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {
namespace {

HWY_EXPORT(multiply_and_add);

double gflops() {
  std::vector<double> operations(default_thread_count());
  const runtime::Stopwatch stopwatch;
  parallel(default_thread_count(),
           [&](int task) { operations[task] = HWY_DYNAMIC_DISPATCH(multiply_and_add)(); });
  return std::reduce(operations.begin(), operations.end()) / stopwatch.milliseconds() / 1e6;
}

}  // namespace
}  // namespace oarlock::cpu

int main() {
  std::vector<double> rates(41);
  std::ranges::generate(rates, oarlock::cpu::gflops);
  std::ranges::sort(rates);
  std::printf("%.1f\n", rates[rates.size() / 2]);
}
#endif
