// The forward pass and the data gradient by Winograd's method. Whichever is smaller, the filters or
// a group of tiles, is transformed first and shared; each task transforms the other block by block,
// and uses a block while it is in cache. Filters that never change are transformed only once.
#include <algorithm>
#include <vector>

#include "backends/cpu/kernels/blocking.h"
#include "backends/cpu/kernels/conv/algorithms.h"
#include "backends/cpu/kernels/conv/winograd_blocks.h"
#include "backends/cpu/kernels/gemm_tiles.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;

// The data gradient is a convolution of dy with the filters turned around.
ConvShape as_forward(const ConvProblem& problem) {
  ConvShape s = problem.shape;
  if (problem.pass == ConvPass::kForward) return s;
  std::swap(s.in_channels, s.out_channels);
  for (ConvAxis* axis : {&s.rows, &s.columns}) {
    std::swap(axis->input, axis->output);
    axis->pad = 2 * axis->dilation - axis->pad;
  }
  return s;
}

class WinogradConv final : public ConvKernel {
 public:
  explicit WinogradConv(const ConvProblem& problem)
      : ConvKernel(problem), grids_(as_forward(problem)) {
    const int64_t in = grids_.windows.channels;
    const int64_t out = grids_.tiles.channels;
    shares_filters_ = in * out <= kFewFilters && grids_.tile_count >= out;
    in_ = Blocks::even(in, kWinogradChannels, 16);
    out_ = Blocks::even(out, shares_filters_ ? kWinogradChannels : kWidestPanel, 16);
    group_ =
        shares_filters_ ? 4 * kTileRows : Blocks::even(grids_.tile_count, kLargestGroup, 1).size;
    window_layout_ = Spectra::layout(group_, in_.size);
    filter_layout_ = Spectra::layout(in_.size, out_.size);
    product_layout_ = Spectra::layout(group_, out_.size);
    windows_ = reserve(in_.count() * window_layout_.floats(), shares_filters_ ? tasks() : 1);
    products_ = reserve(product_layout_.floats(), tasks());
    if (problem.may_pack) return;
    filters_ =
        reserve(filter_layout_.floats(), shares_filters_ ? in_.count() * out_.count() : tasks());
    taps_ = reserve(in_.size * kWinogradTaps * filter_layout_.pitch, tasks());
  }

  std::string_view algorithm() const override {
    return problem().may_pack ? "packed_winograd" : "winograd";
  }
  bool finishes() const override { return true; }

  WeightPacking packing() const override {
    if (!problem().may_pack) return {};
    return {"spectra of " + std::to_string(out_.size),
            in_.count() * out_.count() * filter_layout_.floats()};
  }

  void pack(const float* weights, float* packed) const override {
    std::vector<float> taps(in_.size * kWinogradTaps * filter_layout_.pitch);
    for (int64_t o = 0; o < out_.count(); ++o) {
      for (int64_t i = 0; i < in_.count(); ++i)
        take_filters(weights, in_[i], out_[o], block_of(packed, i, o), taps.data());
    }
  }

 private:
  struct Run {
    const float* input;
    const ConvOperands& operands;
    const ChannelMoments& moments;
    float* scratch;
  };

  void compute(const ConvOperands& operands, const ChannelMoments& moments,
               float* scratch) const override {
    const Run run{problem().pass == ConvPass::kForward ? operands.x : operands.dy, operands,
                  moments, scratch};
    if (shares_filters_) return share_filters(run);
    for_each_piece({0, grids_.tile_count}, group_, [&](Range tiles) { share_windows(run, tiles); });
  }

  Spectra block_of(float* all_filters, int64_t i, int64_t o) const {
    return filter_layout_.at(all_filters, o * in_.count() + i);
  }

  // Spectra serve for writing too, but nothing writes to these.
  static float* packed_filters(const Run& run) { return const_cast<float*>(run.operands.weights); }

  void share_filters(const Run& run) const {
    float* all_filters = problem().may_pack ? packed_filters(run) : filters_.in(run.scratch);
    const auto filters_at = [&](int64_t i, int64_t o) { return block_of(all_filters, i, o); };
    parallel(problem().may_pack ? 0 : tasks(), [&](int task) {
      for (int64_t i = 0; i < in_.count(); ++i) {
        const Range rows = share_of(in_[i].size(), task, tasks());
        for (int64_t o = 0; o < out_.count(); ++o) {
          take_filters(run.operands.weights, shifted(rows, in_[i].begin), out_[o],
                       filters_at(i, o).from_row(rows.begin), taps_.in(run.scratch, task));
        }
      }
    });
    parallel_for(grids_.tile_count, tasks(), [&](Range own, int task) {
      float* windows = windows_.in(run.scratch, task);
      for_each_piece(own, group_, [&](Range tiles) {
        take_windows(run, tiles, windows, 0);
        SlowFetch images(memory_under(grids_.tiles, run.operands.result, tiles, grids_.tile_count),
                         memory_under(grids_.windows, run.input, {tiles.end, tiles.end + group_},
                                      grids_.tile_count),
                         out_.count() * in_.count() * kWinogradPoints);
        for (int64_t o = 0; o < out_.count(); ++o) {
          for (int64_t i = 0; i < in_.count(); ++i) {
            multiply(run, {tiles, out_[o]}, i, windows, filters_at(i, o), images, task);
          }
        }
      });
    });
  }

  void share_windows(const Run& run, Range tiles) const {
    float* windows = windows_.in(run.scratch);
    parallel_for(tiles.size(), tasks(), [&](Range own, int) {
      take_windows(run, shifted(own, tiles.begin), windows, own.begin);
    });
    parallel_for(out_.count(), tasks(), [&](Range blocks, int task) {
      const Spectra filters = filter_layout_.at(filters_.in(run.scratch, task));
      for (int64_t o = blocks.begin; o < blocks.end; ++o) {
        for (int64_t i = 0; i < in_.count(); ++i) {
          if (problem().may_pack) {
            SlowFetch nothing({}, {}, kWinogradPoints);
            multiply(run, {tiles, out_[o]}, i, windows, block_of(packed_filters(run), i, o),
                     nothing, task);
            continue;
          }
          take_filters(run.operands.weights, in_[i], out_[o], filters, taps_.in(run.scratch, task));
          const Region next = weights_after(run, i, out_[o]);
          const int64_t half = next.runs / 2;
          SlowFetch weights(
              {next.data, half > 0 ? next.length : 0, half, next.stride},
              {next.data + half * next.stride, next.length, next.runs - half, next.stride},
              kWinogradPoints);
          multiply(run, {tiles, out_[o]}, i, windows, filters, weights, task);
        }
      }
    });
  }

  void take_windows(const Run& run, Range tiles, float* windows, int64_t row) const {
    for (int64_t i = 0; i < in_.count(); ++i) {
      transform_windows(grids_.windows, run.input, {tiles, in_[i]},
                        window_layout_.at(windows, i).from_row(row));
    }
  }

  // The weights are first laid out as [in][tap][out], to put the output channels in the lanes.
  void take_filters(const float* weights, Range in, Range out, const Spectra& to,
                    float* taps) const {
    const int64_t pitch = to.pitch;
    const int64_t filter_floats = shape().in_channels * kWinogradTaps;
    if (out.size() < pitch) std::fill_n(taps, in.size() * kWinogradTaps * pitch, 0.0F);
    if (problem().pass == ConvPass::kForward) {
      const float* first = weights + out.begin * filter_floats + in.begin * kWinogradTaps;
      copy_matrix({first, 1, filter_floats}, in.size() * kWinogradTaps, out.size(), taps, pitch);
      for (int64_t i = 0; i < in.size(); ++i) {
        transform_filters(taps + i * kWinogradTaps * pitch, pitch, out.size(), to.from_row(i));
      }
      return;
    }
    for (int64_t i = 0; i < in.size(); ++i) {
      const float* first = weights + (in.begin + i) * filter_floats + out.begin * kWinogradTaps;
      copy_matrix({first, 1, kWinogradTaps}, kWinogradTaps, out.size(),
                  taps + i * kWinogradTaps * pitch, pitch);
    }
    for (int64_t i = 0; i < in.size(); ++i) {
      transform_filters(taps + ((i + 1) * kWinogradTaps - 1) * pitch, -pitch, out.size(),
                        to.from_row(i));
    }
  }

  // The weights of the block that a task takes after this one.
  Region weights_after(const Run& run, int64_t i, Range out) const {
    const bool last = i + 1 == in_.count();
    if (last && out.end == out_.total) return {};
    Range filters = last ? out_[out.end / out_.size] : out;
    Range channels = in_[last ? 0 : i + 1];
    if (problem().pass != ConvPass::kForward) std::swap(filters, channels);
    const int64_t filter_floats = shape().in_channels * kWinogradTaps;
    return {run.operands.weights + filters.begin * filter_floats + channels.begin * kWinogradTaps,
            channels.size() * kWinogradTaps, filters.size(), filter_floats};
  }

  // Adds block `i` of the input channels to the products, and after the last writes the result.
  void multiply(const Run& run, TileBlock block, int64_t i, float* windows, const Spectra& filters,
                SlowFetch& fetch, int task) const {
    const Spectra products = product_layout_.at(products_.in(run.scratch, task));
    const Spectra left = window_layout_.at(windows, i);
    const int64_t panel = panel_width();
    for (int64_t point = 0; point < kWinogradPoints; ++point) {
      multiply_panels({.m = block.tiles.size(),
                       .n = round_up(block.channels.size(), panel / 2),
                       .k = in_[i].size(),
                       .a = {left.point(point), left.pitch},
                       .c = products.point(point),
                       .ldc = products.pitch,
                       .accumulate = i > 0},
                      {filters.point(point), filters.pitch, panel},
                      {left.matrix(point + 1), filters.matrix(point + 1), fetch.next()});
    }
    if (i + 1 < in_.count()) return;
    restore_tiles(grids_.tiles, products, block,
                  {run.operands.result, run.operands.bias, run.moments, task, run.operands.finish});
  }

  WinogradGrids grids_;
  bool shares_filters_;
  Blocks in_;
  Blocks out_;
  int64_t group_;  ///< tiles at once
  Spectra window_layout_;
  Spectra filter_layout_;
  Spectra product_layout_;
  Buffer windows_;
  Buffer filters_;
  Buffer products_;
  Buffer taps_;
};

}  // namespace

std::unique_ptr<ConvKernel> prepare_winograd_conv(const ConvProblem& problem) {
  return std::make_unique<WinogradConv>(problem);
}

}  // namespace oarlock::cpu
