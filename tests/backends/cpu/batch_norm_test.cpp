#include "backends/cpu/kernels/batch_norm.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/memory.h"
#include "base/philox.h"
#include "support/simd_targets.h"

namespace oarlock::cpu {
namespace {

using Values = std::vector<float>;
using Exact = std::vector<double>;

constexpr int kThreads = 2;
constexpr Clip kBounds{0, 1.5};

Values draws(std::int64_t count, std::uint32_t stream, float low = -1, float high = 1) {
  Values values(count);
  for (std::int64_t i = 0; i < count; ++i) {
    values[i] = low + (high - low) * uniform_at({1, stream}, i);
  }
  return values;
}

void expect_close(const Values& got, const Exact& want, double tolerance, const char* what) {
  ASSERT_EQ(got.size(), want.size());
  for (std::size_t i = 0; i < got.size(); ++i) {
    ASSERT_NEAR(got[i], want[i], tolerance) << what << " at " << i;
  }
}

/// The mean of `term(i)` over each channel.
template <class Term>
Exact channel_means(std::int64_t rows, std::int64_t channels, const Term& term) {
  Exact means(channels);
  for (std::int64_t i = 0; i < rows * channels; ++i) means[i % channels] += term(i);
  for (double& mean : means) mean /= static_cast<double>(rows);
  return means;
}

/// An input with its batch norm, in double.
struct Branch {
  Branch(std::int64_t rows, std::int64_t width, std::uint32_t stream, float centre = 0)
      : channels(width),
        x(draws(rows * width, stream, centre - 1, centre + 2)),
        scale(draws(width, stream + 1)),
        bias(draws(width, stream + 2)),
        mean(channel_means(rows, width, [&](auto i) { return x[i]; })),
        variance(channel_means(rows, width,
                               [&](auto i) { return std::pow(x[i] - mean[i % width], 2); })),
        rounded_mean(mean.begin(), mean.end()) {
    for (const double v : variance) inverse_std.push_back(static_cast<float>(1 / std::sqrt(v)));
  }

  double unit(std::int64_t i) const {
    return (x[i] - mean[i % channels]) * inverse_std[i % channels];
  }
  double result(std::int64_t i) const { return unit(i) * scale[i % channels] + bias[i % channels]; }
  Normalization norm() const {
    return {rounded_mean.data(), inverse_std.data(), scale.data(), bias.data()};
  }

  std::int64_t channels;
  Values x, scale, bias;
  Exact mean, variance;
  Values rounded_mean, inverse_std;
};

TEST(BatchNormKernel, StatisticsSurviveALargeMeanAndManyRows) {
  for (const auto& [rows, channels] : {std::pair{1, 3}, {100003, 1}, {259, 263}}) {
    const Branch input(rows, channels, 0, 10000);
    const auto scratch = allocate_host(batch_norm_scratch_bytes(channels, kThreads));
    for_each_simd_target([&] {
      Values mean(input.channels);
      Values variance(input.channels);
      batch_statistics(std::ssize(input.x) / input.channels, input.channels, input.x.data(),
                       mean.data(), variance.data(), scratch.get(), kThreads);
      expect_close(mean, input.mean, 5e-4, "mean");
      expect_close(variance, input.variance, 3e-6, "variance");
    });
  }
}

enum class Residual : std::uint8_t { none, plain, normalized };

class FusedBatchNorm {
 public:
  FusedBatchNorm(std::int64_t rows, std::int64_t channels, Residual residual)
      : rows_(rows),
        channels_(channels),
        residual_(residual),
        main_(rows, channels, 0),
        shortcut_(rows, channels, 3),
        dy_(draws(rows * channels, 6)),
        scratch_(allocate_host(batch_norm_scratch_bytes(channels, kThreads))) {}

  Values checked_forward() const {
    BatchNorm op{rows_, channels_, main_.x.data(), main_.norm()};
    op.clip = kBounds;
    if (residual_ != Residual::none) op.residual = shortcut_.x.data();
    if (residual_ == Residual::normalized) op.residual_norm = shortcut_.norm();
    Values y(dy_.size());
    batch_norm(op, y.data(), scratch_.get(), kThreads);

    Exact want;
    for (std::int64_t i = 0; i < std::ssize(y); ++i) {
      double sum = main_.result(i);
      if (residual_ == Residual::plain) sum += shortcut_.x[i];
      if (residual_ == Residual::normalized) sum += shortcut_.result(i);
      want.push_back(std::clamp<double>(sum, kBounds.low, kBounds.high));
    }
    expect_close(y, want, 2e-6, "y");
    return y;
  }

  void check_backward(const Values& y) const {
    Values dx = dy_;
    Values dresidual = y;
    BatchNormBackward op{rows_, channels_, dx.data(), main_.x.data(), main_.norm(), kBounds};
    if (residual_ != Residual::none) op.y = op.dresidual = dresidual.data();
    Values dscale(channels_);
    Values dbias(channels_);
    batch_norm_parameter_gradients(op, dscale.data(), dbias.data(), scratch_.get(), kThreads);
    batch_norm_input_gradient(op, BatchGradients{dscale.data(), dbias.data()}, dx.data(),
                              scratch_.get(), kThreads);

    Exact g;
    for (std::size_t i = 0; i < y.size(); ++i) {
      g.push_back(kBounds.low < y[i] && y[i] < kBounds.high ? dy_[i] : 0);
    }
    const Exact offset = channel_means(rows_, channels_, [&](auto i) { return g[i]; });
    const Exact slope =
        channel_means(rows_, channels_, [&](auto i) { return g[i] * main_.unit(i); });
    Exact want;
    for (std::int64_t i = 0; i < std::ssize(y); ++i) {
      const std::int64_t c = i % channels_;
      want.push_back((g[i] - offset[c] - main_.unit(i) * slope[c]) * main_.scale[c] *
                     main_.inverse_std[c]);
    }
    expect_close(dx, want, 2e-6, "dx");
    if (residual_ != Residual::none) expect_close(dresidual, g, 0, "dresidual");
    for (Values* sums : {&dscale, &dbias}) {
      for (float& sum : *sums) sum /= static_cast<float>(rows_);
    }
    expect_close(dscale, slope, 1e-6, "dscale");
    expect_close(dbias, offset, 1e-6, "dbias");
  }

 private:
  std::int64_t rows_;
  std::int64_t channels_;
  Residual residual_;
  Branch main_;
  Branch shortcut_;
  Values dy_;
  std::shared_ptr<void> scratch_;
};

TEST(BatchNormKernel, AppliesAndDifferentiatesAResidualAndAClip) {
  for (const auto& [rows, channels] : {std::pair{2999, 6}, {21, 64}, {13, 275}}) {
    for (const Residual residual : {Residual::none, Residual::plain, Residual::normalized}) {
      const FusedBatchNorm unit(rows, channels, residual);
      for_each_simd_target([&] { unit.check_backward(unit.checked_forward()); });
    }
  }
}

}  // namespace
}  // namespace oarlock::cpu
