// Several filters for each input channel: a depthwise convolution of the input with each channel
// repeated, whose weights lie in the same order.
#include <algorithm>
#include <numeric>

#include "backends/cpu/kernels/conv/algorithms.h"
#include "backends/cpu/kernels/conv/moments.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;

std::unique_ptr<ConvKernel> prepare_on_repeated_channels(ConvProblem problem) {
  problem.shape.in_channels = problem.shape.groups = problem.shape.out_channels;
  problem.statistics = false;
  problem.may_pack = false;
  return prepare_depthwise_conv(problem);
}

class MultiplierConv final : public ConvKernel {
 public:
  explicit MultiplierConv(const ConvProblem& problem)
      : ConvKernel(problem),
        depthwise_(prepare_on_repeated_channels(problem)),
        repeated_(reserve(shape().in_pixels() * shape().out_channels)),
        workspace_(reserve_bytes(depthwise_->scratch_bytes())) {}

  std::string_view algorithm() const override { return "depthwise_multiplier"; }

 private:
  void compute(const ConvOperands& operands, const ChannelMoments& moments,
               float* scratch) const override {
    const int64_t copies = shape().out_channels / shape().in_channels;
    const int64_t count = shape().in_pixels() * shape().in_channels;
    float* repeated = repeated_.in(scratch);
    if (problem().pass == ConvPass::kDataGradient) {
      depthwise_->run({.weights = operands.weights, .dy = operands.dy, .result = repeated},
                      workspace_.in(scratch));
      return parallel_for(count, tasks(), [&](Range own, int) {
        for (int64_t i = own.begin; i < own.end; ++i) {
          const float* first = repeated + i * copies;
          operands.result[i] = std::accumulate(first + 1, first + copies, *first);
        }
      });
    }
    parallel_for(count, tasks(), [&](Range own, int) {
      for (int64_t i = own.begin; i < own.end; ++i)
        std::fill_n(repeated + i * copies, copies, operands.x[i]);
    });
    depthwise_->run({repeated, operands.weights, operands.dy, operands.bias, operands.result},
                    workspace_.in(scratch));
    if (!problem().statistics) return;
    parallel_for(shape().out_pixels(), tasks(), [&](Range pixels, int task) {
      moments.add_rows(operands.result, pixels, {0, shape().out_channels}, task);
    });
  }

  std::unique_ptr<ConvKernel> depthwise_;
  Buffer repeated_;
  Buffer workspace_;
};

}  // namespace

std::unique_ptr<ConvKernel> prepare_depthwise_multiplier_conv(const ConvProblem& problem) {
  return std::make_unique<MultiplierConv>(problem);
}

}  // namespace oarlock::cpu
