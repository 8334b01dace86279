// Windows bitmaps without compression. The format has no library of its own.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

#include "base/error.h"
#include "data/image/pixels.h"

namespace oarlock::io {
namespace {

constexpr std::size_t kFileHeader = 14;
constexpr std::uint32_t kPlain = 0;
constexpr std::uint32_t kBitFields = 3;

/// Where red, green, blue and alpha lie in a pixel's bits.
using Masks = std::array<std::uint32_t, 4>;
constexpr Masks kEightBitMasks = {0xFF0000, 0xFF00, 0xFF, 0};
constexpr Masks kFiveBitMasks = {0x7C00, 0x3E0, 0x1F, 0};

class Bitmap {
 public:
  explicit Bitmap(std::string_view bytes)
      : bytes_(bytes), header_(number(kFileHeader, 4)), bits_(number(28, 2)) {
    if (header_ < 40) fail("it is a BMP in OS/2's form: convert it to PNG");
    const std::uint32_t compression = number(30, 4);
    if (compression != kPlain && compression != kBitFields)
      fail("it is a compressed BMP: convert it to PNG");
    if (std::ranges::count(std::array{1U, 4U, 8U, 16U, 24U, 32U}, bits_) == 0)
      fail("a BMP cannot have {} bits for a pixel", bits_);
    if (bits_ <= 8) {
      const std::uint32_t used = number(46, 4);
      palette_.resize(1U << bits_);
      for (std::size_t i = 0; i < palette_.size() && (used == 0 || i < used); ++i)
        palette_[i] = number(kFileHeader + header_ + 4 * i, 3);
    } else if (compression == kBitFields) {
      masks_ = {number(54, 4), number(58, 4), number(62, 4), header_ >= 56 ? number(66, 4) : 0};
    } else if (bits_ == 16) {
      masks_ = kFiveBitMasks;
    }
  }

  Pixels read(Decode how_much) const {
    const std::int64_t height = static_cast<std::int32_t>(number(22, 4));
    const auto is_grey = [](std::uint32_t rgb) { return rgb == (rgb & 0xFFU) * 0x010101U; };
    Pixels pixels{.height = std::abs(height),
                  .width = static_cast<std::int32_t>(number(18, 4)),
                  .colour = palette_.empty() || !std::ranges::all_of(palette_, is_grey)};
    if (how_much == Decode::header) return pixels;
    const std::int64_t stride = (pixels.width * bits_ + 31) / 32 * 4;
    const std::int64_t start = number(10, 4);
    if (stride > 0 && (std::ssize(bytes_) - start) / stride < pixels.height)
      fail("the file is truncated");
    pixels.allocate(4, bytes_.size());
    std::uint8_t* out = pixels.bytes.data();
    for (std::int64_t y = 0; y < pixels.height; ++y) {
      // Rows run from the bottom up, unless the height is negative.
      const std::int64_t row = start + stride * (height < 0 ? y : height - 1 - y);
      for (std::int64_t x = 0; x < pixels.width; ++x) {
        const std::uint32_t pixel = pixel_at(row, x);
        for (const std::uint32_t mask : masks_) *out++ = channel_of(pixel, mask);
      }
    }
    return pixels;
  }

 private:
  std::uint32_t number(std::size_t at, std::size_t size) const {
    return little_endian(bytes_, at, size);
  }

  std::uint32_t pixel_at(std::int64_t row, std::int64_t x) const {
    const std::int64_t bit = x * bits_;
    if (palette_.empty()) return number(row + bit / 8, bits_ / 8);
    return palette_[number(row + bit / 8, 1) >> (8 - bits_ - bit % 8) & (palette_.size() - 1)];
  }

  static std::uint8_t channel_of(std::uint32_t pixel, std::uint32_t mask) {
    if (mask == 0) return 255;
    const int shift = std::countr_zero(mask);
    return std::uint64_t{(pixel & mask) >> shift} * 255 / (mask >> shift);
  }

  std::string_view bytes_;
  std::uint32_t header_;
  std::uint32_t bits_;
  std::vector<std::uint32_t> palette_;
  Masks masks_ = kEightBitMasks;
};

}  // namespace

Pixels decode_bmp(std::string_view bytes, Decode how_much) { return Bitmap(bytes).read(how_much); }

}  // namespace oarlock::io
