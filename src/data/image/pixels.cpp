#include "data/image/pixels.h"

#include <utility>

#include "base/error.h"

namespace oarlock::io {

void Pixels::allocate(std::int64_t channel_count, std::size_t file_bytes) {
  constexpr std::int64_t kMaxPixels = std::int64_t{1} << 28;
  // Deflate at its best, on pixels of one bit. JPEG's Huffman codes stay far below that.
  constexpr std::int64_t kMaxPixelsPerByte = 1032 * 8;
  if (height < 1 || width < 1) fail("it has no pixels");
  if (height > kMaxPixels / width) {
    fail("{}x{} is more than the limit of {} pixels", width, height, kMaxPixels);
  }
  if (std::cmp_greater(height * width / kMaxPixelsPerByte, file_bytes)) {
    fail("its bytes cannot hold {}x{} pixels", width, height);
  }
  channels = channel_count;
  if (has_16_bits) {
    words.resize(height * width * channels);
  } else {
    bytes.resize(height * width * channels);
  }
}

// Exif is a TIFF directory: a count, and then entries of 12 bytes.
int exif_orientation(std::string_view block) {
  if (block.starts_with(std::string_view("Exif\0\0", 6))) block.remove_prefix(6);
  if (!block.starts_with("II") && !block.starts_with("MM")) return 0;
  const auto number = [&](std::size_t at, std::size_t bytes) {
    std::size_t value = 0;
    for (std::size_t i = 0; i < bytes && at + bytes <= block.size(); ++i) {
      value = value << 8U |
              static_cast<std::uint8_t>(block[at + (block[0] == 'M' ? i : bytes - 1 - i)]);
    }
    return value;
  };
  constexpr std::size_t kOrientationTag = 0x112;
  const std::size_t directory = number(4, 4);
  for (std::size_t i = 0; i < number(directory, 2); ++i) {
    const std::size_t entry = directory + 2 + 12 * i;
    if (number(entry, 2) != kOrientationTag) continue;
    const std::size_t turn = number(entry + 8, 2);
    return turn <= 8 ? static_cast<int>(turn) : 0;
  }
  return 0;
}

std::uint32_t little_endian(std::string_view bytes, std::size_t at, std::size_t size) {
  if (at + size > bytes.size()) fail("the file is truncated");
  std::uint32_t value = 0;
  while (size > 0) value = value << 8U | static_cast<std::uint8_t>(bytes[at + --size]);
  return value;
}

}  // namespace oarlock::io
