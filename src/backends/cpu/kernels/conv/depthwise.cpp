// Depthwise convolution, a row at a time. Each input row is staged once in a small ring, which is
// where padding and clipping happen; a row of the result is then a list of taps without edges.
#include <algorithm>

#include "backends/cpu/kernels/conv/algorithms.h"
#include "backends/cpu/kernels/conv/depthwise_rows.h"
#include "backends/cpu/kernels/conv/moments.h"
#include "backends/cpu/kernels/gemm_tiles.h"
#include "base/ints.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;

// As much of [first, first + count) as a tensor of `size` has.
std::span<const float> piece_of(const float* tensor, int64_t size, int64_t first, int64_t count) {
  if (tensor == nullptr || first >= size) return {};
  return {tensor + first, static_cast<std::size_t>(std::min(count, size - first))};
}

struct RingLayout {
  int64_t images = 0;
  int64_t height = 0;  ///< of an image of the tensor that is staged
  int64_t width = 0;
  int64_t channels = 0;
  int64_t pitch = 0;   ///< floats from one staged pixel to the next
  int64_t before = 0;  ///< pixels of zeros in front of a row
  int64_t row_floats = 0;
  int64_t slots = 0;
};

RingLayout ring_layout(const ConvProblem& problem) {
  const ConvShape& s = problem.shape;
  const ConvAxis& x = s.columns;
  const bool stages_dy = problem.pass == ConvPass::kDataGradient;
  RingLayout ring{.images = s.batch,
                  .height = stages_dy ? s.rows.output : s.rows.input,
                  .width = stages_dy ? x.output : x.input,
                  .channels = s.groups,
                  // An odd number of cache lines spreads a column over all the sets.
                  .pitch = round_up(s.groups, kWidestVector) | kWidestVector};
  const int64_t first = stages_dy ? -x.source(0, x.kernel - 1) / x.stride : -x.pad;
  const int64_t last =
      stages_dy ? (x.input + x.pad) / x.stride : x.source(x.output - 1, x.kernel - 1);
  ring.before = std::max<int64_t>(-first, 0);
  ring.row_floats = (ring.before + std::max(ring.width, last + 1)) * ring.pitch;
  ring.slots = std::min((s.rows.kernel - 1) * s.rows.dilation + 1, ring.height);
  return ring;
}

/// The last few rows that a task has asked for.
class RowRing {
 public:
  RowRing(const RingLayout& layout, const float* tensor, Activation activation, float* rows,
          void* held)
      : layout_(layout),
        tensor_(tensor),
        activation_(activation),
        rows_(rows),
        held_(static_cast<int64_t*>(held)) {
    std::fill_n(rows_, layout.slots * layout.row_floats, 0.0F);
    std::fill_n(held_, layout.slots, -1);
  }

  /// Where pixel 0 of the row is staged.
  const float* row(int64_t image, int64_t y) {
    const int64_t slot = y % layout_.slots;
    const int64_t index = image * layout_.height + y;
    float* staged = rows_ + slot * layout_.row_floats + layout_.before * layout_.pitch;
    if (held_[slot] != index) {
      stage_row(tensor_ + index * layout_.width * layout_.channels, layout_.width, layout_.channels,
                activation_, staged, layout_.pitch);
      held_[slot] = index;
      newest_ = index;
    }
    return staged;
  }

  /// The rows of the tensor that come after those staged so far.
  std::span<const float> upcoming(int64_t rows) const {
    const int64_t row_floats = layout_.width * layout_.channels;
    return piece_of(tensor_, layout_.images * layout_.height * row_floats,
                    (newest_ + 1) * row_floats, rows * row_floats);
  }

 private:
  RingLayout layout_;
  const float* tensor_;
  Activation activation_;
  float* rows_;
  int64_t* held_;
  int64_t newest_ = -1;
};

class DepthwiseConv final : public ConvKernel {
 public:
  explicit DepthwiseConv(const ConvProblem& problem)
      : ConvKernel(problem), ring_(ring_layout(problem)), clip_(problem.clip.value_or(Clip())) {
    rows_ = reserve(ring_.slots * ring_.row_floats, tasks());
    held_ = reserve_bytes(ring_.slots * int64_t{sizeof(int64_t)}, tasks());
    taps_ = reserve_bytes(shape().taps() * int64_t{sizeof(DepthwiseTap)}, tasks());
    weights_ = reserve(weight_floats(), tasks());
  }

  std::string_view algorithm() const override { return "depthwise"; }

 private:
  struct Task {
    int index;
    RowRing ring;
    DepthwiseTap* taps;
    float* weights;  ///< [tap][pitch]
  };

  int64_t weight_floats() const { return shape().taps() * ring_.pitch; }

  void compute(const ConvOperands& operands, const ChannelMoments& moments,
               float* scratch) const override {
    const ConvPass pass = problem().pass;
    const int64_t taps = shape().taps();
    parallel(tasks(), [&](int index) {
      const bool stages_dy = pass == ConvPass::kDataGradient;
      Task task{index,
                RowRing(ring_, stages_dy ? operands.dy : operands.x,
                        stages_dy ? Activation() : Activation{operands.affine, clip_},
                        rows_.in(scratch, index), held_.in(scratch, index)),
                reinterpret_cast<DepthwiseTap*>(taps_.in(scratch, index)),
                weights_.in(scratch, index)};
      std::fill_n(task.weights, weight_floats(), 0.0F);
      if (pass == ConvPass::kWeightGradient) {
        return sum_weights(operands.dy, task);
      }
      copy_matrix({operands.weights, 1, taps}, taps, ring_.channels, task.weights, ring_.pitch);
      return stages_dy ? data_gradient(operands, task) : forward(operands, moments, task);
    });
    if (pass != ConvPass::kWeightGradient) return;
    float* sums = weights_.in(scratch);
    for (int task = 1; task < tasks(); ++task) {
      add_floats(weights_.in(scratch, task), weight_floats(), sums);
    }
    copy_matrix({sums, 1, ring_.pitch}, ring_.channels, taps, operands.result, taps);
  }

  // What output row `index` of the batch reads. `y` is the result, or `dy`.
  DepthwiseRow output_row(int64_t index, const float* y, Task& task) const {
    const ConvShape& s = shape();
    DepthwiseTap* tap = task.taps;
    for (int64_t i = 0; i < s.rows.kernel; ++i) {
      const int64_t source = s.rows.source(index % s.rows.output, i);
      if (source < 0 || source >= s.rows.input) continue;
      const float* staged = task.ring.row(index / s.rows.output, source);
      for (int64_t j = 0; j < s.columns.kernel; ++j) {
        *tap++ = {staged + s.columns.source(0, j) * ring_.pitch,
                  task.weights + (i * s.columns.kernel + j) * ring_.pitch};
      }
    }
    const int64_t row_floats = s.columns.output * s.groups;
    return {.taps = {task.taps, tap},
            .pixels = s.columns.output,
            .channels = s.groups,
            .tap_step = s.columns.stride * ring_.pitch,
            .step = s.groups,
            .next = {task.ring.upcoming(s.rows.stride),
                     piece_of(y, s.out_pixels() * s.groups, (index + 1) * row_floats, row_floats)}};
  }

  // What reaches every stride-th pixel, from `phase`, of input row `index` of the batch.
  DepthwiseRow input_row(int64_t index, int64_t phase, Task& task) const {
    const ConvShape& s = shape();
    DepthwiseTap* tap = task.taps;
    for (int64_t i = 0; i < s.rows.kernel; ++i) {
      const int64_t y = index % s.rows.input - s.rows.source(0, i);
      if (y < 0 || y % s.rows.stride != 0 || y / s.rows.stride >= s.rows.output) continue;
      const float* staged = task.ring.row(index / s.rows.input, y / s.rows.stride);
      for (int64_t j = 0; j < s.columns.kernel; ++j) {
        const int64_t x = phase - s.columns.source(0, j);
        if (x % s.columns.stride != 0) continue;
        *tap++ = {staged + x / s.columns.stride * ring_.pitch,
                  task.weights + (i * s.columns.kernel + j) * ring_.pitch};
      }
    }
    return {{task.taps, tap},
            ceil_div(s.columns.input - phase, s.columns.stride),
            s.groups,
            ring_.pitch,
            s.columns.stride * s.groups};
  }

  void forward(const ConvOperands& operands, const ChannelMoments& moments, Task& task) const {
    constexpr int64_t kPixelsForMoments = 32;
    const ConvShape& s = shape();
    const int64_t width = s.columns.output;
    const Range rows = share_of(s.batch * s.rows.output, task.index, tasks());
    Range unseen{rows.begin * width, rows.begin * width};
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      convolve_row(output_row(row, operands.result, task),
                   {.to = operands.result + row * width * s.groups, .bias = operands.bias});
      unseen.end += width;
      if (unseen.size() >= kPixelsForMoments || row + 1 == rows.end) {
        moments.add_rows(operands.result, unseen, {0, s.groups}, task.index);
        unseen.begin = unseen.end;
      }
    }
  }

  void data_gradient(const ConvOperands& operands, Task& task) const {
    const ConvShape& s = shape();
    const int64_t row_floats = s.columns.input * s.groups;
    const Range rows = share_of(s.batch * s.rows.input, task.index, tasks());
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      for (int64_t phase = 0; phase < std::min(s.columns.stride, s.columns.input); ++phase) {
        const int64_t first = (row * s.columns.input + phase) * s.groups;
        const float* gate = problem().clip ? operands.x : nullptr;
        const int64_t share = row_floats / s.columns.stride;
        const auto next_of = [&](const float* tensor) {
          return piece_of(tensor, s.in_pixels() * s.groups, (row + 1) * row_floats + phase * share,
                          share);
        };
        DepthwiseRow pixels = input_row(row, phase, task);
        pixels.next = {task.ring.upcoming(phase == 0 ? 1 : 0), next_of(operands.result),
                       next_of(gate)};
        convolve_row(pixels, {.to = operands.result + first,
                              .gate = gate != nullptr ? gate + first : nullptr,
                              .clip = clip_});
      }
    }
  }

  void sum_weights(const float* dy, Task& task) const {
    const ConvShape& s = shape();
    const Range rows = share_of(s.batch * s.rows.output, task.index, tasks());
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      correlate_row(output_row(row, dy, task), dy + row * s.columns.output * s.groups);
    }
  }

  RingLayout ring_;
  Clip clip_;
  Buffer rows_;
  Buffer held_;
  Buffer taps_;
  Buffer weights_;
};

}  // namespace

std::unique_ptr<ConvKernel> prepare_depthwise_conv(const ConvProblem& problem) {
  return std::make_unique<DepthwiseConv>(problem);
}

}  // namespace oarlock::cpu
