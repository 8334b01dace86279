// Image files.

#include <png.h>
#include <tiff.h>
#include <webp/encode.h>
#include <zlib.h>

#include <cstdio>
#include <cstdlib>
#include <numeric>
// It needs FILE first.
#include <jpeglib.h>

#include "fuzz/target.h"
#include "oarlock/io/image.h"

namespace oarlock::fuzz {
namespace {

using namespace std::string_literals;

constexpr unsigned kWidth = 5;
constexpr unsigned kHeight = 3;

std::string png(unsigned format) {
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = kWidth,
                  .height = kHeight,
                  .format = format,
                  .colormap_entries = 2};
  const std::vector<std::uint16_t> pixels(4 * kWidth * kHeight, 1);
  std::string bytes(1024, '\0');
  png_alloc_size_t size = bytes.size();
  png_image_write_to_memory(&image, bytes.data(), &size, 0, pixels.data(), 0, pixels.data());
  return bytes.substr(0, size);
}

std::string jpeg(J_COLOR_SPACE colours, int channels, bool progressive) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct writer{.err = jpeg_std_error(&errors)};
  jpeg_create_compress(&writer);
  unsigned char* start = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&writer, &start, &size);
  writer.image_width = kWidth;
  writer.image_height = kHeight;
  writer.input_components = channels;
  writer.in_color_space = colours;
  jpeg_set_defaults(&writer);
  writer.optimize_coding = TRUE;
  if (progressive) jpeg_simple_progression(&writer);
  jpeg_start_compress(&writer, TRUE);
  const std::string turned = "Exif\0\0II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0\6\0\0\0"s;
  jpeg_write_marker(&writer, JPEG_APP0 + 1, reinterpret_cast<const JOCTET*>(turned.data()),
                    turned.size());
  std::vector<JSAMPLE> row(kWidth * channels, 99);
  JSAMPROW rows = row.data();
  while (writer.next_scanline < kHeight) jpeg_write_scanlines(&writer, &rows, 1);
  jpeg_finish_compress(&writer);
  jpeg_destroy_compress(&writer);
  std::string bytes(start, start + size);
  std::free(start);
  return bytes;
}

/// Two rows of one pixel, after a palette of two colours.
std::string bmp(char bits) {
  std::string bytes = "BM" + std::string(52, '\0') + std::string(16, '\x55');
  bytes[10] = 62;
  bytes[14] = 40;
  bytes[18] = 1;
  bytes[22] = 2;
  bytes[28] = bits;
  return bytes;
}

/// One strip of two rows of two pixels. With PackBits, it is one run of literal bytes.
std::string tiff(unsigned channels, unsigned bits, bool packed) {
  const unsigned length = 4 * channels * bits / 8;
  std::string strip(length, '\x55');
  if (packed) strip.insert(strip.begin(), static_cast<char>(length - 1));
  const std::vector<std::pair<unsigned, std::size_t>> tags = {
      {TIFFTAG_IMAGEWIDTH, 2},
      {TIFFTAG_IMAGELENGTH, 2},
      {TIFFTAG_BITSPERSAMPLE, bits},
      {TIFFTAG_COMPRESSION, packed ? COMPRESSION_PACKBITS : COMPRESSION_NONE},
      {TIFFTAG_PHOTOMETRIC, channels == 1 ? PHOTOMETRIC_MINISBLACK : PHOTOMETRIC_RGB},
      {TIFFTAG_STRIPOFFSETS, 8},
      {TIFFTAG_SAMPLESPERPIXEL, channels},
      {TIFFTAG_ROWSPERSTRIP, 2},
      {TIFFTAG_STRIPBYTECOUNTS, strip.size()}};
  std::string bytes = "II*\0"s;
  const auto put = [&](std::size_t value, int size) {
    for (int i = 0; i < size; ++i) bytes += static_cast<char>(value >> (8 * i));
  };
  put(8 + strip.size(), 4);
  bytes += strip;
  put(tags.size(), 2);
  for (const auto& [tag, value] : tags) {
    put(tag, 2);
    put(TIFF_SHORT, 2);
    put(1, 4);
    put(value, 4);
  }
  put(0, 4);
  return bytes;
}

std::string webp(bool lossless) {
  std::vector<std::uint8_t> pixels(4 * kWidth * kHeight);
  std::iota(pixels.begin(), pixels.end(), 100);
  std::uint8_t* start = nullptr;
  const std::size_t size =
      lossless ? WebPEncodeLosslessRGBA(pixels.data(), kWidth, kHeight, 4 * kWidth, &start)
               : WebPEncodeRGBA(pixels.data(), kWidth, kHeight, 4 * kWidth, 50, &start);
  std::string bytes(start, start + size);
  WebPFree(start);
  return bytes;
}

Files seeds() {
  return {png(PNG_FORMAT_GRAY),
          png(PNG_FORMAT_RGBA),
          png(PNG_FORMAT_LINEAR_RGB),
          png(PNG_FORMAT_RGBA_COLORMAP),
          jpeg(JCS_GRAYSCALE, 1, false),
          jpeg(JCS_RGB, 3, true),
          jpeg(JCS_CMYK, 4, false),
          tiff(1, 16, false),
          tiff(3, 8, true),
          webp(false),
          webp(true),
          bmp(1),
          bmp(24),
          "P2 2 1 9\n# grey\n3 4",
          "P6 1 1 999\n\1\2\0\3\0\4"s,
          "GIF89a\1\0\1\0\x80\0\0\1\2\3\4\5\6,\0\0\0\0\1\0\1\0\0\2\2\x44\1\0;"s};
}

void read(const std::string& path) {
  const Tensor image = io::read_image(path);
  const Tensor grey = io::read_image(path, 1);
  expect(image.size() == grey.size() * image.shape()[0], "the channels change the size");
}

/// Mends the checksum of each chunk of a PNG, so that the change is read.
std::string mutate(const std::string& file, Mutator& mutator) {
  std::string changed = mutator.bytes(file);
  auto* bytes = reinterpret_cast<png_bytep>(changed.data());
  for (std::size_t at = 8; changed.starts_with("\x89PNG") && at + 12 <= changed.size();) {
    const std::size_t length = png_get_uint_32(bytes + at);
    if (length > changed.size() - at - 12) break;
    png_save_uint_32(bytes + at + 8 + length, crc32_z(0, bytes + at + 4, length + 4));
    at += length + 12;
  }
  return changed;
}

}  // namespace

const Target kImage{"image", "picture.png", read, seeds, mutate};

}  // namespace oarlock::fuzz
