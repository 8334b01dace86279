#include "report/thumbnail.h"

#include <png.h>

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "oarlock/io/image.h"

namespace oarlock::report {
namespace {

constexpr std::int64_t kLongestSide = 160;

std::vector<std::uint8_t> as_png(const Tensor& image) {
  const std::int64_t channels = image.shape()[0];
  const std::int64_t pixels = image.size() / channels;
  const auto planes = image.span<const std::uint8_t>();
  std::vector<std::uint8_t> interleaved(planes.size());
  for (std::int64_t i = 0; i < image.size(); ++i)
    interleaved[i] = planes[i % channels * pixels + i / channels];

  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  png.height = image.shape()[1];
  png.width = image.shape()[2];
  png.format = channels == 3 ? PNG_FORMAT_RGB : PNG_FORMAT_GRAY;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::vector<std::uint8_t> bytes(size);
  if (png_image_write_to_memory(&png, bytes.data(), &size, 0, interleaved.data(), 0, nullptr) == 0)
    fail("cannot encode an image for the report: {}", png.message);
  bytes.resize(size);
  return bytes;
}

std::string base64(const std::vector<std::uint8_t>& bytes) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (std::size_t first = 0; first < bytes.size(); first += 3) {
    const std::size_t count = std::min<std::size_t>(3, bytes.size() - first);
    std::uint32_t group = 0;
    for (std::size_t i = 0; i < count; ++i) group |= bytes[first + i] << (16 - 8 * i);
    for (std::size_t i = 0; i < 4; ++i)
      text += i <= count ? kDigits[group >> (18 - 6 * i) & 63] : '=';
  }
  return text;
}

}  // namespace

std::string thumbnail_url(const Tensor& image) {
  const std::int64_t longest = std::max({image.shape()[1], image.shape()[2], kLongestSide});
  const auto side = [&](int axis) {
    return std::max<std::int64_t>(1, image.shape()[axis] * kLongestSide / longest);
  };
  return "data:image/png;base64," + base64(as_png(io::resize(side(1), side(2))(image)));
}

}  // namespace oarlock::report
