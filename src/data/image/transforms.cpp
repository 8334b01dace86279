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

/// Keys's cubic convolution kernel, with Pillow's constant.
double cubic(double x) {
  constexpr double kA = -0.5;
  return x <= 1 ? ((kA + 2) * x - (kA + 3)) * x * x + 1 : kA * (((x - 5) * x + 8) * x - 4);
}

/// One axis is resized to `length`, of which `count` pixels from `first` on are kept.
struct Window {
  std::int64_t length = 0;
  std::int64_t first = 0;
  std::int64_t count = 0;
};

std::vector<Taps> taps_of(std::int64_t from, const Window& window, bool bicubic) {
  const double step = static_cast<double>(from) / static_cast<double>(window.length);
  const double scale = std::max(step, 1.0);
  const double radius = bicubic ? 2 * scale : scale;
  std::vector<Taps> all(window.count);
  for (std::int64_t i = 0; i < window.count; ++i) {
    const double centre = (static_cast<double>(window.first + i) + 0.5) * step - 0.5;
    Taps& taps = all[i];
    taps.first = static_cast<std::int64_t>(std::max(0.0, std::ceil(centre - radius)));
    float sum = 0;
    for (std::int64_t j = taps.first; j < from && j < centre + radius; ++j) {
      const double distance = std::abs(j - centre) / scale;
      sum += taps.weights.emplace_back(bicubic ? cubic(distance) : 1 - distance);
    }
    for (float& weight : taps.weights) weight /= sum;
  }
  return all;
}

template <class Pixel>
Tensor resized(const Tensor& image, const Window& down, const Window& across, bool bicubic) {
  const Ints& shape = image.shape();
  const std::int64_t height = down.count;
  const std::vector<Taps> rows = taps_of(shape[1], down, bicubic);
  const std::vector<Taps> columns = taps_of(shape[2], across, bicubic);
  Tensor result = Tensor::uninitialized({shape[0], height, across.count}, image.dtype());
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
      // The bicubic filter overshoots at edges.
      if constexpr (std::is_integral_v<Pixel>) sum = std::clamp(sum, 0.0F, 255.0F);
      *out++ = static_cast<Pixel>(sum);
    }
  }
  return result;
}

Window centred(std::int64_t length, std::int64_t count, bool rounds_to_even) {
  const std::int64_t margin = length - count;
  const bool rounds_up = rounds_to_even && margin % 4 == 3;
  return {.length = length, .first = margin / 2 + (rounds_up ? 1 : 0), .count = count};
}

Transform fitting(const char* name, std::int64_t height, std::int64_t width, const ImageFit& fit) {
  check_size(name, height, width);
  const Ints sides = fit.resize.empty() ? Ints{height, width} : fit.resize;
  check_size(name, sides.front(), sides.back());
  if (sides.size() > 2 || sides.front() < height || sides.back() < width) {
    fail("{} cannot cut {}x{} from an image that is resized to {}", name, height, width,
         to_string(sides));
  }
  return [=](const Tensor& image) {
    const Ints& shape = shape_of(name, image);
    Ints size = sides;
    if (sides.size() == 1) {
      const std::int64_t shorter = std::min(shape[1], shape[2]);
      size = {sides[0] * shape[1] / shorter, sides[0] * shape[2] / shorter};
    }
    if (fit.covers && fit.resize.empty()) {
      size = {std::max(height, width * shape[1] / shape[2]),
              std::max(width, height * shape[2] / shape[1])};
    }
    if (size == Ints{height, width} && shape[1] == height && shape[2] == width) return image;
    const auto resize = image.dtype() == uint8 ? resized<std::uint8_t> : resized<float>;
    return resize(image, centred(size[0], height, fit.rounds_to_even),
                  centred(size[1], width, fit.rounds_to_even), fit.bicubic);
  };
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
  return fitting("resize", height, width, {});
}

Transform fit_image(std::int64_t height, std::int64_t width, const ImageFit& fit) {
  return fitting("fit_image", height, width, fit);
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
