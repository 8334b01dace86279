#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>
#include <memory>

#include "base/error.h"
#include "data/image/pixels.h"

namespace oarlock::io {
namespace {

/// No strip or tile of an image within the limit on pixels needs more.
constexpr tmsize_t kLargestBlock = tmsize_t{1} << 30;

/// A file in memory, as libtiff reads it.
struct Stream {
  std::string_view bytes;
  std::uint64_t position = 0;

  static Stream& of(thandle_t handle) { return *static_cast<Stream*>(handle); }

  static tmsize_t read(thandle_t handle, void* out, tmsize_t count) {
    auto& [bytes, position] = of(handle);
    if (position >= bytes.size()) return 0;
    const std::size_t taken = bytes.copy(static_cast<char*>(out), count, position);
    position += taken;
    return static_cast<tmsize_t>(taken);
  }

  static toff_t seek(thandle_t handle, toff_t offset, int from) {
    auto& [bytes, position] = of(handle);
    if (from == SEEK_CUR) offset += position;
    if (from == SEEK_END) offset += bytes.size();
    return position = offset;
  }
};

class TiffReader {
 public:
  explicit TiffReader(std::string_view bytes) : stream_{bytes} {
    const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(
        TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
    if (!options) throw std::bad_alloc();
    TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), kLargestBlock);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), on_error, this);
    TIFFOpenOptionsSetWarningHandlerExtR(
        options.get(), [](TIFF*, void*, const char*, const char*, va_list) { return 1; }, nullptr);
    tiff_.reset(TIFFClientOpenExt(
        "TIFF", "rm", &stream_, Stream::read,
        [](thandle_t, void*, tmsize_t) { return tmsize_t{0}; }, Stream::seek,
        [](thandle_t) { return 0; },
        [](thandle_t handle) { return toff_t{Stream::of(handle).bytes.size()}; }, nullptr, nullptr,
        options.get()));
    check(tiff_ != nullptr);
  }
  TiffReader(const TiffReader&) = delete;
  TiffReader& operator=(const TiffReader&) = delete;

  Pixels read(Decode how_much) {
    const int bits = small(TIFFTAG_BITSPERSAMPLE);
    const int samples = small(TIFFTAG_SAMPLESPERPIXEL);
    if (small(TIFFTAG_SAMPLEFORMAT) != SAMPLEFORMAT_UINT || bits > 16 || samples > 4) {
      fail(
          "it is a TIFF of floats, signed or 32-bit numbers, or more than four bands: save such "
          "data as arrays in an .npz");
    }
    const int kind = small(TIFFTAG_PHOTOMETRIC);
    const int turn = small(TIFFTAG_ORIENTATION);
    Pixels pixels{.height = large(TIFFTAG_IMAGELENGTH),
                  .width = large(TIFFTAG_IMAGEWIDTH),
                  .colour = kind != PHOTOMETRIC_MINISBLACK && kind != PHOTOMETRIC_MINISWHITE,
                  .orientation = turn >= 1 && turn <= 8 ? turn : 1};
    pixels.has_16_bits = bits == 16 && (!pixels.colour || kind == PHOTOMETRIC_RGB);
    if (how_much == Decode::header) return pixels;
    if (pixels.has_16_bits) {
      read_words(pixels);
    } else {
      read_bytes(pixels);
    }
    return pixels;
  }

 private:
  template <class Number>
  Number field(ttag_t tag) const {
    Number value = 0;
    TIFFGetFieldDefaulted(tiff_.get(), tag, &value);
    return value;
  }
  int small(ttag_t tag) const { return field<std::uint16_t>(tag); }
  std::int64_t large(ttag_t tag) const { return field<std::uint32_t>(tag); }
  std::size_t packed_size() const { return stream_.bytes.size() + kTightlyPackedBytes; }

  /// An extra band of no stated meaning, such as infrared, is no alpha.
  int alpha_kind() const {
    std::uint16_t count = 0;
    std::uint16_t* kinds = nullptr;
    TIFFGetFieldDefaulted(tiff_.get(), TIFFTAG_EXTRASAMPLES, &count, &kinds);
    return count > 0 ? kinds[0] : EXTRASAMPLE_UNSPECIFIED;
  }

  /// libtiff converts palettes, CMYK and all the rest.
  void read_bytes(Pixels& pixels) {
    pixels.allocate(3, packed_size());
    std::vector<std::uint32_t> raster(pixels.height * pixels.width);
    // Asking for the file's own orientation leaves the pixels as they are stored.
    check(TIFFReadRGBAImageOriented(tiff_.get(), pixels.width, pixels.height, raster.data(),
                                    pixels.orientation, 1) != 0);
    const int alpha = alpha_kind();
    // libtiff multiplies colours by their alpha, but not greys.
    const bool is_multiplied = pixels.colour || alpha == EXTRASAMPLE_ASSOCALPHA;
    std::uint8_t* out = pixels.bytes.data();
    for (const std::uint32_t pixel : raster) {
      const std::uint32_t opacity = alpha == EXTRASAMPLE_UNSPECIFIED ? 255 : TIFFGetA(pixel);
      for (const std::uint32_t value : {TIFFGetR(pixel), TIFFGetG(pixel), TIFFGetB(pixel)})
        *out++ =
            std::min(255U, (is_multiplied ? value : (value * opacity + 127) / 255) + 255 - opacity);
    }
  }

  /// A strip or a tile, of all bands or of one.
  struct Block {
    std::int64_t height = 0;
    std::int64_t width = 0;
    std::int64_t bands = 0;
    std::int64_t top = 0;
    std::int64_t left = 0;
    std::int64_t first_band = 0;
  };

  /// libtiff's conversion would keep only 8 bits.
  void read_words(Pixels& pixels) {
    const int samples = small(TIFFTAG_SAMPLESPERPIXEL);
    const int channels =
        (pixels.colour ? 3 : 1) + (alpha_kind() == EXTRASAMPLE_UNSPECIFIED ? 0 : 1);
    if (samples < channels) fail("it lacks a band");
    pixels.allocate(channels, packed_size());
    const bool tiled = TIFFIsTiled(tiff_.get()) != 0;
    Block block{.height = tiled ? large(TIFFTAG_TILELENGTH)
                                : std::min(large(TIFFTAG_ROWSPERSTRIP), pixels.height),
                .width = tiled ? large(TIFFTAG_TILEWIDTH) : pixels.width,
                .bands = small(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE ? 1 : samples};
    // A tile may overhang the image, but not by much.
    constexpr std::int64_t kOverhang = 2048;
    if (block.height < 1 || block.width < 1 || block.height > pixels.height + kOverhang ||
        block.width > pixels.width + kOverhang) {
      fail("its strips or tiles have a wrong size");
    }
    std::vector<std::uint16_t> values(block.height * block.width * block.bands);
    for (block.first_band = 0; block.first_band < channels; block.first_band += block.bands) {
      for (block.top = 0; block.top < pixels.height; block.top += block.height) {
        for (block.left = 0; block.left < pixels.width; block.left += block.width) {
          read_block(block, tiled, values);
          place(block, values, pixels);
        }
      }
    }
    if (small(TIFFTAG_PHOTOMETRIC) != PHOTOMETRIC_MINISWHITE) return;
    for (std::size_t i = 0; i < pixels.words.size(); i += channels) pixels.words[i] ^= 0xFFFFU;
  }

  void read_block(const Block& block, bool tiled, std::vector<std::uint16_t>& values) {
    TIFF* tiff = tiff_.get();
    const auto size = static_cast<tmsize_t>(values.size() * sizeof(std::uint16_t));
    const std::uint32_t number =
        tiled ? TIFFComputeTile(tiff, block.left, block.top, 0, block.first_band)
              : TIFFComputeStrip(tiff, block.top, block.first_band);
    check((tiled ? TIFFReadEncodedTile : TIFFReadEncodedStrip)(tiff, number, values.data(), size) >
          0);
  }

  static void place(const Block& block, const std::vector<std::uint16_t>& values, Pixels& pixels) {
    const std::int64_t bands = std::min(block.bands, pixels.channels);
    for (std::int64_t y = 0; y < std::min(block.height, pixels.height - block.top); ++y) {
      for (std::int64_t x = 0; x < std::min(block.width, pixels.width - block.left); ++x) {
        const std::int64_t pixel = (block.top + y) * pixels.width + block.left + x;
        std::copy_n(&values[(y * block.width + x) * block.bands], bands,
                    &pixels.words[pixel * pixels.channels + block.first_band]);
      }
    }
  }

  void check(bool succeeded) const {
    if (!succeeded) fail("{}", message_[0] == '\0' ? "it is damaged" : message_.data());
  }

  [[gnu::format(printf, 4, 0)]] static int on_error(TIFF* /*tiff*/, void* reader,
                                                    const char* /*module*/, const char* format,
                                                    va_list arguments) {
    auto& message = static_cast<TiffReader*>(reader)->message_;
    std::vsnprintf(message.data(), message.size(), format, arguments);
    return 1;
  }

  Stream stream_;
  std::array<char, 256> message_{};
  std::unique_ptr<TIFF, void (*)(TIFF*)> tiff_{nullptr, TIFFClose};
};

}  // namespace

Pixels decode_tiff(std::string_view bytes, Decode how_much) {
  return TiffReader(bytes).read(how_much);
}

}  // namespace oarlock::io
