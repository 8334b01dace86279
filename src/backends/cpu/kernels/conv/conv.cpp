#include "backends/cpu/kernels/conv/conv.h"

#include <algorithm>

#include "backends/cpu/kernels/conv/algorithms.h"
#include "backends/cpu/kernels/conv/moments.h"
#include "backends/cpu/kernels/conv/tap_runs.h"
#include "backends/cpu/kernels/conv/winograd_blocks.h"
#include "backends/cpu/kernels/packed_product.h"
#include "base/error.h"
#include "base/ints.h"
#include "base/memory.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;

constexpr int64_t kFloatBytes = sizeof(float);

// With more filters for an input channel, they fill enough lanes without copies of that channel.
constexpr int64_t kMostCopies = 7;

// With an empty dimension, every sum has no terms.
class EmptyConv final : public ConvKernel {
 public:
  using ConvKernel::ConvKernel;
  std::string_view algorithm() const override { return "empty"; }

 private:
  void compute(const ConvOperands& operands, const ChannelMoments& moments,
               float* /*scratch*/) const override {
    const ConvShape& s = shape();
    if (problem().pass == ConvPass::kDataGradient) {
      std::fill_n(operands.result, s.in_pixels() * s.in_channels, 0.0F);
    } else if (problem().pass == ConvPass::kWeightGradient) {
      std::fill_n(operands.result, s.weight_count(), 0.0F);
    } else {
      for (int64_t i = 0; i < s.out_pixels() * s.out_channels; ++i) {
        operands.result[i] = problem().bias ? operands.bias[i % s.out_channels] : 0;
      }
      moments.add_rows(operands.result, {0, s.out_pixels()}, {0, s.out_channels}, 0);
    }
  }
};

bool is_pointwise(const ConvAxis& axis) {
  return axis.kernel == 1 && axis.stride == 1 && axis.pad == 0 && axis.input == axis.output;
}

bool suits_winograd(const ConvAxis& axis) { return axis.kernel == 3 && axis.stride == 1; }

// The share of the taps that do not fall in the padding.
double share_inside(const ConvAxis& axis) {
  int64_t inside = 0;
  for (const TapRun& run : TapRuns(axis, ConvPass::kForward).runs) inside += run.count * run.taps;
  return static_cast<double>(inside) / static_cast<double>(axis.output * axis.kernel);
}

// Costs are in multiply-adds. Winograd does 36 of them for 16 outputs, where direct convolution
// does 144, but it transforms every tile and every filter, and computes whole tiles at the edges.
// Packed filters cost even more: they are four times as large, and come from memory.
bool winograd_pays(const ConvShape& s, bool packed) {
  constexpr double kTileTransform = 220;
  const double filter_cost = packed ? 480 : 250;
  constexpr int64_t kVector = 8;
  const auto tiles = static_cast<double>(s.batch * tiles_along(s.rows) * tiles_along(s.columns));
  const auto in = static_cast<double>(round_up(s.in_channels, kVector));
  const auto out = static_cast<double>(round_up(s.out_channels, kVector));
  const double cost =
      tiles * (36 * in * out + kTileTransform * (in + out)) + filter_cost * in * out;
  double direct = static_cast<double>(s.flops()) / 2;
  // The other choice for a dilated filter passes over the padding, and runs closer to the peak.
  if (s.columns.dilation > 1) direct *= 0.85 * share_inside(s.rows) * share_inside(s.columns);
  return cost < direct;
}

bool chooses_winograd(const ConvProblem& problem) {
  const ConvShape& s = problem.shape;
  return problem.winograd && s.groups == 1 && suits_winograd(s.rows) && suits_winograd(s.columns) &&
         winograd_pays(s, problem.may_pack);
}

// A group with fewer filters would leave most lanes empty.
bool chooses_packed(const ConvProblem& problem) {
  const ConvShape& s = problem.shape;
  return problem.may_pack && s.flops() > 0 && s.in_pixels() > 0 && !chooses_winograd(problem) &&
         (s.groups == 1 || s.out_channels >= 4 * s.groups);
}

// With more, the copy of a patch is a small part of the work on it.
bool has_few_filters(const ConvShape& s) {
  return s.out_channels <= 32 && s.taps() > 1 && s.weight_count() <= 65536;
}

}  // namespace

ConvKernel::ConvKernel(const ConvProblem& problem)
    : problem_(problem), tasks_(threads_for(problem.shape.flops() / 16, problem.threads)) {
  if (problem.statistics) {
    moments_ = reserve_bytes(ChannelMoments::bytes(problem.shape.out_channels, tasks_));
  }
}

ConvKernel::Buffer ConvKernel::reserve_bytes(int64_t bytes, int64_t pieces) {
  const int64_t stride = round_up(bytes, kAlignment);
  const Buffer buffer{scratch_bytes_ / kFloatBytes, stride / kFloatBytes};
  scratch_bytes_ += stride * pieces;
  return buffer;
}

ConvKernel::Buffer ConvKernel::reserve(int64_t floats, int64_t pieces) {
  return reserve_bytes(floats * kFloatBytes, pieces);
}

void ConvKernel::run(const ConvOperands& operands, void* scratch) const {
  auto* floats = static_cast<float*>(scratch);
  ensure(problem_.bias == (operands.bias != nullptr) || shape().out_channels == 0,
         "a convolution has a bias exactly if it was prepared for one");
  if (!problem_.statistics) {
    compute(operands, ChannelMoments(), floats);
    if (finishes() || !operands.finish.does_anything()) return;
    const int64_t count = shape().out_pixels() * shape().out_channels;
    return parallel_for(count, threads_for(count, problem_.threads), [&](Range part, int) {
      finish_floats(operands.result + part.begin, part.size(), operands.finish.from(part.begin));
    });
  }
  const ChannelMoments moments(moments_.in(floats), shape().out_channels, tasks_);
  compute(operands, moments, floats);
  moments.finish(shape().out_pixels(), operands.mean, operands.variance);
}

bool reads_planar(const ConvProblem& problem) {
  return chooses_packed(problem) && problem.shape.in_channels <= 8;
}

std::unique_ptr<ConvKernel> prepare_conv(const ConvProblem& problem) {
  const ConvShape& s = problem.shape;
  ensure(problem.pass == ConvPass::kForward || !(problem.bias || problem.statistics),
         "only a forward convolution has a bias or statistics");
  ensure(!problem.clip || s.is_depthwise(), "only a depthwise convolution clips its input");
  if (s.flops() == 0 || s.in_pixels() == 0) return std::make_unique<EmptyConv>(problem);
  if (chooses_packed(problem)) return prepare_packed_conv(problem);
  if (problem.may_pack && s.is_depthwise() && s.groups > 1)
    return prepare_packed_depthwise_conv(problem);
  if (s.is_depthwise() && (s.groups > 1 || problem.clip)) return prepare_depthwise_conv(problem);
  const bool for_weights = problem.pass == ConvPass::kWeightGradient;
  if (chooses_winograd(problem)) {
    return for_weights ? prepare_winograd_weight_gradient(problem) : prepare_winograd_conv(problem);
  }
  if (s.groups > 1 && s.groups == s.in_channels && s.out_channels <= kMostCopies * s.in_channels)
    return prepare_depthwise_multiplier_conv(problem);
  if (s.groups > 1 || s.columns.dilation > 1) {
    return has_narrow_groups(s) ? prepare_narrow_groups_conv(problem)
                                : prepare_direct_conv(problem);
  }
  if (is_pointwise(s.rows) && is_pointwise(s.columns)) return prepare_pointwise_conv(problem);
  if (problem.pass != ConvPass::kDataGradient && has_few_filters(s))
    return prepare_indexed_conv(problem);
  return prepare_patch_conv(problem);
}

}  // namespace oarlock::cpu
