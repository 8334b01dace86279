#include "data/scaling.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace oarlock::io {
namespace {

std::vector<double> one_for_each(const char* what, std::vector<double> values, std::int64_t count,
                                 std::string_view unit) {
  if (values.size() == 1) values = std::vector<double>(count, values.front());
  if (std::ssize(values) != count) {
    fail("the {} has {} numbers, but the data has {} {}(s)", what, values.size(), count, unit);
  }
  for (const double value : values) {
    if (!std::isfinite(value)) fail("the {} of a {} cannot be {}", what, unit, value);
  }
  return values;
}

template <class Pixel>
Tensor scaled(const Tensor& images, const Normalization& scaling, double full_scale) {
  Tensor result = Tensor::uninitialized(images.shape(), float32);
  const std::int64_t plane = images.shape().end()[-2] * images.shape().back();
  const Pixel* in = images.span<Pixel>().data();
  float* out = result.span<float>().data();
  for (std::int64_t start = 0; start < images.size(); start += plane) {
    const std::int64_t channel = start / plane % std::ssize(scaling.mean);
    const auto scale = static_cast<float>(1 / (full_scale * scaling.std[channel]));
    const auto shift = static_cast<float>(-scaling.mean[channel] / scaling.std[channel]);
#pragma omp simd
    for (std::int64_t i = start; i < start + plane; ++i) {
      out[i] = static_cast<float>(in[i]) * scale + shift;
    }
  }
  return result;
}

}  // namespace

Normalization spread(const Normalization& scaling, std::int64_t count, std::string_view unit) {
  Normalization result{.mean = one_for_each("mean", scaling.mean, count, unit),
                       .std = one_for_each("std", scaling.std, count, unit)};
  if (std::ranges::min(result.std) <= 0) fail("the std of a {} must be positive", unit);
  return result;
}

Tensor normalized(const Tensor& images, const Normalization& scaling) {
  return images.dtype() == uint8 ? scaled<std::uint8_t>(images, scaling, 255)
                                 : scaled<float>(images, scaling, 1);
}

Tensor scaled_rows(std::span<const double> values, std::int64_t width, const Normalization& given,
                   DType dtype) {
  const Normalization scaling = spread(given, width, "column");
  Tensor rows = Tensor::uninitialized({std::ssize(values) / width, width}, dtype);
  const auto fill = [&]<class T>(std::span<T> out) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      out[i] = static_cast<T>((values[i] - scaling.mean[i % width]) / scaling.std[i % width]);
    }
  };
  dtype == float64 ? fill(rows.span<double>()) : fill(rows.span<float>());
  return rows;
}

Normalization moments(std::span<const double> values, std::size_t width) {
  Normalization scaling{std::vector<double>(width), std::vector<double>(width)};
  const std::size_t rows = values.size() / width;
  // Around the first row, so that a constant column has a deviation of exactly 0.
  for (std::size_t i = 0; i < values.size(); ++i) {
    scaling.mean[i % width] += values[i] - values[i % width];
  }
  for (std::size_t i = 0; i < width; ++i) scaling.mean[i] = values[i] + scaling.mean[i] / rows;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double deviation = values[i] - scaling.mean[i % width];
    scaling.std[i % width] += deviation * deviation;
  }
  for (double& sum : scaling.std) sum = sum > 0 ? std::sqrt(sum / rows) : 1;
  return scaling;
}

}  // namespace oarlock::io
