#pragma once

#include <string>
#include <string_view>

#include "data/image/pixels.h"

namespace oarlock::io {

/// For messages.
inline constexpr std::string_view kImageFormats = "PNG, JPEG, WebP, TIFF, GIF, BMP, PGM or PPM";
inline constexpr std::int64_t kFullWhite = 0xFFFF;

/// By its extension. Reading goes by the content.
bool has_image_name(const std::string& path);

struct ImageFacts {
  /// What `read_image` would give.
  Ints shape;
  bool has_16_bits = false;
  /// The greatest value in an image of 16 bits, unless only the header was read.
  std::int64_t brightest = 0;
};

ImageFacts inspect_image(const std::string& path, Decode how_much);

/// As `read_image`. But unless `white_level` is 0, an image of 16 bits becomes float32, in which
/// that level is 1.
Tensor read_image_with_depth(const std::string& path, std::int64_t channels,
                             std::int64_t white_level);

}  // namespace oarlock::io
