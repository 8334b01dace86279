#include <webp/decode.h>

#include <algorithm>

#include "base/error.h"
#include "data/image/pixels.h"

namespace oarlock::io {
namespace {

/// The file is a RIFF container, in which each chunk has a name, a length and even padding.
int orientation_of(std::string_view bytes) {
  for (std::size_t at = 12; at + 8 <= bytes.size();) {
    const std::size_t length = little_endian(bytes, at + 4, 4);
    if (bytes.substr(at, 4) == "EXIF") return exif_orientation(bytes.substr(at + 8, length));
    at += 8 + length + length % 2;
  }
  return 0;
}

}  // namespace

Pixels decode_webp(std::string_view bytes, Decode how_much) {
  const auto* data = reinterpret_cast<const std::uint8_t*>(bytes.data());
  WebPBitstreamFeatures features{};
  if (WebPGetFeatures(data, bytes.size(), &features) != VP8_STATUS_OK)
    fail("its header is damaged");
  if (features.has_animation != 0) fail("it is an animated WebP: save one frame of it");
  Pixels pixels{.height = features.height,
                .width = features.width,
                .colour = true,
                .orientation = std::max(1, orientation_of(bytes))};
  if (how_much == Decode::header) return pixels;
  pixels.allocate(4, bytes.size() + kTightlyPackedBytes);
  if (WebPDecodeRGBAInto(data, bytes.size(), pixels.bytes.data(), pixels.bytes.size(),
                         features.width * 4) == nullptr) {
    fail("the file is truncated or damaged");
  }
  return pixels;
}

}  // namespace oarlock::io
