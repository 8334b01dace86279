// Groups of a few channels, as ResNeXt and RegNet have them. One group at a time would leave most
// lanes empty, so a vector takes all the groups that it holds (see narrow_tiles.h).
#include <algorithm>
#include <bit>

#include "backends/cpu/kernels/conv/algorithms.h"
#include "backends/cpu/kernels/conv/moments.h"
#include "backends/cpu/kernels/conv/narrow_tiles.h"
#include "backends/cpu/kernels/gemm_tiles.h"
#include "base/error.h"
#include "base/ints.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;

// Enough pixels in a band to fill the tiles of the regions at its sides.
constexpr int64_t kLeastPixels = 256;

int64_t lanes() { return panel_width() / 2; }

class NarrowGroupsConv final : public ConvKernel {
 public:
  explicit NarrowGroupsConv(const ConvProblem& problem)
      : ConvKernel(problem), regions_(problem, kLeastPixels, tasks()) {
    const int64_t floats =
        round_up(shape().in_channels, kWidestVector) * group_size() * shape().taps();
    diagonals_ = reserve(floats, sums_weights() ? tasks() : 1);
    lists_ = reserve_bytes(regions_.bytes(), tasks());
  }

  std::string_view algorithm() const override { return "narrow_groups"; }

 private:
  bool sums_weights() const { return problem().pass == ConvPass::kWeightGradient; }
  int64_t group_size() const { return shape().in_channels / shape().groups; }

  Diagonals diagonals_of(float* scratch, int task) const {
    return {diagonals_.in(scratch, task), shape().in_channels, group_size(), shape().taps()};
  }

  void compute(const ConvOperands& operands, const ChannelMoments& moments,
               float* scratch) const override {
    ensure(has_narrow_groups(shape()), "the vectors are those that the kernel was prepared for");
    const Diagonals shared = diagonals_of(scratch, 0);
    if (!sums_weights()) {
      for_each_weight(shared, [&](int64_t weight, int64_t packed) {
        shared.data[packed] = operands.weights[weight];
      });
    }
    const float* source = problem().pass == ConvPass::kDataGradient ? operands.dy : operands.x;
    parallel_for(regions_.bands(), tasks(), [&](Range bands, int task) {
      if (sums_weights()) std::fill_n(diagonals_.in(scratch, task), diagonals_.stride, 0.0F);
      for (int64_t index = bands.begin; index < bands.end; ++index) {
        const Range band = regions_.band(index);
        for (const PixelRegion& region : regions_.list(band, lists_.in(scratch, task))) {
          if (sums_weights()) {
            add_narrow_gradient(region, source, operands.dy, diagonals_of(scratch, task));
          } else {
            convolve_narrow(region, source, shared, operands.bias, operands.result);
          }
        }
        moments.add_rows(operands.result, band, {0, shape().out_channels}, task);
      }
    });
    if (!sums_weights()) return;
    for (int task = 1; task < tasks(); ++task)
      add_floats(diagonals_.in(scratch, task), diagonals_.stride, shared.data);
    for_each_weight(shared, [&](int64_t weight, int64_t packed) {
      operands.result[weight] = shared.data[packed];
    });
  }

  /// Calls `visit` with the index of each weight in its tensor and among the diagonals. Where two
  /// vectors overlap, one task visits both.
  template <class Visit>
  void for_each_weight(const Diagonals& diagonals, Visit visit) const {
    const int64_t width = lanes();
    const int64_t size = diagonals.group_size;
    const int64_t taps = diagonals.taps;
    const int64_t whole = diagonals.channels / width;
    const bool transposed = problem().pass == ConvPass::kDataGradient;
    parallel_for(whole, threads_for(shape().weight_count(), tasks()), [&](Range own, int) {
      if (own.end == whole && own.size() > 0) own.end = ceil_div(diagonals.channels, width);
      for (int64_t vector = own.begin; vector < own.end; ++vector) {
        const int64_t first = diagonals.first_channel(vector, width);
        for (int64_t d = 0; d < size; ++d) {
          for (int64_t lane = 0; lane < width; ++lane) {
            const int64_t in = transposed ? lane ^ d : lane;
            const int64_t weight = ((first + (in ^ d)) * size + (in & (size - 1))) * taps;
            const int64_t packed = (vector * size + d) * taps * width + lane;
            for (int64_t tap = 0; tap < taps; ++tap) visit(weight + tap, packed + tap * width);
          }
        }
      }
    });
  }

  PixelRegions regions_;
  Buffer diagonals_;
  Buffer lists_;
};

}  // namespace

bool has_narrow_groups(const ConvShape& s) {
  const int64_t size = s.in_channels / s.groups;
  return s.in_channels == s.out_channels && s.in_channels >= lanes() && size > 1 &&
         size < lanes() && std::has_single_bit(static_cast<std::uint64_t>(size));
}

std::unique_ptr<ConvKernel> prepare_narrow_groups_conv(const ConvProblem& problem) {
  return std::make_unique<NarrowGroupsConv>(problem);
}

}  // namespace oarlock::cpu
