#include "data/image/read_image.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <limits>
#include <utility>

#include "base/error_context.h"
#include "data/unicode.h"
#include "formats/mapped_file.h"
#include "oarlock/io/image.h"

namespace oarlock::io {
namespace {

using namespace std::string_view_literals;

struct Format {
  /// How the file starts. A '?' stands for any byte.
  std::string_view signature;
  Pixels (*decode)(std::string_view, Decode) = nullptr;
  /// Of a format that is only recognised.
  const char* name = "";
};

constexpr auto kFormats = std::to_array<Format>({
    {"\x89PNG", decode_png},
    {"\xFF\xD8", decode_jpeg},
    {"RIFF????WEBP", decode_webp},
    {"II*\0"sv, decode_tiff},
    {"MM\0*"sv, decode_tiff},
    {"II+\0"sv, decode_tiff},
    {"MM\0+"sv, decode_tiff},
    {"GIF8", decode_gif},
    {"BM", decode_bmp},
    {"P2", decode_pnm},
    {"P3", decode_pnm},
    {"P5", decode_pnm},
    {"P6", decode_pnm},
    {.signature = "????ftypavi", .name = "an AVIF image"},
    {.signature = "????ftyp", .name = "a HEIC image or a video"},
    {.signature = "????jP  ", .name = "a JPEG 2000 image"},
    {.signature = "8BPS", .name = "a Photoshop document"},
    {.signature = "<", .name = "a web page or an SVG drawing"},
});

Pixels decode(const std::string& path, Decode how_much) {
  const formats::MappedFile file = formats::map_file(path);
  const std::string_view bytes(file.data.get(), file.size);
  if (bytes.empty()) fail("{} is empty", path);
  const auto format = std::ranges::find_if(kFormats, [&](const Format& one) {
    return std::ranges::equal(
        one.signature, bytes.substr(0, one.signature.size()),
        [](char wanted, char found) { return wanted == '?' || wanted == found; });
  });
  if (format == kFormats.end()) fail("{} is no {} image", path, kImageFormats);
  if (format->decode == nullptr) fail("{} is {}: convert it to PNG or JPEG", path, format->name);
  return with_context("cannot read the image " + path, [&] {
    Pixels pixels = format->decode(bytes, how_much);
    if (pixels.height < 1 || pixels.width < 1) fail("it has no pixels");
    return pixels;
  });
}

Ints upright_shape(const Pixels& pixels) {
  Ints shape = {pixels.colour ? 3 : 1, pixels.height, pixels.width};
  if (pixels.orientation >= 5) std::swap(shape[1], shape[2]);
  return shape;
}

/// Which stored pixel is shown at (y, x).
std::int64_t stored_position(const Pixels& pixels, std::int64_t y, std::int64_t x) {
  const int turn = pixels.orientation;
  if (turn >= 5) std::swap(y, x);
  if (turn == 3 || turn == 4 || turn == 6 || turn == 7) y = pixels.height - 1 - y;
  if (turn == 2 || turn == 3 || turn == 7 || turn == 8) x = pixels.width - 1 - x;
  return y * pixels.width + x;
}

struct Rgb {
  std::int64_t red, green, blue;
  /// The weights of ITU-R BT.601, in 16 bits.
  std::int64_t grey() const { return (red * 19595 + green * 38470 + blue * 7471 + 32768) >> 16; }
};

template <class Stored>
Rgb on_white(const Stored* pixel, std::int64_t channels, std::int64_t white) {
  const Rgb plain =
      channels < 3 ? Rgb{pixel[0], pixel[0], pixel[0]} : Rgb{pixel[0], pixel[1], pixel[2]};
  if (channels % 2 == 1) return plain;
  constexpr std::int64_t kOpaque = std::numeric_limits<Stored>::max();
  const std::int64_t alpha = pixel[channels - 1];
  const auto blend = [&](std::int64_t value) {
    return (value * alpha + white * (kOpaque - alpha) + kOpaque / 2) / kOpaque;
  };
  return {blend(plain.red), blend(plain.green), blend(plain.blue)};
}

/// Turns the image upright, blends it with white, and gives each channel a plane.
template <class Stored, class Shown>
void show(const Pixels& pixels, const Stored* in, std::int64_t white, const Ints& shape,
          Shown* out) {
  const std::int64_t plane = shape[1] * shape[2];
  const std::int64_t step = stored_position(pixels, 0, 1) - stored_position(pixels, 0, 0);
  for (std::int64_t y = 0; y < shape[1]; ++y) {
    std::int64_t position = stored_position(pixels, y, 0);
    for (std::int64_t x = 0; x < shape[2]; ++x, ++out, position += step) {
      const Rgb colour = on_white(in + position * pixels.channels, pixels.channels, white);
      if (shape[0] == 1) {
        *out = static_cast<Shown>(colour.grey());
      } else {
        out[0] = static_cast<Shown>(colour.red);
        out[plane] = static_cast<Shown>(colour.green);
        out[2 * plane] = static_cast<Shown>(colour.blue);
      }
    }
  }
}

}  // namespace

bool has_image_name(const std::string& path) {
  constexpr std::array kExtensions = {".bmp"sv, ".gif"sv, ".jfif"sv, ".jpeg"sv,
                                      ".jpg"sv, ".pgm"sv, ".png"sv,  ".pnm"sv,
                                      ".ppm"sv, ".tif"sv, ".tiff"sv, ".webp"sv};
  return std::ranges::count(kExtensions, folded(std::filesystem::path(path).extension().string())) >
         0;
}

ImageFacts inspect_image(const std::string& path, Decode how_much) {
  const Pixels pixels = decode(path, how_much);
  ImageFacts facts{upright_shape(pixels), pixels.has_16_bits};
  const bool has_alpha = pixels.channels % 2 == 0;
  for (std::int64_t i = 0; i < std::ssize(pixels.words); ++i) {
    if (has_alpha && (i + 1) % pixels.channels == 0) continue;
    facts.brightest = std::max<std::int64_t>(facts.brightest, pixels.words[i]);
  }
  return facts;
}

Tensor read_image_with_depth(const std::string& path, std::int64_t channels,
                             std::int64_t white_level) {
  if (channels != 0 && channels != 1 && channels != 3) {
    fail("an image is read with 1 or 3 channels, not {}", channels);
  }
  Pixels pixels = decode(path, Decode::all);
  Ints shape = upright_shape(pixels);
  if (channels != 0) shape[0] = channels;
  if (pixels.has_16_bits && white_level > 0) {
    Tensor image = Tensor::uninitialized(shape, float32);
    show(pixels, pixels.words.data(), white_level, shape, image.span<float>().data());
    for (float& value : image.span<float>()) value /= static_cast<float>(white_level);
    return image;
  }
  for (const std::uint16_t word : pixels.words) pixels.bytes.push_back((word + 128) / 257);
  Tensor image = Tensor::uninitialized(shape, uint8);
  show(pixels, pixels.bytes.data(), 255, shape, image.span<std::uint8_t>().data());
  return image;
}

Tensor read_image(const std::string& path, std::int64_t channels) {
  return read_image_with_depth(path, channels, 0);
}

}  // namespace oarlock::io
