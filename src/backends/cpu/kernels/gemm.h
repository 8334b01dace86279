#pragma once

#include <cstdint>

#include "backends/cpu/kernels/factor.h"
#include "base/function_ref.h"
#include "base/parallel.h"

namespace oarlock::cpu {

/// C[m, n] = alpha * A[m, k] * B[k, n]. C is row-major, with rows `ldc` apart, and overlaps
/// neither A nor B. Sums are float32, whatever the formats of A and B.
struct Gemm {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  Factor a;
  Factor b;
  float* c = nullptr;
  std::int64_t ldc = 0;
  float alpha = 1;
  bool accumulate = false;      ///< add to what C holds; otherwise C is never read
  const float* bias = nullptr;  ///< n values added to each row; not together with `accumulate`
};

/// Called once for each finished block of C while it is in cache, on the thread of `task`, which is
/// below the thread count. Which task gets which block depends on the sizes and that count alone.
/// Blocks are at least 128 columns wide where n allows.
using GemmEpilogue = FunctionRef<void(Range rows, Range columns, int task)>;

/// A multiple of 64. With one thread, it is also enough for any product that is nowhere larger.
std::int64_t gemm_scratch_bytes(std::int64_t m, std::int64_t n, std::int64_t k, int threads = 1);

/// `scratch` is aligned to 64 bytes.
void gemm(const Gemm& product, int threads, void* scratch, GemmEpilogue epilogue = {});

/// The product on the calling thread, for use inside a parallel region.
void gemm_serial(const Gemm& product, void* scratch, GemmEpilogue epilogue = {});

}  // namespace oarlock::cpu
