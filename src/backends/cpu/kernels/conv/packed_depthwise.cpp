// The depthwise forward pass with weights that were packed once. A few neighbouring pixels share
// their loads, and the input is read where it lies: a pixel of the padding points at zeros.

#include <algorithm>
#include <vector>

#include "backends/cpu/kernels/conv/algorithms.h"
#include "backends/cpu/kernels/gemm_tiles.h"
#include "base/ints.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/conv/packed_depthwise.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h
#include <hwy/highway.h>

#include "backends/cpu/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

constexpr int kPixels = 7;

// What `kPixels` outputs read. A run is `kTaps` neighbouring taps of one row of the filter.
struct Window {
  const float* const* inputs;
  int64_t runs;
  const float* weights;
  int64_t pitch;
};

template <int kTaps, int kStride>
constexpr int kRunInputs = (kPixels - 1) * kStride + kTaps;

template <int kTaps, int kStride>
HWY_INLINE HWY_FLATTEN void convolve_pixels(const Window window, int64_t channels, int64_t pixels,
                                            const float* bias, float* y, const Finish finish,
                                            int64_t ahead) {
  const Floats low = splat(finish.clip.low);
  const Floats high = splat(finish.clip.high);
  for_each_vector(channels, [&](int64_t c, auto part) HWY_ATTR {
    Floats sums[kPixels];
    const Floats start = load_or(part, bias, c, 0);
    OARLOCK_UNROLL for (Floats& sum : sums) sum = start;
    const float* const* inputs = window.inputs;
    const float* weights = window.weights + c;
    for (int64_t run = 0; run < window.runs; ++run, inputs += kRunInputs<kTaps, kStride>) {
      Floats taps[kTaps];
      OARLOCK_UNROLL for (Floats& tap : taps) {
        tap = load(weights);
        advance(weights, window.pitch);
      }
      _Pragma("GCC unroll 32") for (int i = 0; i < kRunInputs<kTaps, kStride>; ++i) {
        const Floats x = part.load(inputs[i] + c);
        OARLOCK_UNROLL for (int tap = 0; tap < kTaps; ++tap) {
          if (i >= tap && (i - tap) % kStride == 0 && (i - tap) / kStride < kPixels)
            add_product(sums[(i - tap) / kStride], taps[tap], x);
        }
      }
    }
    // The channels go round several pixels, which no hardware prefetcher follows.
    OARLOCK_UNROLL for (int i = 0; i < (kPixels * kStride + 1) / 2; ++i) {
      prefetch(ahead + (c * kPixels * kStride + i * 2 * kLanes) * int64_t{sizeof(float)});
    }
    int64_t at = c;
    OARLOCK_UNROLL for (int i = 0; i < kPixels; ++i, advance(at, channels)) {
      if (i == pixels) break;
      if (finish.residual != nullptr) sums[i] = hn::Add(sums[i], part.load(finish.residual + at));
      part.store(clip(sums[i], low, high), y + at);
    }
  });
}

struct Task {
  const ConvShape& shape;
  const ConvOperands& operands;
  const float* zeros;
  int64_t pitch;
  const float** inputs;
};

// With one tap to a run, it serves any filter, stride and dilation.
template <int kTaps, int kStride>
HWY_NOINLINE void convolve_row(const Task& task, int64_t row) {
  const ConvShape& s = task.shape;
  const ConvAxis across = s.columns;
  const int64_t channels = s.groups;
  const int64_t y = row % s.rows.output;
  const float* image =
      task.operands.x + row / s.rows.output * s.rows.input * across.input * channels;
  Range taps{0, s.rows.kernel};
  while (taps.size() > 0 && s.rows.source(y, taps.begin) < 0) ++taps.begin;
  while (taps.size() > 0 && s.rows.source(y, taps.end - 1) >= s.rows.input) --taps.end;
  const Window window{task.inputs, taps.size() * across.kernel / kTaps,
                      task.operands.weights + taps.begin * across.kernel * task.pitch, task.pitch};
  const int64_t step = kTaps == 1 ? across.stride : 1;

  for (int64_t x = 0; x < across.output; x += kPixels) {
    const float** input = task.inputs;
    const float* line = image;
    for (int64_t i = taps.begin; i < taps.end; ++i) {
      line = image + s.rows.source(y, i) * across.input * channels;
      for (int64_t j = 0; j < across.kernel; j += kTaps) {
        int64_t column = across.source(x, j);
        for (int n = 0; n < kRunInputs<kTaps, kStride>; ++n, advance(column, step))
          *input++ = column >= 0 && column < across.input ? line + column * channels : task.zeros;
      }
    }
    const int64_t offset = (row * across.output + x) * channels;
    const int64_t ahead = reinterpret_cast<int64_t>(line) +
                          across.source(x + 2 * kPixels, 0) * channels * int64_t{sizeof(float)};
    convolve_pixels<kTaps, kStride>(window, channels, across.output - x, task.operands.bias,
                                    task.operands.result + offset,
                                    task.operands.finish.from(offset), ahead);
  }
}

void convolve_rows(const ConvShape& shape, const ConvOperands& operands, const float* zeros,
                   int64_t pitch, const float** inputs, Range rows) {
  const ConvAxis& across = shape.columns;
  auto convolve = convolve_row<1, 1>;
  if (across.dilation == 1 && across.kernel == 3 && across.stride <= 2)
    convolve = across.stride == 1 ? convolve_row<3, 1> : convolve_row<3, 2>;
  if (across.dilation == 1 && across.kernel == 5 && across.stride == 1)
    convolve = convolve_row<5, 1>;
  for (int64_t row = rows.begin; row < rows.end; ++row)
    convolve({shape, operands, zeros, pitch, inputs}, row);
}

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {
namespace {

HWY_EXPORT(convolve_rows);

class PackedDepthwiseConv final : public ConvKernel {
 public:
  explicit PackedDepthwiseConv(const ConvProblem& problem)
      : ConvKernel(problem),
        zeros_(round_up(shape().groups, kWidestVector)),
        inputs_(reserve_bytes(
            shape().taps() * HWY_NAMESPACE::kPixels * std::int64_t{sizeof(float*)}, tasks())) {}

  std::string_view algorithm() const override { return "packed_depthwise"; }
  bool finishes() const override { return true; }
  WeightPacking packing() const override { return {"taps", shape().taps() * std::ssize(zeros_)}; }

  void pack(const float* weights, float* packed) const override {
    const std::int64_t taps = shape().taps();
    copy_matrix({weights, 1, taps}, taps, shape().groups, packed, std::ssize(zeros_));
  }

 private:
  void compute(const ConvOperands& operands, const ChannelMoments& /*moments*/,
               float* scratch) const override {
    parallel_for(shape().batch * shape().rows.output, tasks(), [&](Range rows, int task) {
      HWY_DYNAMIC_DISPATCH(convolve_rows)
      (shape(), operands, zeros_.data(), std::ssize(zeros_),
       const_cast<const float**>(reinterpret_cast<float**>(inputs_.in(scratch, task))), rows);
    });
  }

  std::vector<float> zeros_;
  Buffer inputs_;
};

}  // namespace

std::unique_ptr<ConvKernel> prepare_packed_depthwise_conv(const ConvProblem& problem) {
  return std::make_unique<PackedDepthwiseConv>(problem);
}

}  // namespace oarlock::cpu
#endif
