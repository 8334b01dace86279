#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/ints.h"
#include "data/scaling.h"
#include "oarlock/io/image.h"

namespace oarlock::io {
namespace {

constexpr std::int64_t kMaxSide = 1 << 20;

void check_size(const char* transform, std::int64_t height, std::int64_t width) {
  if (std::min(height, width) < 1 || std::max(height, width) > kMaxSide) {
    fail("{} cannot make an image of {}x{}", transform, height, width);
  }
}

const Ints& shape_of(const char* transform, const Tensor& image) {
  if (image.shape().size() != 3 || image.size() == 0 ||
      (image.dtype() != uint8 && image.dtype() != float32)) {
    fail("{} takes a uint8 or float32 image, [C, H, W], not {}{}", transform,
         to_string(image.dtype()), to_string(image.shape()));
  }
  return image.shape();
}

/// The input pixels that make one output pixel, along one axis.
struct Taps {
  std::int64_t first = 0;
  std::vector<float> weights;
};

std::vector<Taps> triangle_taps(std::int64_t from, std::int64_t to) {
  const double step = static_cast<double>(from) / static_cast<double>(to);
  const double radius = std::max(step, 1.0);
  std::vector<Taps> all(to);
  for (std::int64_t i = 0; i < to; ++i) {
    const double centre = (static_cast<double>(i) + 0.5) * step - 0.5;
    Taps& taps = all[i];
    taps.first = static_cast<std::int64_t>(std::max(0.0, std::ceil(centre - radius)));
    float sum = 0;
    for (std::int64_t j = taps.first; j < from && j < centre + radius; ++j) {
      sum += taps.weights.emplace_back(1 - std::abs(j - centre) / radius);
    }
    for (float& weight : taps.weights) weight /= sum;
  }
  return all;
}

template <class Pixel>
Tensor resized(const Tensor& image, std::int64_t height, std::int64_t width) {
  const Ints& shape = image.shape();
  const std::vector<Taps> rows = triangle_taps(shape[1], height);
  const std::vector<Taps> columns = triangle_taps(shape[2], width);
  Tensor result = Tensor::uninitialized({shape[0], height, width}, image.dtype());
  Pixel* out = result.span<Pixel>().data();
  const std::int64_t length = shape[2];
  std::vector<float> line(length);
  for (std::int64_t row = 0; row < shape[0] * height; ++row) {
    const Taps& taps = rows[row % height];
    const Pixel* in = image.span<Pixel>().data() + (row / height * shape[1] + taps.first) * length;
    std::ranges::fill(line, 0.0F);
    float* sums = line.data();
    for (const float weight : taps.weights) {
#pragma omp simd
      for (std::int64_t x = 0; x < length; ++x) sums[x] += weight * in[x];
      in += length;
    }
    for (const Taps& column : columns) {
      float sum = std::is_integral_v<Pixel> ? 0.5F : 0.0F;
      const float* next = sums + column.first;
      for (const float weight : column.weights) sum += weight * *next++;
      *out++ = static_cast<Pixel>(sum);
    }
  }
  return result;
}

/// `place` picks the window's offset on an axis, given the room it has.
Transform crop(const char* name, std::int64_t height, std::int64_t width, std::int64_t padding,
               std::int64_t (*place)(std::int64_t room)) {
  check_size(name, height, width);
  if (padding < 0 || padding > kMaxSide) fail("{} cannot pad by {}", name, padding);
  return [=](const Tensor& image) {
    const Ints& shape = shape_of(name, image);
    if (height > shape[1] + 2 * padding || width > shape[2] + 2 * padding) {
      fail("{} cannot cut {}x{} from an image of {}", name, height, width, to_string(shape));
    }
    const std::int64_t top = place(shape[1] + 2 * padding - height) - padding;
    const std::int64_t left = place(shape[2] + 2 * padding - width) - padding;
    const std::int64_t first = std::max<std::int64_t>(left, 0);
    const std::int64_t count = std::min(left + width, shape[2]) - first;
    const std::size_t bytes = size_of(image.dtype());
    Tensor window({shape[0], height, width}, image.dtype());
    for (std::int64_t row = 0; row < shape[0] * height; ++row) {
      const std::int64_t y = top + row % height;
      if (y < 0 || y >= shape[1] || count <= 0) continue;
      const std::int64_t source = (row / height * shape[1] + y) * shape[2] + first;
      std::memcpy(static_cast<char*>(window.data()) + (row * width + first - left) * bytes,
                  static_cast<const char*>(image.data()) + source * bytes, count * bytes);
    }
    return window;
  };
}

template <class Pixel>
Tensor flipped(const Tensor& image, bool vertically) {
  const std::int64_t height = image.shape()[1];
  const std::int64_t width = image.shape()[2];
  Tensor result = Tensor::uninitialized(image.shape(), image.dtype());
  const Pixel* in = image.span<Pixel>().data();
  Pixel* out = result.span<Pixel>().data();
  for (std::int64_t row = 0; row < image.size() / width; ++row, in += width) {
    if (vertically) {
      std::copy_n(in, width, out + (row + height - 1 - 2 * (row % height)) * width);
    } else {
      std::reverse_copy(in, in + width, out + row * width);
    }
  }
  return result;
}

Transform random_flip(double probability, bool vertically) {
  if (!(probability >= 0 && probability <= 1)) {
    fail("the probability of a flip must lie in [0, 1], not {}", probability);
  }
  return [=](const Tensor& image) {
    shape_of("a flip", image);
    if (random_uniform() >= probability) return image;
    return (image.dtype() == uint8 ? flipped<std::uint8_t> : flipped<float>)(image, vertically);
  };
}

}  // namespace

Transform resize(std::int64_t height, std::int64_t width) {
  check_size("resize", height, width);
  return [=](const Tensor& image) {
    const Ints& shape = shape_of("resize", image);
    if (shape[1] == height && shape[2] == width) return image;
    return (image.dtype() == uint8 ? resized<std::uint8_t> : resized<float>)(image, height, width);
  };
}

Transform center_crop(std::int64_t height, std::int64_t width) {
  return crop("center_crop", height, width, 0, [](std::int64_t room) { return room / 2; });
}

Transform random_crop(std::int64_t height, std::int64_t width, std::int64_t padding) {
  return crop("random_crop", height, width, padding, [](std::int64_t room) {
    return static_cast<std::int64_t>(random_bits() % (room + 1));
  });
}

Transform random_horizontal_flip(double probability) { return random_flip(probability, false); }
Transform random_vertical_flip(double probability) { return random_flip(probability, true); }

Transform normalize(Normalization scaling) {
  return [scaling = std::move(scaling)](const Tensor& image) {
    return normalized(image, spread(scaling, shape_of("normalize", image)[0], "channel"));
  };
}

Transform compose(std::vector<Transform> steps) {
  return [steps = std::move(steps)](Tensor image) {
    for (const Transform& step : steps) image = step(image);
    return image;
  };
}

Transformed::Transformed(DatasetPtr dataset, Transform transform)
    : dataset_(std::move(dataset)), transform_(std::move(transform)) {
  if (!dataset_ || !transform_) fail("Transformed needs a data set and a transform");
}

Fields Transformed::sample(std::int64_t index) const {
  Fields fields = dataset_->sample(index);
  if (!fields.empty()) fields.front() = transform_(fields.front());
  return fields;
}

}  // namespace oarlock::io
