// The forward pass with weights that were packed once, as a product that reads each pixel's patch
// where it lies. Only an input that needs padding is copied, a few lines at a time.

#include <algorithm>
#include <array>
#include <vector>

#include "backends/cpu/kernels/conv/algorithms.h"
#include "backends/cpu/kernels/gemm_tiles.h"
#include "backends/cpu/kernels/packed_product.h"
#include "base/ints.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;

constexpr int64_t kMostPixels = 1536;

int64_t extent_of(const ConvAxis& axis) { return axis.extent(axis.output); }

bool is_padded(const ConvAxis& axis) { return axis.pad > 0 || extent_of(axis) > axis.input; }

class PackedConv final : public ConvKernel {
 public:
  explicit PackedConv(const ConvProblem& problem)
      : ConvKernel(problem),
        in_(shape().in_channels / shape().groups),
        out_(shape().out_channels / shape().groups),
        depth_(shape().taps() * in_),
        grid_(shape().out_pixels(), out_, depth_ * shape().groups, problem.threads),
        staged_(is_padded(shape().rows) || is_padded(shape().columns) || problem.planar),
        height_(staged_ ? extent_of(shape().rows) : shape().rows.input),
        width_(staged_ ? extent_of(shape().columns) : shape().columns.input),
        pixel_step_(problem.planar ? 1 : shape().in_channels),
        channel_step_(problem.planar ? width_ : 1) {
    const ConvShape& s = shape();
    is_matrix_ = !staged_ && s.taps() == 1 && s.in_pixels() == s.out_pixels();
    for (int64_t i = 0; i < depth_; ++i) {
      const int64_t tap = i / in_;
      steps_.push_back(tap / s.columns.kernel * s.rows.dilation * line_floats() +
                       tap % s.columns.kernel * s.columns.dilation * pixel_step_ +
                       i % in_ * channel_step_);
    }
    // The inputs of a block stay in the second-level cache.
    const int64_t inputs_per_pixel = s.in_channels * s.rows.stride * s.columns.stride;
    block_ = round_up(std::clamp<int64_t>(16384 / inputs_per_pixel, 200, kMostPixels), kTileRows);
    if (!staged_) return;
    const int64_t rows = std::min(block_ / s.columns.output + 2, s.batch * s.rows.output);
    const int64_t images = std::min(rows / s.rows.output + 2, s.batch);
    const int64_t lines =
        rows * s.rows.stride + images * ((s.rows.kernel - 1) * s.rows.dilation + 1);
    lines_ = reserve(std::min(lines, s.batch * height_) * line_floats(), grid_.tasks());
  }

  std::string_view algorithm() const override { return "packed"; }
  bool finishes() const override { return true; }

  WeightPacking packing() const override {
    return {"panels of " + std::to_string(shape().groups),
            shape().groups * packed_floats(depth_, out_)};
  }

  // The terms go tap by tap, with the channels innermost.
  void pack(const float* weights, float* packed) const override {
    const int64_t taps = shape().taps();
    std::vector<float> filters(out_ * depth_);
    for (int64_t group = 0; group < shape().groups; ++group) {
      for (int64_t filter = 0; filter < out_; ++filter, weights += depth_)
        copy_matrix({weights, 1, taps}, taps, in_, &filters[filter * depth_], in_);
      pack_panels({filters.data(), 1, depth_}, depth_, out_,
                  packed + group * packed_floats(depth_, out_));
    }
  }

 private:
  int64_t line_floats() const { return width_ * shape().in_channels; }

  // Lines count through the whole batch, padding included.
  int64_t first_line_of(int64_t pixel) const {
    const ConvShape& s = shape();
    const int64_t row = pixel / s.columns.output;
    return row / s.rows.output * height_ + row % s.rows.output * s.rows.stride;
  }

  void compute(const ConvOperands& operands, const ChannelMoments& /*moments*/,
               float* scratch) const override {
    parallel(grid_.tasks(), [&](int task) {
      const Range own = grid_.rows(task);
      const int64_t blocks = is_matrix_ ? 1 : ceil_div(own.size(), block_);
      const int64_t size = round_up(ceil_div(own.size(), blocks), kTileRows);
      for (int64_t first = own.begin; first < own.end; first += size) {
        multiply(operands, {first, std::min(first + size, own.end)}, grid_.columns(task),
                 lines_.in(scratch, task));
      }
    });
  }

  void multiply(const ConvOperands& operands, Range pixels, Range columns, float* lines) const {
    const ConvShape& s = shape();
    PackedProduct product{.m = pixels.size(), .n = out_, .k = depth_, .ldc = s.out_channels};
    std::array<int64_t, kMostPixels> offsets;
    const int64_t first_line = first_line_of(pixels.begin);
    if (is_matrix_) {
      product.a = operands.x + pixels.begin * s.in_channels;
      product.lda = s.in_channels;
    } else {
      product.a = staged_ ? lines : operands.x + first_line * line_floats();
      product.rows = offsets.data();
      product.steps = steps_.data();
      locate(pixels, offsets.data());
    }
    if (staged_) {
      const int64_t end = first_line_of(pixels.end - 1) + (s.rows.kernel - 1) * s.rows.dilation + 1;
      for (int64_t line = first_line; line < end; ++line)
        stage(operands.x, line, lines + (line - first_line) * line_floats());
    }
    for (int64_t group = 0; group < s.groups; ++group) {
      const int64_t offset = pixels.begin * s.out_channels + group * out_;
      PackedProduct part = product;
      part.a += group * in_ * channel_step_;
      part.panels = operands.weights + group * packed_floats(depth_, out_);
      part.c = operands.result + offset;
      if (operands.bias != nullptr) part.bias = operands.bias + group * out_;
      part.finish = operands.finish.from(offset);
      multiply_packed(part.part({0, pixels.size()}, columns));
    }
  }

  // Where each pixel's patch begins, from the first one's line.
  void locate(Range pixels, int64_t* offsets) const {
    const ConvAxis& across = shape().columns;
    const int64_t first_line = first_line_of(pixels.begin);
    for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
      const int64_t line = (first_line_of(pixel) - first_line) * line_floats();
      for (int64_t x = pixel % across.output; x < across.output && pixel < pixels.end; ++x, ++pixel)
        *offsets++ = line + x * across.stride * pixel_step_;
    }
  }

  // A planar input stays so within a line: one run for each channel.
  void stage(const float* x, int64_t line, float* to) const {
    const ConvShape& s = shape();
    const int64_t y = line % height_ - s.rows.pad;
    if (y < 0 || y >= s.rows.input) {
      std::fill_n(to, line_floats(), 0.0F);
      return;
    }
    const int64_t planes = problem().planar ? s.in_channels : 1;
    const int64_t run = width_ * pixel_step_;
    const int64_t before = std::min(s.columns.pad * pixel_step_, run);
    const int64_t count = std::min(s.columns.input * pixel_step_, run - before);
    for (int64_t plane = 0; plane < planes; ++plane, to += run) {
      const int64_t row = (line / height_ * planes + plane) * s.rows.input + y;
      std::fill_n(to, before, 0.0F);
      std::fill(std::copy_n(x + row * s.columns.input * pixel_step_, count, to + before), to + run,
                0.0F);
    }
  }

  // These three are of one group.
  int64_t in_;
  int64_t out_;
  int64_t depth_;
  ProductGrid grid_;
  bool staged_;
  bool is_matrix_ = false;
  // Of the images that the product reads, whether staged or not.
  int64_t height_;
  int64_t width_;
  int64_t pixel_step_;
  int64_t channel_step_;
  std::vector<int64_t> steps_;
  int64_t block_ = 0;  ///< pixels at once
  Buffer lines_;
};

}  // namespace

std::unique_ptr<ConvKernel> prepare_packed_conv(const ConvProblem& problem) {
  return std::make_unique<PackedConv>(problem);
}

}  // namespace oarlock::cpu
