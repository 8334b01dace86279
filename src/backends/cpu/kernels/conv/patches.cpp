// Convolution as matrix products with the input's patches, copied out a few hundred at a time. The
// taps of a row and the channels form one dimension, so few channels waste no lanes.
#include <algorithm>
#include <vector>

#include "backends/cpu/kernels/conv/algorithms.h"
#include "backends/cpu/kernels/conv/moments.h"
#include "backends/cpu/kernels/conv/patch_moves.h"
#include "backends/cpu/kernels/gemm_tiles.h"
#include "base/ints.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;

std::vector<float> inside_of_padded_row(const ConvShape& s) {
  const int64_t padded = s.columns.extent(s.columns.output);
  std::vector<float> inside(padded * s.in_channels + kWidestVector);
  for (int64_t i = 0; i < padded * s.in_channels; ++i) {
    const int64_t column = i / s.in_channels - s.columns.pad;
    inside[i] = column >= 0 && column < s.columns.input ? 1 : 0;
  }
  return inside;
}

// Enough patches to repay packing the weights.
constexpr int64_t kPatchesAtOnce = 44 * kTileRows;

// The output rows that touch the input `rows`. Both count through the whole batch.
Range rows_touching(const ConvAxis& axis, Range rows) {
  const auto first_from = [&](int64_t row, int64_t tap) {
    const int64_t distance = std::max<int64_t>(row % axis.input - axis.source(0, tap), 0);
    return row / axis.input * axis.output + std::min(ceil_div(distance, axis.stride), axis.output);
  };
  return {first_from(rows.begin, axis.kernel - 1), first_from(rows.end, 0)};
}

class PatchConv final : public ConvKernel {
 public:
  explicit PatchConv(const ConvProblem& problem)
      : ConvKernel(problem),
        depth_(shape().taps() * shape().in_channels),
        pitch_(round_up(depth_, kWidestVector)),
        chunk_(std::min(kPatchesAtOnce, shape().out_pixels())),
        inside_(inside_of_padded_row(shape())) {
    const int64_t out = shape().out_channels;
    patches_ = reserve(chunk_ * (patch_stride(shape(), kWidestVector) + kWidestVector), tasks());
    if (problem.pass == ConvPass::kForward) {
      filters_ = reserve(out * pitch_);
      workspace_ = reserve_bytes(gemm_scratch_bytes(chunk_, out, depth_), tasks());
    } else if (problem.pass == ConvPass::kDataGradient) {
      filters_ = reserve(out * pitch_);
      workspace_ = reserve_bytes(gemm_scratch_bytes(chunk_, pitch_, out), tasks());
    } else {
      // Tasks that share pixels each copy the patches; tasks that share filters each keep a sum.
      filter_parts_ = static_cast<int>(std::clamp<int64_t>(out / 128, 1, tasks()));
      while (tasks() % filter_parts_ != 0) --filter_parts_;
      filters_ = reserve(out * pitch_, tasks() / filter_parts_);
      workspace_ = reserve_bytes(gemm_scratch_bytes(out, pitch_, chunk_), tasks());
    }
  }

  std::string_view algorithm() const override { return "patches"; }

 private:
  void compute(const ConvOperands& operands, const ChannelMoments& moments,
               float* scratch) const override {
    if (problem().pass == ConvPass::kWeightGradient) {
      parallel(tasks(), [&](int task) { sum_filters(operands, scratch, task); });
      return write_weight_gradient(scratch, operands.result);
    }
    reorder_weights(operands.weights, filters_.in(scratch));
    parallel(tasks(), [&](int task) {
      if (problem().pass == ConvPass::kForward) {
        forward(operands, moments, scratch, task);
      } else {
        data_gradient(operands, scratch, task);
      }
    });
  }

  static int64_t lanes() { return panel_width() / 2; }

  void for_each_chunk(Range pixels, float* scratch, int task,
                      FunctionRef<void(const Patches&)> body) const {
    const int64_t stride = patch_stride(shape(), lanes());
    for (int64_t first = pixels.begin; first < pixels.end; first += chunk_) {
      body({{first, std::min(first + chunk_, pixels.end)}, patches_.in(scratch, task), stride});
    }
  }

  void for_each_filter(FunctionRef<void(int64_t filter)> body) const {
    parallel_for(shape().out_channels, threads_for(shape().weight_count(), tasks()),
                 [&](Range filters, int) {
                   for (int64_t filter = filters.begin; filter < filters.end; ++filter)
                     body(filter);
                 });
  }

  // From [channel][tap] to the order of a patch, filled up to whole vectors.
  void reorder_weights(const float* weights, float* filters) const {
    const ConvShape& s = shape();
    for_each_filter([&](int64_t filter) {
      float* to = filters + filter * pitch_;
      copy_matrix({weights + filter * depth_, 1, s.taps()}, s.taps(), s.in_channels, to,
                  s.in_channels);
      std::fill(to + depth_, to + pitch_, 0.0F);
    });
  }

  void forward(const ConvOperands& operands, const ChannelMoments& moments, float* scratch,
               int task) const {
    const int64_t out = shape().out_channels;
    const Range pixels = share_of(shape().out_pixels(), task, tasks());
    for_each_chunk(pixels, scratch, task, [&](const Patches& patches) {
      gather_patches(shape(), operands.x, inside_.data(), patches);
      float* y = operands.result + patches.pixels.begin * out;
      gemm_serial({.m = patches.pixels.size(),
                   .n = out,
                   .k = depth_,
                   .a = {patches.data, patches.stride},
                   .b = {filters_.in(scratch), 1, pitch_},
                   .c = y,
                   .ldc = out,
                   .bias = operands.bias},
                  workspace_.in(scratch, task), [&](Range rows, Range columns, int) {
                    moments.add_rows(y, rows, columns, task);
                  });
    });
  }

  // A task owns input rows. The patches that straddle two tasks' rows are computed by both.
  void data_gradient(const ConvOperands& operands, float* scratch, int task) const {
    const ConvShape& s = shape();
    const Range owned = share_of(s.batch * s.rows.input, task, tasks());
    const Range rows = rows_touching(s.rows, owned);
    const int64_t width = s.columns.output;
    const int64_t row_floats = s.columns.input * s.in_channels;
    int64_t cleared = owned.begin;
    const auto clear_until = [&](int64_t row) {
      const int64_t end = std::clamp(row, cleared, owned.end);
      std::fill(operands.result + cleared * row_floats, operands.result + end * row_floats, 0.0F);
      cleared = end;
    };
    const Range pixels{rows.begin * width, std::min(rows.end * width, s.out_pixels())};
    for_each_chunk(pixels, scratch, task, [&](const Patches& patches) {
      gemm_serial({.m = patches.pixels.size(),
                   .n = round_up(depth_, lanes()),
                   .k = s.out_channels,
                   .a = {operands.dy + patches.pixels.begin * s.out_channels, s.out_channels},
                   .b = {filters_.in(scratch), pitch_},
                   .c = patches.data,
                   .ldc = patches.stride},
                  workspace_.in(scratch, task));
      const int64_t last = (patches.pixels.end - 1) / width;
      clear_until(last / s.rows.output * s.rows.input +
                  std::max<int64_t>(s.rows.source(last % s.rows.output, s.rows.kernel - 1) + 1, 0));
      scatter_patches(s, patches, owned, operands.result);
    });
    clear_until(owned.end);
  }

  void sum_filters(const ConvOperands& operands, float* scratch, int task) const {
    const int64_t out = shape().out_channels;
    const int pixel_part = task / filter_parts_;
    const Range pixels = share_of(shape().out_pixels(), pixel_part, tasks() / filter_parts_);
    const Range filters = share_of(out, task % filter_parts_, filter_parts_);
    float* sums = filters_.in(scratch, pixel_part) + filters.begin * pitch_;
    if (pixels.size() == 0) std::fill_n(sums, filters.size() * pitch_, 0.0F);
    for_each_chunk(pixels, scratch, task, [&](const Patches& patches) {
      gather_patches(shape(), operands.x, inside_.data(), patches);
      // The columns that fill up the last vector hold leftovers, and their sums are never used.
      gemm_serial({.m = filters.size(),
                   .n = round_up(depth_, lanes()),
                   .k = patches.pixels.size(),
                   .a = {operands.dy + patches.pixels.begin * out + filters.begin, 1, out},
                   .b = {patches.data, patches.stride},
                   .c = sums,
                   .ldc = pitch_,
                   .accumulate = patches.pixels.begin > pixels.begin},
                  workspace_.in(scratch, task));
    });
  }

  void write_weight_gradient(float* scratch, float* dw) const {
    const ConvShape& s = shape();
    for_each_filter([&](int64_t filter) {
      float* sum = filters_.in(scratch) + filter * pitch_;
      for (int part = 1; part < tasks() / filter_parts_; ++part) {
        add_floats(filters_.in(scratch, part) + filter * pitch_, depth_, sum);
      }
      copy_matrix({sum, 1, s.in_channels}, s.in_channels, s.taps(), dw + filter * depth_, s.taps());
    });
  }

  int64_t depth_;  ///< of a patch
  int64_t pitch_;  ///< of a reordered filter
  int64_t chunk_;
  std::vector<float> inside_;
  int filter_parts_ = 1;
  Buffer patches_;
  Buffer filters_;
  Buffer workspace_;
};

}  // namespace

std::unique_ptr<ConvKernel> prepare_patch_conv(const ConvProblem& problem) {
  return std::make_unique<PatchConv>(problem);
}

}  // namespace oarlock::cpu
