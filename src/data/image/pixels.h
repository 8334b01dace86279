#pragma once

#include <string_view>
#include <vector>

#include "oarlock/tensor.h"

namespace oarlock::io {

/// An image as its file stores it.
struct Pixels {
  std::int64_t height = 0;
  std::int64_t width = 0;
  bool colour = false;
  bool has_16_bits = false;
  /// Exif's number for how the rows and columns are to be shown. From 5 on they swap.
  int orientation = 1;
  /// Grey or RGB, and then alpha if the count is even. It is 0 until the values are allocated.
  std::int64_t channels = 0;
  /// [H, W, C]. An image of 16 bits has `words` instead.
  std::vector<std::uint8_t> bytes;
  std::vector<std::uint16_t> words;

  /// Refuses a size that a file of `file_bytes` cannot hold, before it allocates.
  void allocate(std::int64_t channel_count, std::size_t file_bytes);
};

/// What to add to the size of a file whose format packs a plain image more tightly than PNG does.
inline constexpr std::size_t kTightlyPackedBytes = 1024;

enum class Decode : std::uint8_t {
  header,
  /// Enough to find any damage. The values are right only for an image of 16 bits.
  check,
  all,
};

/// Their errors give the cause, but not the file. Of several frames or pages they take the first.
Pixels decode_bmp(std::string_view bytes, Decode how_much);
Pixels decode_gif(std::string_view bytes, Decode how_much);
Pixels decode_jpeg(std::string_view bytes, Decode how_much);
Pixels decode_png(std::string_view bytes, Decode how_much);
Pixels decode_pnm(std::string_view bytes, Decode how_much);
Pixels decode_tiff(std::string_view bytes, Decode how_much);
Pixels decode_webp(std::string_view bytes, Decode how_much);

/// The orientation in a block of Exif data, with or without its "Exif" prefix. 0 if it has none.
int exif_orientation(std::string_view block);

/// An unsigned little-endian number. An error if the bytes end before it does.
std::uint32_t little_endian(std::string_view bytes, std::size_t at, std::size_t size);

}  // namespace oarlock::io
