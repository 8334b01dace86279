#include <gtest/gtest.h>

#include <array>
#include <random>
#include <vector>

#include "backends/cpu/guarded_floats.h"
#include "backends/cpu/kernels/conv/algorithms.h"
#include "support/simd_targets.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;
using Prepare = std::unique_ptr<ConvKernel> (*)(const ConvProblem&);

constexpr double kDirectTolerance = 3e-6;
constexpr double kWinogradTolerance = 1e-5;

ConvAxis axis(int64_t input, int64_t kernel, int64_t stride = 1, int64_t before = 0,
              int64_t after = 0, int64_t dilation = 1) {
  const int64_t output = (input + before + after - (kernel - 1) * dilation - 1) / stride + 1;
  return {input, output, kernel, stride, dilation, before};
}

ConvShape square(int64_t batch, int64_t in, int64_t out, ConvAxis side, int64_t groups = 1) {
  return {batch, in, out, groups, side, side};
}

/// Random operands, and what each pass should make of them.
struct Example {
  ConvShape s;
  GuardedFloats x{s.in_pixels() * s.in_channels, 1};
  GuardedFloats weights{s.weight_count(), 2};
  GuardedFloats dy{s.out_pixels() * s.out_channels, 3};
  GuardedFloats bias{s.out_channels, 4};
  std::vector<double> y = std::vector<double>(dy.size());
  std::vector<double> dx = std::vector<double>(x.size());
  std::vector<double> dw = std::vector<double>(weights.size());

  void add_tap(int64_t in_pixel, int64_t out_pixel, int64_t tap, Clip clip) {
    const int64_t depth = s.in_channels / s.groups;
    const int64_t taps = s.taps();
    for (int64_t o = 0; o < s.out_channels; ++o) {
      const int64_t first = in_pixel * s.in_channels + o / (s.out_channels / s.groups) * depth;
      const float* in = x.data() + first;
      const float* w = weights.data() + o * depth * taps + tap;
      const double gradient = dy.data()[out_pixel * s.out_channels + o];
      double* to_x = dx.data() + first;
      double* to_w = dw.data() + o * depth * taps + tap;
      double& to_y = y[out_pixel * s.out_channels + o];
      for (int64_t c = 0; c < depth; ++c) {
        const double clipped = in[c] < clip.low ? clip.low : in[c] > clip.high ? clip.high : in[c];
        to_y += clipped * w[c * taps];
        to_w[c * taps] += clipped * gradient;
        if (in[c] > clip.low && in[c] < clip.high) to_x[c] += gradient * w[c * taps];
      }
    }
  }

  void solve(Clip clip, bool biased) {
    for (int64_t i = 0; i < dy.size() && biased; ++i) y[i] = bias.data()[i % s.out_channels];
    for (int64_t pixel = 0; pixel < s.out_pixels(); ++pixel) {
      const int64_t line = pixel / s.columns.output;
      for (int64_t tap = 0; tap < s.taps(); ++tap) {
        const int64_t row = line % s.rows.output * s.rows.stride - s.rows.pad +
                            tap / s.columns.kernel * s.rows.dilation;
        const int64_t column = pixel % s.columns.output * s.columns.stride - s.columns.pad +
                               tap % s.columns.kernel * s.columns.dilation;
        if (row < 0 || row >= s.rows.input || column < 0 || column >= s.columns.input) continue;
        add_tap((line / s.rows.output * s.rows.input + row) * s.columns.input + column, pixel, tap,
                clip);
      }
    }
  }
};

void expect_moments(const GuardedFloats& y, const GuardedFloats& mean,
                    const GuardedFloats& variance) {
  const int64_t channels = mean.size();
  for (int64_t c = 0; c < channels && y.size() > 0; ++c) {
    const double share = static_cast<double>(channels) / static_cast<double>(y.size());
    double average = 0;
    double spread = 0;
    for (int64_t i = c; i < y.size(); i += channels) average += y.data()[i] * share;
    for (int64_t i = c; i < y.size(); i += channels)
      spread += std::pow(y.data()[i] - average, 2) * share;
    ASSERT_NEAR(mean.data()[c], average, 2e-6 * (std::abs(average) + std::sqrt(spread)));
    ASSERT_NEAR(variance.data()[c], spread, 2e-5 * spread + 1e-12);
  }
}

void check_pass(const Example& e, const ConvProblem& problem, Prepare prepare) {
  const std::vector<double>& expected = *std::array{&e.y, &e.dx, &e.dw}[int(problem.pass)];
  const auto kernel = prepare(problem);
  SCOPED_TRACE(testing::Message() << kernel->algorithm() << ", pass " << int(problem.pass) << ", "
                                  << problem.threads << " threads");
  const GuardedFloats scratch(kernel->scratch_bytes() / 4), result(std::ssize(expected));
  const GuardedFloats mean(e.s.out_channels), variance(e.s.out_channels);
  kernel->run({e.x.data(), e.weights.data(), e.dy.data(), problem.bias ? e.bias.data() : nullptr,
               result.data(), mean.data(), variance.data()},
              scratch.data());
  EXPECT_TRUE(all_near(result.data(), expected,
                       kernel->algorithm() == "winograd" ? kWinogradTolerance : kDirectTolerance));
  if (problem.statistics) expect_moments(result, mean, variance);
}

testing::Message describe(const ConvShape& s) {
  testing::Message text;
  text << s.batch << " images, " << s.in_channels << " to " << s.out_channels << " in " << s.groups;
  for (const ConvAxis& a : {s.rows, s.columns}) {
    text << "; " << a.input << " to " << a.output << " kernel " << a.kernel << " stride "
         << a.stride << " dilation " << a.dilation << " pad " << a.pad;
  }
  return text;
}

void check(const ConvShape& shape, Prepare prepare, std::optional<Clip> clip = {}) {
  SCOPED_TRACE(describe(shape));
  const bool biased = shape.batch % 2 == 1;
  Example example{shape};
  example.solve(clip.value_or(Clip()), biased);
  const auto check_passes = [&](int threads) {
    check_pass(example, {shape, ConvPass::kForward, threads, biased, true, clip}, prepare);
    check_pass(example, {shape, ConvPass::kDataGradient, threads, false, false, clip}, prepare);
    check_pass(example, {shape, ConvPass::kWeightGradient, threads, false, false, clip}, prepare);
  };
  for_each_simd_target([&] { check_passes(1); });
  check_passes(3);
}

class RandomShapes {
 public:
  int64_t between(int64_t low, int64_t high) { return low + random_() % (high - low + 1); }

  ConvAxis any_axis(int64_t most_dilation) {
    const int64_t kernel = between(1, 5);
    const int64_t dilation = between(1, most_dilation);
    const int64_t before = between(0, 3);
    const int64_t after = between(0, 3);
    const int64_t least = std::max<int64_t>((kernel - 1) * dilation + 1 - before - after, 1);
    return axis(least + between(0, 8), kernel, between(1, 3), before, after, dilation);
  }

 private:
  std::minstd_rand random_;
};

std::unique_ptr<ConvKernel> prepare_winograd(const ConvProblem& problem) {
  return problem.pass == ConvPass::kWeightGradient ? prepare_winograd_weight_gradient(problem)
                                                   : prepare_winograd_conv(problem);
}

TEST(ConvKernels, Pointwise) {
  check(square(3, 19, 35, axis(5, 1)), prepare_pointwise_conv);
  check(square(2, 16, 24, axis(41, 1)), prepare_pointwise_conv);
  check(square(1, 7, 1, axis(3, 1)), prepare_pointwise_conv);
}

TEST(ConvKernels, Patches) {
  RandomShapes r;
  for (int i = 0; i < 40; ++i) {
    check({r.between(1, 3), r.between(1, 11), r.between(1, 19), 1, r.any_axis(2), r.any_axis(1)},
          prepare_patch_conv);
  }
  check(square(5, 1, 6, axis(28, 5, 1, 2, 2)), prepare_patch_conv);
  check(square(2, 6, 16, axis(14, 5)), prepare_patch_conv);
  check(square(1, 5, 9, axis(47, 3, 2, 4, 5)), prepare_patch_conv);
  check(square(3, 9, 385, axis(5, 3, 2, 1, 1)), prepare_patch_conv);
  check({1, 32, 33, 1, axis(1, 1), axis(900, 4, 3, 1, 2)}, prepare_patch_conv);
}

TEST(ConvKernels, Indexed) {
  const Prepare prepare = [](const ConvProblem& problem) {
    return problem.pass == ConvPass::kDataGradient ? prepare_conv(problem)
                                                   : prepare_indexed_conv(problem);
  };
  RandomShapes r;
  for (int64_t filters = 1; filters <= 42; ++filters) {
    check({r.between(1, 3), r.between(1, 4), filters, 1, r.any_axis(2), r.any_axis(2)}, prepare);
  }
  check(square(5, 1, 6, axis(28, 5, 1, 2, 2)), prepare);
  check(square(2, 3, 35, axis(45, 3, 2, 1, 1)), prepare);  // several bands
}

TEST(ConvKernels, Depthwise) {
  RandomShapes r;
  for (int i = 0; i < 40; ++i) {
    const int64_t channels = r.between(1, 40);
    check({r.between(1, 3), channels, channels, channels, r.any_axis(3), r.any_axis(3)},
          prepare_depthwise_conv, i % 2 == 0 ? std::optional(Clip{0.1F, 0.7F}) : std::nullopt);
  }
  check(square(5, 48, 48, axis(11, 3, 1, 1, 1), 48), prepare_depthwise_conv, Clip{.low = 0});
  check(square(2, 37, 37, axis(33, 3, 2, 1, 1), 37), prepare_depthwise_conv);
}

TEST(ConvKernels, Winograd) {
  RandomShapes r;
  const auto side = [&] { return axis(r.between(3, 10), 3, 1, r.between(0, 3), r.between(0, 3)); };
  for (int i = 0; i < 16; ++i) {
    check({r.between(1, 3), r.between(1, 19), r.between(1, 19), 1, side(), side()},
          prepare_winograd);
  }
  check(square(3, 9, 7, axis(37, 3, 1, 1, 1)), prepare_winograd);     // many groups of tiles
  check(square(1, 163, 170, axis(3, 3, 1, 1, 1)), prepare_winograd);  // many blocks of channels
  check(square(140, 131, 2, axis(2, 3, 1, 1, 1)), prepare_winograd);  // both
  check(square(140, 3, 150, axis(1, 3, 1, 1, 1)), prepare_winograd);
}

TEST(ConvKernels, DilatedWinograd) {
  RandomShapes r;
  const auto side = [&] {
    const int64_t dilation = r.between(1, 4);
    return axis(2 * dilation + r.between(1, 14), 3, 1, r.between(0, 9), r.between(0, 9), dilation);
  };
  for (int i = 0; i < 16; ++i) {
    check({r.between(1, 2), r.between(1, 9), r.between(1, 9), 1, side(), side()}, prepare_winograd);
  }
}

TEST(ConvKernels, Direct) {
  RandomShapes r;
  for (int i = 0; i < 48; ++i) {
    const int64_t groups = r.between(1, 3);
    check({r.between(1, 3), groups * r.between(1, 10), groups * r.between(1, 10), groups,
           r.any_axis(4), r.any_axis(4)},
          prepare_direct_conv);
  }
  for (const int64_t width : {16, 24, 40, 64, 72})  // each width of a tile
    check(square(1, 16, 2 * width, axis(7, 3, 1, 1, 1), 2), prepare_direct_conv);
  check(square(2, 4, 64, axis(33, 1), 2), prepare_direct_conv);
  check(square(3, 20, 20, axis(31, 2, 1, 9, 9, 18), 2), prepare_direct_conv);  // several bands
  check(square(1, 260, 65, axis(3, 3, 1, 1, 1)), prepare_direct_conv);         // blocks of channels
  check(square(1, 264, 264, axis(2, 3, 1, 1, 1), 3), prepare_direct_conv);     // tasks share groups
  check(square(2, 4, 4, axis(3, 2, 4, 6, 6, 7), 2), prepare_direct_conv);  // pixels without a tap
  check({2, 8, 8, 2, axis(1, 1), axis(50, 32, 1, 16, 15)}, prepare_direct_conv);
}

TEST(ConvKernels, NarrowGroups) {
  // Which groups are narrow depends on the target's vectors.
  const Prepare prepare = [](const ConvProblem& problem) {
    return has_narrow_groups(problem.shape) ? prepare_narrow_groups_conv(problem)
                                            : prepare_direct_conv(problem);
  };
  RandomShapes r;
  for (int i = 0; i < 24; ++i) {
    const int64_t size = int64_t{2} << (i % 3);
    const int64_t groups = 16 / size + r.between(0, 4);
    check({r.between(1, 3), size * groups, size * groups, groups, r.any_axis(3), r.any_axis(3)},
          prepare);
  }
  check(square(3, 20, 20, axis(27, 3, 1, 1, 1), 5), prepare);     // several bands
  check(square(1, 488, 488, axis(2, 3, 1, 1, 1), 122), prepare);  // tasks share the weights
}

TEST(ConvKernels, DepthwiseWithAMultiplier) {
  RandomShapes r;
  for (int i = 0; i < 12; ++i) {
    const int64_t channels = r.between(2, 12);
    check({r.between(1, 3), channels, channels * r.between(2, 4), channels, r.any_axis(3),
           r.any_axis(3)},
          prepare_depthwise_multiplier_conv);
  }
}

TEST(ConvKernels, ANanStaysInItsGroup) {
  for (const int64_t size : {2, 4, 6, 8}) {
    const Example e{square(1, 8 * size, 8 * size, axis(4, 3, 1, 1, 1), 8)};
    for (int64_t pixel = 0; pixel < e.s.in_pixels(); ++pixel)
      e.x.data()[pixel * e.s.in_channels + size] = std::nanf("");
    const auto kernel = prepare_conv({e.s});
    const GuardedFloats scratch(kernel->scratch_bytes() / 4), y(e.dy.size());
    kernel->run({.x = e.x.data(), .weights = e.weights.data(), .result = y.data()}, scratch.data());
    for (int64_t i = 0; i < y.size(); ++i)
      ASSERT_EQ(std::isnan(y.data()[i]), i % e.s.out_channels / size == 1) << size << " " << i;
  }
}

TEST(ConvKernels, EmptyDimensionsGiveZeros) {
  check(square(0, 3, 4, axis(5, 3)), prepare_conv);
  check(square(1, 0, 4, axis(5, 3)), prepare_conv);
  check(square(1, 3, 0, axis(5, 3)), prepare_conv);
  check(square(1, 3, 4, axis(0, 1, 1, 1, 1)), prepare_conv);
}

TEST(ConvKernels, StatisticsSurviveALargeMean) {
  Example example{square(3, 4, 5, axis(20, 1))};
  std::fill_n(example.bias.data(), example.bias.size(), 1e4F);
  example.solve({}, true);
  check_pass(example, {example.s, ConvPass::kForward, 2, true, true}, prepare_conv);
}

TEST(ConvKernels, ChoosesByShapeAndHonoursTheWinogradSwitch) {
  const ConvAxis same = axis(16, 3, 1, 1, 1);
  EXPECT_EQ(prepare_conv({square(8, 64, 64, same)})->algorithm(), "winograd");
  EXPECT_EQ(prepare_conv({.shape = square(8, 64, 64, same), .winograd = false})->algorithm(),
            "patches");
  EXPECT_EQ(prepare_conv({square(8, 3, 16, same)})->algorithm(), "indexed");
  EXPECT_EQ(prepare_conv({square(8, 64, 64, same, 64)})->algorithm(), "depthwise");
  EXPECT_EQ(prepare_conv({square(8, 64, 64, same, 2)})->algorithm(), "direct");
  EXPECT_EQ(prepare_conv({square(8, 64, 128, same, 64)})->algorithm(), "depthwise_multiplier");
  EXPECT_EQ(prepare_conv({square(8, 64, 64, axis(32, 3, 1, 2, 2, 2))})->algorithm(), "winograd");
  EXPECT_EQ(prepare_conv({square(8, 64, 64, axis(32, 3, 1, 24, 24, 24))})->algorithm(), "direct");
  EXPECT_EQ(prepare_conv({square(8, 64, 64, axis(16, 1))})->algorithm(), "pointwise");
}

}  // namespace
}  // namespace oarlock::cpu
