#include <png.h>

#include <algorithm>
#include <bit>
#include <csetjmp>
#include <string>

#include "base/error.h"
#include "data/image/pixels.h"

namespace oarlock::io {
namespace {

class PngReader {
 public:
  explicit PngReader(std::string_view bytes)
      : size_(bytes.size()),
        rest_(bytes),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error,
                                    [](png_structp, const char*) {})),
        info_(png_create_info_struct(png_)) {}
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;

  Pixels read(Decode how_much) {
    if (info_ == nullptr) throw std::bad_alloc();
    if (setjmp(png_jmpbuf(png_)) != 0) fail("{}", message_);
    decode(how_much);
    return std::move(pixels_);
  }

 private:
  // libpng leaves this by longjmp, so it has no local that needs a destructor.
  void decode(Decode how_much) {
    png_set_read_fn(png_, this, on_read);
    // Skips text and colour profiles, which can unpack to any size.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_read_info(png_, info_);
    pixels_.height = png_get_image_height(png_, info_);
    pixels_.width = png_get_image_width(png_, info_);
    pixels_.colour = (png_get_color_type(png_, info_) & PNG_COLOR_MASK_COLOR) != 0;
    pixels_.has_16_bits = png_get_bit_depth(png_, info_) == 16;
    if (how_much == Decode::header) return;
    png_set_expand(png_);
    if (std::endian::native == std::endian::little) png_set_swap(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    pixels_.allocate(png_get_channels(png_, info_), size_);
    std::uint8_t* out = pixels_.has_16_bits ? reinterpret_cast<std::uint8_t*>(pixels_.words.data())
                                            : pixels_.bytes.data();
    for (std::int64_t row = 0; row < passes * pixels_.height; ++row) {
      png_read_row(png_, out + row % pixels_.height * png_get_rowbytes(png_, info_), nullptr);
    }
    png_read_end(png_, nullptr);
  }

  static void on_read(png_structp png, png_bytep out, std::size_t count) {
    std::string_view& rest = static_cast<PngReader*>(png_get_io_ptr(png))->rest_;
    if (count > rest.size()) png_error(png, "the file is truncated");
    std::copy_n(rest.data(), count, out);
    rest.remove_prefix(count);
  }

  static void on_error(png_structp png, const char* message) {
    static_cast<PngReader*>(png_get_error_ptr(png))->message_ = message;
    png_longjmp(png, 1);
  }

  std::size_t size_;
  std::string_view rest_;
  std::string message_;
  Pixels pixels_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

Pixels decode_png(std::string_view bytes, Decode how_much) {
  return PngReader(bytes).read(how_much);
}

}  // namespace oarlock::io
