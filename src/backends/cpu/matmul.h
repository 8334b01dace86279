#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/int16_gemm.h"
#include "backends/cpu/kernels/packed_gemm.h"
#include "backends/cpu/matrix.h"
#include "backends/kernel_args.h"

namespace oarlock::cpu {

/// A batched product for fixed shapes and strides. Its operands may be narrow, and its result is
/// float32 and row-major.
class Matmul {
 public:
  /// May ask for another layout of `a`, as a kernel request does. With `may_pack`, `b` is the same
  /// in every run.
  Matmul(TensorDesc& a, const TensorDesc& b, const ir::Attrs& attrs, int threads,
         bool may_pack = false);

  /// If there is one, `run` takes its result for `b`, which is this input of the kernel.
  std::vector<Kernel::Packing> packings(int input) const;

  std::int64_t scratch_bytes() const;
  double flops() const;
  bool is_batched() const { return count_ > 1; }
  /// What a kernel's name says of its arithmetic: ".int16", or nothing for float32.
  std::string name_suffix() const { return int16_ ? ".int16" : ""; }

  /// The epilogue sees the result as one matrix, whose rows count through all the leading axes.
  /// `bias`, if given, has a value for each column.
  void run(const void* a, const void* b, float* c, void* scratch, GemmEpilogue epilogue = {},
           const float* bias = nullptr) const;

 private:
  struct BatchAxis {
    std::int64_t size;
    std::int64_t a_stride;
    std::int64_t b_stride;
  };

  void lay_out(const TensorDesc& a, const TensorDesc& b, const ir::Attrs& attrs);

  Gemm product_;                 ///< of one matrix, without addresses
  std::vector<BatchAxis> axes_;  ///< from the innermost
  std::int64_t count_ = 1;
  int tasks_ = 1;    ///< that share the matrices
  int threads_ = 1;  ///< that share one matrix
  std::int64_t scratch_per_task_ = 0;
  std::optional<PackedGemm> packed_;
  std::optional<Int16Gemm> int16_;
};

}  // namespace oarlock::cpu
