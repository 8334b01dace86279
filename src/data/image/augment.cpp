#include "data/image/augment.h"

#include <algorithm>
#include <cmath>

namespace oarlock::io {
namespace {

constexpr std::int64_t kLeastPhotoSide = 64;

struct Strength {
  /// Of the area that the plain view shows.
  double least_share;
  /// The most that one side is stretched against the other.
  double distortion;
  double flip_probability;
};

constexpr Strength kForPhotos{.least_share = 0.35, .distortion = 4.0 / 3, .flip_probability = 0.5};
constexpr Strength kForOthers{.least_share = 0.8, .distortion = 1.1, .flip_probability = 0};

std::int64_t part_of(std::int64_t side, double length) {
  return std::clamp<std::int64_t>(std::llround(length), 1, side);
}

}  // namespace

Transform random_view(const Ints& shape, const ImageFit& fit) {
  const bool is_photo = shape[0] == 3 && std::min(shape[1], shape[2]) >= kLeastPhotoSide;
  const Strength strength = is_photo ? kForPhotos : kForOthers;
  const bool stretches = fit.resize.size() != 1 && !fit.covers;
  const Transform finish = compose({fit_image(shape[1], shape[2], {.bicubic = fit.bicubic}),
                                    random_horizontal_flip(strength.flip_probability)});
  return [=](const Tensor& image) {
    // The part has about the proportions of what the model is shown without augmentation.
    auto height = static_cast<double>(image.shape()[1]);
    auto width = static_cast<double>(image.shape()[2]);
    if (!stretches) {
      const double ratio = static_cast<double>(shape[2]) / static_cast<double>(shape[1]);
      height = std::min(height, width / ratio);
      width = height * ratio;
    }
    const double scale = std::sqrt(std::lerp(strength.least_share, 1.0, random_uniform()));
    const double stretch = std::pow(strength.distortion, random_uniform() - 0.5);
    return finish(random_crop(part_of(image.shape()[1], height * scale / stretch),
                              part_of(image.shape()[2], width * scale * stretch))(image));
  };
}

}  // namespace oarlock::io
