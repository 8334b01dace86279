// Any convolution, one group at a time and without copying its source. The filters, or the sums of
// their gradient, are kept as panels with the result channels of a group in the lanes.
#include <algorithm>

#include "backends/cpu/kernels/blocking.h"
#include "backends/cpu/kernels/conv/algorithms.h"
#include "backends/cpu/kernels/conv/direct_tiles.h"
#include "backends/cpu/kernels/conv/moments.h"
#include "backends/cpu/kernels/gemm_tiles.h"
#include "base/ints.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;

// So many floats of a panel stay in the second-level cache while a band's pixels pass.
constexpr int64_t kBlockFloats = 65536;
// Enough pixels in a band to repay fetching the panels.
constexpr int64_t kLeastPixels = 256;

// Tasks that share pixels each need sums for the whole weight gradient. So they share the groups
// instead, as far as that comes out even and leaves each enough of the weights.
int group_parts(const ConvShape& s, int tasks) {
  int parts = static_cast<int>(std::clamp<int64_t>(s.weight_count() / kBlockFloats, 1, tasks));
  while (tasks % parts != 0 || (s.groups % parts != 0 && s.groups < 8 * parts)) --parts;
  return parts;
}

class DirectConv final : public ConvKernel {
 public:
  explicit DirectConv(const ConvProblem& problem)
      : ConvKernel(problem),
        depth_(shape().in_channels / shape().groups),
        width_(shape().out_channels / shape().groups),
        group_parts_(group_parts(shape(), tasks())),
        regions_(problem, kLeastPixels, pixel_parts()) {
    if (problem.pass == ConvPass::kDataGradient) std::swap(depth_, width_);
    group_floats_ = shape().taps() * depth_ * round_up(width_, kWidestVector);
    panels_ = reserve(shape().groups * group_floats_, sums_weights() ? pixel_parts() : 1);
    lists_ = reserve_bytes(regions_.bytes(), tasks());
  }

  std::string_view algorithm() const override { return "direct"; }

 private:
  /// A few of a group's result channels, as [tap][source channel][pitch].
  struct Panel {
    int64_t group;
    Range columns;
    int64_t offset;
    int64_t pitch;
    bool paired;
  };

  bool sums_weights() const { return problem().pass == ConvPass::kWeightGradient; }
  int pixel_parts() const { return tasks() / group_parts_; }

  void compute(const ConvOperands& operands, const ChannelMoments& moments,
               float* scratch) const override {
    if (!sums_weights()) {
      share_panels([&](const Panel& panel) { pack(operands.weights, panel, scratch); });
    }
    parallel(tasks(), [&](int task) {
      const int part = task / group_parts_;
      const Range groups = share_of(shape().groups, task % group_parts_, group_parts_);
      const Range bands = share_of(regions_.bands(), part, pixel_parts());
      float* panels = panels_.in(scratch, sums_weights() ? part : 0);
      if (sums_weights())
        std::fill_n(panels + groups.begin * group_floats_, groups.size() * group_floats_, 0.0F);
      for (int64_t index = bands.begin; index < bands.end; ++index) {
        const Range band = regions_.band(index);
        const auto regions = regions_.list(band, lists_.in(scratch, task));
        for (int64_t i = groups.begin * panel_count(); i < groups.end * panel_count(); ++i)
          multiply(operands, regions, panel_at(i), panels);
        moments.add_rows(operands.result, band, {groups.begin * width_, groups.end * width_}, task);
      }
    });
    if (sums_weights()) {
      share_panels([&](const Panel& panel) { unpack(scratch, panel, operands.result); });
    }
  }

  int64_t panel_count() const { return ceil_div(width_, direct_panel_width()); }  ///< of a group

  Panel panel_at(int64_t index) const {
    const int64_t group = index / panel_count();
    const Range columns = Blocks{width_, direct_panel_width()}[index % panel_count()];
    const int64_t lanes = panel_width() / 2;
    return {group, columns, group * group_floats_ + columns.begin * shape().taps() * depth_,
            round_up(columns.size(), lanes),
            lanes > 1 && columns.size() <= lanes && depth_ % 2 == 0};
  }

  void share_panels(FunctionRef<void(const Panel&)> body) const {
    parallel_for(shape().groups * panel_count(), threads_for(shape().weight_count(), tasks()),
                 [&](Range own, int) {
                   for (int64_t i = own.begin; i < own.end; ++i) body(panel_at(i));
                 });
  }

  void pack(const float* weights, const Panel& panel, float* scratch) const {
    const int64_t taps = shape().taps();
    const bool forward = problem().pass == ConvPass::kForward;
    const int64_t channel_stride = forward ? taps : width_ * taps;
    const int64_t column_stride = forward ? depth_ * taps : taps;
    weights += panel.group * depth_ * width_ * taps + panel.columns.begin * column_stride;
    float* to = panels_.in(scratch) + panel.offset;
    if (panel.columns.size() < panel.pitch) std::fill_n(to, taps * depth_ * panel.pitch, 0.0F);
    for (int64_t channel = 0; channel < depth_; ++channel) {
      copy_matrix({weights + channel * channel_stride, 1, column_stride}, taps,
                  panel.columns.size(), to + channel * panel.pitch, depth_ * panel.pitch);
    }
    if (panel.paired) pair_rows(to, taps * depth_);
  }

  void unpack(float* scratch, const Panel& panel, float* dw) const {
    const int64_t taps = shape().taps();
    float* sums = panels_.in(scratch) + panel.offset;
    for (int part = 1; part < pixel_parts(); ++part)
      add_floats(panels_.in(scratch, part) + panel.offset, taps * depth_ * panel.pitch, sums);
    if (panel.paired) unpair_rows(sums, taps * depth_);
    dw += (panel.group * width_ + panel.columns.begin) * depth_ * taps;
    for (int64_t channel = 0; channel < depth_; ++channel) {
      copy_matrix({sums + channel * panel.pitch, 1, depth_ * panel.pitch}, panel.columns.size(),
                  taps, dw + channel * taps, depth_ * taps);
    }
  }

  void multiply(const ConvOperands& operands, std::span<const PixelRegion> regions,
                const Panel& panel, float* panels) const {
    const float* source = problem().pass == ConvPass::kDataGradient ? operands.dy : operands.x;
    const int64_t column = panel.group * width_ + panel.columns.begin;
    const Blocks blocks =
        Blocks::even(depth_, ceil_div(kBlockFloats, shape().taps() * panel.pitch), kLineFloats);
    for_each_piece({0, depth_}, blocks.size, [&](Range channels) {
      const float* first = source + panel.group * depth_ + channels.begin;
      const FilterPanel block{panels + panel.offset + channels.begin * panel.pitch,
                              depth_ * panel.pitch, channels.size(), panel.columns.size(),
                              panel.paired};
      for (const PixelRegion& region : regions) {
        if (sums_weights()) {
          add_weight_gradient(region, first, operands.dy + column, block);
        } else {
          convolve_region(region, first, block,
                          {operands.result + column, channels.begin > 0,
                           problem().bias ? operands.bias + column : nullptr});
        }
      }
    });
  }

  int64_t depth_;  ///< the channels of a group in the source
  int64_t width_;  ///< and in the result
  int group_parts_;
  PixelRegions regions_;
  int64_t group_floats_;  ///< of its panels
  Buffer panels_;
  Buffer lists_;
};

}  // namespace

std::unique_ptr<ConvKernel> prepare_direct_conv(const ConvProblem& problem) {
  return std::make_unique<DirectConv>(problem);
}

}  // namespace oarlock::cpu
