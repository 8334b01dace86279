// The forward pass and the weight gradient for small filters, where copying patches would cost as
// much as multiplying them. In a padded copy of a band of the input, each term lies at a pixel's
// offset plus a tap's: one pass sums over the taps, and the other over the pixels.
#include <algorithm>
#include <vector>

#include "backends/cpu/kernels/conv/algorithms.h"
#include "backends/cpu/kernels/conv/indexed_product.h"
#include "backends/cpu/kernels/conv/moments.h"
#include "backends/cpu/kernels/gemm_tiles.h"
#include "base/ints.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;

// A band of the output stays in the first-level cache.
int64_t rows_in_a_band(const ConvShape& s) {
  const int64_t fitting = std::max<int64_t>(6144 / (s.columns.output * s.out_channels), 1);
  return ceil_div(s.rows.output, ceil_div(s.rows.output, fitting));
}

class IndexedConv final : public ConvKernel {
 public:
  explicit IndexedConv(const ConvProblem& problem)
      : ConvKernel(problem),
        band_rows_(rows_in_a_band(shape())),
        bands_(ceil_div(shape().rows.output, band_rows_)),
        line_floats_(shape().columns.extent(shape().columns.output) * shape().in_channels),
        pitch_(round_up(shape().out_channels, kWidestVector)) {
    const ConvShape& s = shape();
    const auto offset = [&](int64_t y, int64_t x) { return y * line_floats_ + x * s.in_channels; };
    for (int64_t i = 0; i < band_rows_ * s.columns.output; ++i) {
      pixels_.push_back(
          offset(i / s.columns.output * s.rows.stride, i % s.columns.output * s.columns.stride));
    }
    for (int64_t i = 0; i < s.in_channels * s.taps(); ++i) {
      const int64_t tap = i % s.taps();
      taps_.push_back(i / s.taps() + offset(tap / s.columns.kernel * s.rows.dilation,
                                            tap % s.columns.kernel * s.columns.dilation));
    }
    padded_ = reserve(s.rows.extent(band_rows_) * line_floats_, tasks());
    filters_ = reserve(filter_floats(), tasks());
    dy_ = reserve(std::ssize(pixels_) * s.out_channels + kWidestVector, tasks());
  }

  std::string_view algorithm() const override { return "indexed"; }

 private:
  // A row for each tap of each input channel, and one for the bias.
  int64_t filter_floats() const { return (std::ssize(taps_) + 1) * pitch_; }

  void compute(const ConvOperands& operands, const ChannelMoments& moments,
               float* scratch) const override {
    const ConvShape& s = shape();
    const int64_t depth = std::ssize(taps_);
    const int64_t out = s.out_channels;
    const bool forward = problem().pass == ConvPass::kForward;
    parallel_for(s.batch * bands_, tasks(), [&](Range bands, int task) {
      float* padded = padded_.in(scratch, task);
      float* filters = filters_.in(scratch, task);
      float* bias = filters + depth * pitch_;
      std::fill_n(padded, padded_.stride, 0.0F);
      std::fill_n(filters, filter_floats(), 0.0F);
      if (forward) copy_matrix({operands.weights, 1, depth}, depth, out, filters, pitch_);
      if (problem().bias) std::copy_n(operands.bias, out, bias);
      for (int64_t band = bands.begin; band < bands.end; ++band) {
        const Range pixels = pad_band(operands.x, band, padded);
        const auto offsets = std::span(pixels_).first(pixels.size());
        if (forward) {
          float* y = operands.result + pixels.begin * out;
          multiply_indexed({padded, offsets, taps_, filters, pitch_, out, bias, 0, y, out});
          moments.add_rows(operands.result, pixels, {0, out}, task);
        } else {
          const float* dy = readable(operands.dy, pixels, dy_.in(scratch, task));
          multiply_indexed(
              {padded, taps_, offsets, dy, out, out, filters, pitch_, filters, pitch_});
        }
      }
    });
    if (forward) return;
    float* sums = filters_.in(scratch);
    for (int task = 1; task < tasks(); ++task)
      add_floats(filters_.in(scratch, task), depth * pitch_, sums);
    copy_matrix({sums, 1, pitch_}, out, depth, operands.result, depth);
  }

  // Returns the band's output pixels. The padding at the sides is zero already.
  Range pad_band(const float* x, int64_t band, float* padded) const {
    const ConvShape& s = shape();
    const int64_t image = band / bands_;
    const int64_t first = band % bands_ * band_rows_;
    const int64_t rows = std::min(band_rows_, s.rows.output - first);
    const int64_t row_floats = s.columns.input * s.in_channels;
    const int64_t before = std::min(s.columns.pad * s.in_channels, line_floats_);
    const int64_t count = std::min(row_floats, line_floats_ - before);
    for (int64_t line = 0; line < s.rows.extent(rows); ++line) {
      const int64_t y = s.rows.source(first, 0) + line;
      float* to = padded + line * line_floats_ + before;
      if (y >= 0 && y < s.rows.input) {
        std::copy_n(x + (image * s.rows.input + y) * row_floats, count, to);
      } else {
        std::fill_n(to, count, 0.0F);
      }
    }
    const int64_t begin = (image * s.rows.output + first) * s.columns.output;
    return {begin, begin + rows * s.columns.output};
  }

  // The pixels of `dy`, copied if a whole vector at their end would reach past the tensor.
  const float* readable(const float* dy, Range pixels, float* copy) const {
    const int64_t out = shape().out_channels;
    const float* first = dy + pixels.begin * out;
    if ((shape().out_pixels() - pixels.end) * out >= kWidestVector) return first;
    std::fill_n(std::copy_n(first, pixels.size() * out, copy), kWidestVector, 0.0F);
    return copy;
  }

  int64_t band_rows_;
  int64_t bands_;        ///< in an image
  int64_t line_floats_;  ///< of a padded row
  int64_t pitch_;        ///< of a row of the filters
  std::vector<int64_t> pixels_;
  std::vector<int64_t> taps_;  ///< in the order of the weights
  Buffer padded_;
  Buffer filters_;
  Buffer dy_;
};

}  // namespace

std::unique_ptr<ConvKernel> prepare_indexed_conv(const ConvProblem& problem) {
  return std::make_unique<IndexedConv>(problem);
}

}  // namespace oarlock::cpu
