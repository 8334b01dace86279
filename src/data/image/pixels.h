#pragma once

#include <string>
#include <string_view>

#include "oarlock/tensor.h"

namespace oarlock::io {

/// An image as its file stores it.
struct Pixels {
  std::int64_t height = 0;
  std::int64_t width = 0;
  bool colour = false;
  /// Exif's number for how the rows and columns are to be shown. From 5 on they swap.
  int orientation = 1;
  /// uint8 [H, W, C], of grey or RGB, and then alpha if C is even.
  Tensor values;

  /// Refuses a size that a file of `file_bytes` cannot hold, before it allocates.
  std::uint8_t* allocate(std::int64_t channels, std::size_t file_bytes);
};

enum class Decode : std::uint8_t { header, all };

/// Their errors give the cause, but not the file.
Pixels decode_png(std::string_view bytes, Decode how_much);
Pixels decode_jpeg(std::string_view bytes, Decode how_much);

/// The shape that `read_image` would give, from the header alone.
Ints read_image_shape(const std::string& path);

}  // namespace oarlock::io
