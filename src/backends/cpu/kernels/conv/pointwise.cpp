// In channels-last, each pass of a 1 by 1 convolution is one matrix product.
#include "backends/cpu/kernels/conv/algorithms.h"
#include "backends/cpu/kernels/conv/moments.h"
#include "backends/cpu/kernels/gemm.h"

namespace oarlock::cpu {
namespace {

class PointwiseConv final : public ConvKernel {
 public:
  explicit PointwiseConv(const ConvProblem& problem) : ConvKernel(problem) {
    const Gemm sizes = product_of({});
    workspace_ = reserve_bytes(gemm_scratch_bytes(sizes.m, sizes.n, sizes.k, tasks()));
  }

  std::string_view algorithm() const override { return "pointwise"; }

 private:
  Gemm product_of(const ConvOperands& operands) const {
    const std::int64_t pixels = shape().out_pixels();
    const std::int64_t in = shape().in_channels;
    const std::int64_t out = shape().out_channels;
    const MatrixView x{operands.x, in};
    const MatrixView weights{operands.weights, in};
    const MatrixView dy{operands.dy, out};
    if (problem().pass == ConvPass::kDataGradient) {
      return {pixels, in, out, dy, weights, operands.result, in};
    }
    if (problem().pass == ConvPass::kWeightGradient) {
      return {out, in, pixels, dy.transposed(), x, operands.result, in};
    }
    Gemm product{pixels, out, in, x, weights.transposed(), operands.result, out};
    product.bias = operands.bias;
    return product;
  }

  void compute(const ConvOperands& operands, const ChannelMoments& moments,
               float* scratch) const override {
    gemm(product_of(operands), tasks(), workspace_.in(scratch),
         [&](Range rows, Range columns, int task) {
           moments.add_rows(operands.result, rows, columns, task);
         });
  }

  Buffer workspace_;
};

}  // namespace

std::unique_ptr<ConvKernel> prepare_pointwise_conv(const ConvProblem& problem) {
  return std::make_unique<PointwiseConv>(problem);
}

}  // namespace oarlock::cpu
