#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/ints.h"
#include "oarlock/io.h"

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

std::vector<double> per_channel(const char* what, std::vector<double> values,
                                std::int64_t channels) {
  if (values.size() == 1) values = std::vector<double>(channels, values.front());
  if (std::ssize(values) != channels) {
    fail("the {} has {} numbers, but the images have {} channel(s)", what, values.size(), channels);
  }
  for (const double value : values) {
    if (!std::isfinite(value)) fail("the {} of the pixels cannot be {}", what, value);
  }
  return values;
}

template <class Pixel>
Tensor normalized(const Tensor& images, const Normalization& scaling, double full_scale) {
  Tensor result = Tensor::uninitialized(images.shape(), float32);
  const std::int64_t plane = images.shape()[2] * images.shape()[3];
  const Pixel* in = images.span<Pixel>().data();
  float* out = result.span<float>().data();
  for (std::int64_t start = 0; start < images.size(); start += plane) {
    const std::int64_t channel = start / plane % images.shape()[1];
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

LabelledImages::LabelledImages(const Tensor& images, const Tensor& labels,
                               const Normalization& scaling)
    : rows_(checked_fields(images, labels)), image_shape_(rows_.batch({})[0].shape()) {
  image_shape_.erase(image_shape_.begin());
  scaling_ = {.mean = per_channel("mean", scaling.mean, image_shape_[0]),
              .std = per_channel("std", scaling.std, image_shape_[0])};
  if (std::ranges::min(scaling_.std) <= 0) fail("the std of the pixels must be positive");
  const Tensor wide = labels.converted(int64);
  for (const std::int64_t label : wide.span<std::int64_t>()) {
    if (label < 0) fail("a label cannot be negative, but one is {}", label);
    classes_ = std::max(classes_, checked_add(label, 1));
  }
}

Fields LabelledImages::batch(const Ints& indices) const {
  Fields fields = rows_.batch(indices);
  fields[0] = fields[0].dtype() == uint8 ? normalized<std::uint8_t>(fields[0], scaling_, 255)
                                         : normalized<float>(fields[0], scaling_, 1);
  return fields;
}

}  // namespace oarlock::io
