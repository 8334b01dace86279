#pragma once

#include <cstdint>

#include "backends/cpu/kernels/factor.h"
#include "backends/cpu/kernels/gemm.h"

namespace oarlock::cpu {

/// A `Gemm` whose operands may be 16-bit. It sums in float32, and unless an operand is a vector,
/// gives the bits that the widened operands would.
struct MixedGemm {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  Factor a;
  Factor b;
  float* c = nullptr;
  std::int64_t ldc = 0;
  float alpha = 1;
  bool accumulate = false;
  const float* bias = nullptr;
};

/// It needs the same scratch as `gemm`.
void mixed_gemm(const MixedGemm& product, int threads, void* scratch, GemmEpilogue epilogue = {});

}  // namespace oarlock::cpu
