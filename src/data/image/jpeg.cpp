#include <array>
#include <csetjmp>
#include <cstdio>

// jpeglib.h needs <cstdio> before it, and jerror.h needs jpeglib.h.
#include <jpeglib.h>
//
#include <jerror.h>

#include "base/error.h"
#include "data/image/pixels.h"

namespace oarlock::io {
namespace {

/// The inks are stored inverted, as Adobe's programs began to.
void convert_cmyk_to_rgb(Pixels& pixels) {
  const std::uint8_t* in = pixels.bytes.data();
  std::uint8_t* out = pixels.bytes.data();
  for (std::int64_t i = 0; i < pixels.height * pixels.width; ++i, in += 4) {
    for (int ink = 0; ink < 3; ++ink) *out++ = (in[ink] * in[3] + 127) / 255;
  }
  pixels.channels = 3;
  pixels.bytes.resize(out - pixels.bytes.data());
}

class JpegReader {
 public:
  JpegReader() {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
    progress_.progress_monitor = on_progress;
  }
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;

  Pixels read(std::string_view bytes, Decode how_much) {
    if (setjmp(escape_) != 0) fail("{}", message_.data());
    read_header(bytes);
    if (how_much == Decode::header) return pixels_;
    // At an eighth of the size it still decodes every code, but skips most of the arithmetic.
    if (how_much == Decode::check) jpeg_.scale_denom = 8;
    read_rows(bytes.size());
    if (jpeg_.out_color_space == JCS_CMYK) convert_cmyk_to_rgb(pixels_);
    return std::move(pixels_);
  }

 private:
  // libjpeg leaves these two by longjmp, so they have no local that needs a destructor.
  void read_header(std::string_view bytes) {
    jpeg_create_decompress(&jpeg_);
    jpeg_.progress = &progress_;
    jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&jpeg_, TRUE);
    pixels_.height = jpeg_.image_height;
    pixels_.width = jpeg_.image_width;
    pixels_.colour = jpeg_.num_components > 1;
    for (const auto* marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      const int turn =
          exif_orientation({reinterpret_cast<const char*>(marker->data), marker->data_length});
      if (turn != 0) pixels_.orientation = turn;
    }
  }

  void read_rows(std::size_t file_bytes) {
    if (jpeg_.out_color_space == JCS_UNKNOWN) fail("its colours are not grey, RGB or CMYK");
    pixels_.allocate(jpeg_.num_components, file_bytes);
    std::uint8_t* out = pixels_.bytes.data();
    jpeg_start_decompress(&jpeg_);
    while (jpeg_.output_scanline < jpeg_.output_height) {
      JSAMPROW row = out + jpeg_.output_scanline * pixels_.width * jpeg_.num_components;
      jpeg_read_scanlines(&jpeg_, &row, 1);
    }
    jpeg_finish_decompress(&jpeg_);
  }

  static void on_error(j_common_ptr jpeg) {
    auto* reader = static_cast<JpegReader*>(jpeg->client_data);
    jpeg->err->format_message(jpeg, reader->message_.data());
    std::longjmp(reader->escape_, 1);
  }

  /// A scan of a few bytes makes libjpeg walk over the whole image.
  static void on_progress(j_common_ptr jpeg) {
    constexpr int kMostScans = 500;
    auto* reader = static_cast<JpegReader*>(jpeg->client_data);
    if (reader->jpeg_.input_scan_number <= kMostScans) return;
    std::snprintf(reader->message_.data(), reader->message_.size(),
                  "it has more than the limit of %d scans", kMostScans);
    std::longjmp(reader->escape_, 1);
  }

  /// libjpeg only warns of damaged pixels, and makes up the rest of the image.
  static void on_message(j_common_ptr jpeg, int level) {
    const int code = jpeg->err->msg_code;
    const bool in_header = static_cast<JpegReader*>(jpeg->client_data)->pixels_.channels == 0;
    // Some cameras and editors leave spare bytes after the last pixel.
    const bool is_padding =
        code == JWRN_EXTRANEOUS_DATA && (in_header || jpeg->err->msg_parm.i[1] == JPEG_EOI);
    const bool harmless = code == JWRN_JFIF_MAJOR || code == JWRN_NOT_SEQUENTIAL || is_padding;
    if (level < 0 && !harmless) on_error(jpeg);
  }

  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_{};
  std::array<char, JMSG_LENGTH_MAX> message_{};
  Pixels pixels_;
};

}  // namespace

Pixels decode_jpeg(std::string_view bytes, Decode how_much) {
  return JpegReader().read(bytes, how_much);
}

}  // namespace oarlock::io
