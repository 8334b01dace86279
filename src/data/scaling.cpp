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

Tensor scaled_rows(const Tensor& rows, const Normalization& given, DType dtype) {
  const std::int64_t width = rows.shape()[1];
  const Normalization scaling = spread(given, width, "column");
  const Tensor result = rows.dtype() == dtype ? rows : Tensor::uninitialized(rows.shape(), dtype);
  const auto fill = [&]<class T>(std::span<T> out) {
    const bool in_place = rows.dtype() == dtype;
    for (std::int64_t i = 0; i < std::ssize(out); ++i) {
      const double value = in_place ? out[i] : rows.at(i);
      out[i] = static_cast<T>((value - scaling.mean[i % width]) / scaling.std[i % width]);
    }
  };
  dtype == float64 ? fill(result.span<double>()) : fill(result.span<float>());
  return result;
}

void Moments::add(double value) {
  if (std::isnan(value)) {
    has_gaps_ = true;
    return;
  }
  lowest_ = count_ == 0 ? value : std::min(lowest_, value);
  highest_ = count_ == 0 ? value : std::max(highest_, value);
  has_fractions_ |= value != std::floor(value);
  // Welford's update gives a constant column a deviation of exactly 0.
  const double step = value - mean_;
  mean_ += step / ++count_;
  squares_ += step * (value - mean_);
}

double Moments::deviation() const { return squares_ > 0 ? std::sqrt(squares_ / count_) : 1; }

}  // namespace oarlock::io
