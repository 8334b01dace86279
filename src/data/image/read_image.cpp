#include <utility>

#include "base/error_context.h"
#include "data/image/pixels.h"
#include "formats/mapped_file.h"
#include "oarlock/io/image.h"

namespace oarlock::io {
namespace {

Pixels decode(const std::string& path, Decode how_much) {
  const formats::MappedFile file = formats::map_file(path);
  const std::string_view bytes(file.data.get(), file.size);
  const bool is_png = bytes.starts_with("\x89PNG");
  if (!is_png && !bytes.starts_with("\xFF\xD8")) {
    fail("{} is {}", path, bytes.empty() ? "empty" : "neither a PNG nor a JPEG image");
  }
  return with_context("cannot read the image " + path,
                      [&] { return (is_png ? decode_png : decode_jpeg)(bytes, how_much); });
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
  int red, green, blue;
  /// The weights of ITU-R BT.601, in 16 bits.
  int grey() const { return (red * 19595 + green * 38470 + blue * 7471 + 32768) >> 16; }
};

Rgb on_white(const std::uint8_t* pixel, std::int64_t channels) {
  const int alpha = channels % 2 == 0 ? pixel[channels - 1] : 255;
  const auto blend = [&](int value) { return (value * alpha + 255 * (255 - alpha) + 127) / 255; };
  if (channels < 3) return {blend(pixel[0]), blend(pixel[0]), blend(pixel[0])};
  return {blend(pixel[0]), blend(pixel[1]), blend(pixel[2])};
}

}  // namespace

std::uint8_t* Pixels::allocate(std::int64_t channels, std::size_t file_bytes) {
  constexpr std::int64_t kMaxPixels = std::int64_t{1} << 28;
  // Deflate at its best, on pixels of one bit. JPEG's Huffman codes stay far below that.
  constexpr std::int64_t kMaxPixelsPerByte = 1032 * 8;
  if (height * width > kMaxPixels) {
    fail("{}x{} is more than the limit of {} pixels", width, height, kMaxPixels);
  }
  if (std::cmp_greater(height * width / kMaxPixelsPerByte, file_bytes)) {
    fail("{} bytes cannot hold {}x{} pixels", file_bytes, width, height);
  }
  values = Tensor::uninitialized({height, width, channels}, uint8);
  return values.span<std::uint8_t>().data();
}

Ints read_image_shape(const std::string& path) {
  return upright_shape(decode(path, Decode::header));
}

Tensor read_image(const std::string& path, std::int64_t channels) {
  if (channels != 0 && channels != 1 && channels != 3) {
    fail("an image is read with 1 or 3 channels, not {}", channels);
  }
  const Pixels pixels = decode(path, Decode::all);
  Ints shape = upright_shape(pixels);
  if (channels != 0) shape[0] = channels;
  Tensor image = Tensor::uninitialized(shape, uint8);
  const std::int64_t stored = pixels.values.shape()[2];
  const std::int64_t plane = shape[1] * shape[2];
  const std::uint8_t* in = pixels.values.span<std::uint8_t>().data();
  std::uint8_t* out = image.span<std::uint8_t>().data();
  for (std::int64_t y = 0; y < shape[1]; ++y) {
    for (std::int64_t x = 0; x < shape[2]; ++x, ++out) {
      const Rgb colour = on_white(in + stored_position(pixels, y, x) * stored, stored);
      if (shape[0] == 1) {
        *out = colour.grey();
      } else {
        out[0] = colour.red;
        out[plane] = colour.green;
        out[2 * plane] = colour.blue;
      }
    }
  }
  return image;
}

}  // namespace oarlock::io
