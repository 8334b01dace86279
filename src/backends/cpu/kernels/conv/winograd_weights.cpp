// The weight gradient by Winograd's method: at each point, the product of the transformed tiles of
// dy and windows of x, summed over a group of tiles and taken back to 3 by 3.
#include <algorithm>
#include <array>

#include "backends/cpu/kernels/blocking.h"
#include "backends/cpu/kernels/conv/algorithms.h"
#include "backends/cpu/kernels/conv/winograd_blocks.h"
#include "backends/cpu/kernels/gemm_tiles.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;

/// Tasks form teams. A team has its own tiles and its own sum, and its members share the filters.
/// Small filters make each task a team, which then never waits; large ones make one team of all.
class WinogradWeightGradient final : public ConvKernel {
 public:
  explicit WinogradWeightGradient(const ConvProblem& problem)
      : ConvKernel(problem),
        grids_(shape()),
        teams_(shape().in_channels * shape().out_channels <= kFewFilters
                   ? static_cast<int>(std::min<int64_t>(tasks(), grids_.tile_count))
                   : 1),
        in_(Blocks::even(shape().in_channels, 64, 16)),
        out_(Blocks::even(shape().out_channels, 8 * kTileRows, 16)),
        group_(Blocks::even(ceil_div(grids_.tile_count, teams_), kLargestGroup, 1).size),
        window_layout_(Spectra::layout(group_, in_.size)),
        tile_layout_(Spectra::layout(group_, out_.size)),
        product_layout_(Spectra::layout(out_.size, in_.size)) {
    windows_ = reserve(in_.count() * window_layout_.floats(), teams_);
    tiles_ = reserve(out_.count() * tile_layout_.floats(), teams_);
    products_ = reserve(product_layout_.floats(), tasks());
    sums_ = reserve(shape().weight_count(), teams_ - 1);
  }

  std::string_view algorithm() const override { return "winograd"; }

 private:
  struct Group {
    Range tiles;
    float* windows;
    float* gradients;
    float* dw;
    bool accumulate;
  };

  void compute(const ConvOperands& operands, const ChannelMoments& /*moments*/,
               float* scratch) const override {
    const int members = teams_ == 1 ? tasks() : 1;
    parallel_for(grids_.tile_count, teams_, [&](Range own, int team) {
      for_each_piece(own, group_, [&](Range tiles) {
        const Group group{tiles, windows_.in(scratch, team), tiles_.in(scratch, team),
                          team == 0 ? operands.result : sums_.in(scratch, team - 1),
                          tiles.begin > own.begin};
        parallel_for(tiles.size(), members,
                     [&](Range rows, int) { transform(operands, group, rows); });
        parallel_for(in_.count() * out_.count(), members, [&](Range blocks, int member) {
          const Spectra products = product_layout_.at(products_.in(scratch, team + member));
          const Range next = shifted(share_of(group_, member, members), tiles.end);
          SlowFetch images(memory_under(grids_.windows, operands.x, next, grids_.tile_count),
                           memory_under(grids_.tiles, operands.dy, next, grids_.tile_count),
                           blocks.size() * kWinogradPoints);
          for (int64_t block = blocks.begin; block < blocks.end; ++block) {
            add_block(group, block / out_.count(), block % out_.count(), products, images);
          }
        });
      });
    });
    if (teams_ == 1) return;
    const int64_t count = shape().weight_count();
    parallel_for(count, threads_for(count, tasks()), [&](Range own, int) {
      for (int team = 1; team < teams_; ++team) {
        add_floats(sums_.in(scratch, team - 1) + own.begin, own.size(),
                   operands.result + own.begin);
      }
    });
  }

  void transform(const ConvOperands& operands, const Group& group, Range rows) const {
    const Range tiles = shifted(rows, group.tiles.begin);
    for (int64_t i = 0; i < in_.count(); ++i) {
      transform_windows(grids_.windows, operands.x, {tiles, in_[i]},
                        window_layout_.at(group.windows, i).from_row(rows.begin));
    }
    for (int64_t o = 0; o < out_.count(); ++o) {
      transform_tiles(grids_.tiles, operands.dy, {tiles, out_[o]},
                      tile_layout_.at(group.gradients, o).from_row(rows.begin));
    }
  }

  void add_block(const Group& group, int64_t i, int64_t o, const Spectra& products,
                 SlowFetch& fetch) const {
    const Spectra left = tile_layout_.at(group.gradients, o);
    const Spectra right = window_layout_.at(group.windows, i);
    const int64_t panel = panel_width();
    const int64_t channels = in_[i].size();
    for (int64_t point = 0; point < kWinogradPoints; ++point) {
      multiply_panels({.m = out_[o].size(),
                       .n = round_up(channels, panel / 2),
                       .k = group.tiles.size(),
                       .a = {left.point(point), 1, left.pitch},
                       .c = products.point(point),
                       .ldc = products.pitch},
                      {right.point(point), right.pitch, panel},
                      {left.matrix(point + 1), right.matrix(point + 1), fetch.next()});
    }
    std::array<float, kWinogradTaps * kWinogradChannels> by_tap;
    std::array<float, kWinogradTaps * kWinogradChannels> by_channel;
    for (int64_t row = 0; row < out_[o].size(); ++row) {
      float* dw =
          group.dw + ((out_[o].begin + row) * shape().in_channels + in_[i].begin) * kWinogradTaps;
      restore_filters(products.from_row(row), channels, by_tap.data());
      copy_matrix({by_tap.data(), 1, products.pitch}, channels, kWinogradTaps,
                  group.accumulate ? by_channel.data() : dw, kWinogradTaps);
      if (group.accumulate) add_floats(by_channel.data(), channels * kWinogradTaps, dw);
    }
  }

  WinogradGrids grids_;
  int teams_;
  Blocks in_;
  Blocks out_;
  int64_t group_;  ///< tiles at once
  Spectra window_layout_;
  Spectra tile_layout_;
  Spectra product_layout_;
  Buffer windows_;
  Buffer tiles_;
  Buffer products_;
  Buffer sums_;
};

}  // namespace

std::unique_ptr<ConvKernel> prepare_winograd_weight_gradient(const ConvProblem& problem) {
  return std::make_unique<WinogradWeightGradient>(problem);
}

}  // namespace oarlock::cpu
