#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/ints.h"
#include "data/image/pixels.h"

namespace oarlock::io {
namespace {

Fields checked_fields(const Tensor& images, const Tensor& labels) {
  Ints shape = images.shape();
  if (shape.size() == 3) shape.insert(shape.begin() + 1, 1);
  if (shape.size() != 4 || std::count(shape.begin() + 1, shape.end(), 0) > 0) {
    fail("images must be [N, H, W] or [N, C, H, W], not {}", to_string(images.shape()));
  }
  if (labels.shape().empty() || labels.shape()[0] != labels.size() || !is_integer(labels.dtype())) {
    fail("labels must be one integer for each image, not {}{}", to_string(labels.dtype()),
         to_string(labels.shape()));
  }
  if (labels.size() != shape[0]) fail("there are {} images but {} labels", shape[0], labels.size());
  const Tensor pixels = images.dtype() == uint8 ? images : images.converted(float32);
  return {pixels.reshaped(shape), labels.converted(int64).reshaped({shape[0]})};
}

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

Tensor scaled_rows(std::span<const double> values, std::int64_t width, const Normalization& given) {
  const Normalization scaling = spread(given, width, "column");
  Tensor rows = Tensor::uninitialized({std::ssize(values) / width, width}, float32);
  float* out = rows.span<float>().data();
  for (std::size_t i = 0; i < values.size(); ++i) {
    out[i] = static_cast<float>((values[i] - scaling.mean[i % width]) / scaling.std[i % width]);
  }
  return rows;
}

LabelledImages::LabelledImages(const Tensor& images, const Tensor& labels,
                               const Normalization& scaling)
    : rows_(checked_fields(images, labels)), image_shape_(rows_.batch({})[0].shape()) {
  image_shape_.erase(image_shape_.begin());
  scaling_ = spread(scaling, image_shape_[0], "channel");
  const Tensor wide = labels.converted(int64);
  for (const std::int64_t label : wide.span<std::int64_t>()) {
    if (label < 0) fail("a label cannot be negative, but one is {}", label);
    classes_ = std::max(classes_, checked_add(label, 1));
  }
}

Fields LabelledImages::batch(const Ints& indices) const {
  Fields fields = rows_.batch(indices);
  fields[0] = normalized(fields[0], scaling_);
  return fields;
}

}  // namespace oarlock::io
