#include <gif_lib.h>

#include <algorithm>
#include <span>

#include "base/error.h"
#include "data/image/pixels.h"

namespace oarlock::io {
namespace {

class GifReader {
 public:
  explicit GifReader(std::string_view bytes) : size_(bytes.size()), rest_(bytes) {
    int error = 0;
    gif_ = DGifOpen(this, on_read, &error);
    if (gif_ == nullptr) refuse(error);
  }
  ~GifReader() { DGifCloseFile(gif_, nullptr); }
  GifReader(const GifReader&) = delete;
  GifReader& operator=(const GifReader&) = delete;

  Pixels read(Decode how_much) {
    find_first_frame();
    const GifImageDesc& frame = gif_->Image;
    const ColorMapObject* map = frame.ColorMap != nullptr ? frame.ColorMap : gif_->SColorMap;
    if (map == nullptr) fail("it has no palette");
    const std::span palette(map->Colors, map->ColorCount);
    const auto is_grey = [](const GifColorType& c) { return c.Red == c.Green && c.Red == c.Blue; };
    Pixels pixels{.height = std::max(gif_->SHeight, frame.Top + frame.Height),
                  .width = std::max(gif_->SWidth, frame.Left + frame.Width),
                  .colour = !std::ranges::all_of(palette, is_grey)};
    if (how_much == Decode::header) return pixels;
    if (frame.Width < 1 || frame.Height < 1) fail("it has no pixels");
    // What the frame does not cover stays transparent.
    pixels.allocate(4, size_ + kTightlyPackedBytes);
    std::vector<GifPixelType> line(frame.Width);
    for (const int row : row_order()) {
      check(DGifGetLine(gif_, line.data(), frame.Width));
      std::uint8_t* out = &pixels.bytes[((frame.Top + row) * pixels.width + frame.Left) * 4];
      for (const GifPixelType index : line) {
        const GifColorType colour = index < palette.size() ? palette[index] : GifColorType{};
        *out++ = colour.Red;
        *out++ = colour.Green;
        *out++ = colour.Blue;
        *out++ = index == control_.TransparentColor ? 0 : 255;
      }
    }
    // Another frame or the end mark follows, unless the file was cut short.
    GifRecordType next = UNDEFINED_RECORD_TYPE;
    check(DGifGetRecordType(gif_, &next));
    return pixels;
  }

 private:
  void find_first_frame() {
    GifRecordType record = UNDEFINED_RECORD_TYPE;
    for (check(DGifGetRecordType(gif_, &record)); record == EXTENSION_RECORD_TYPE;
         check(DGifGetRecordType(gif_, &record))) {
      int code = 0;
      GifByteType* block = nullptr;
      check(DGifGetExtension(gif_, &code, &block));
      if (code == GRAPHICS_EXT_FUNC_CODE && block != nullptr)
        DGifExtensionToGCB(block[0], block + 1, &control_);
      while (block != nullptr) check(DGifGetExtensionNext(gif_, &block));
    }
    if (record != IMAGE_DESC_RECORD_TYPE) fail("it has no frame");
    check(DGifGetImageDesc(gif_));
  }

  /// An interlaced frame stores every eighth row first, and then fills the gaps.
  std::vector<int> row_order() const {
    using Passes = std::vector<std::pair<int, int>>;
    std::vector<int> rows;
    for (const auto& [first, step] :
         gif_->Image.Interlace ? Passes{{0, 8}, {4, 8}, {2, 4}, {1, 2}} : Passes{{0, 1}}) {
      for (int row = first; row < gif_->Image.Height; row += step) rows.push_back(row);
    }
    return rows;
  }

  void check(int status) const {
    if (status == GIF_ERROR) refuse(gif_->Error);
  }

  [[noreturn]] static void refuse(int error) {
    const char* text =
        error == D_GIF_ERR_READ_FAILED ? "the file is truncated" : GifErrorString(error);
    fail("{}", text != nullptr ? text : "it is damaged");
  }

  static int on_read(GifFileType* gif, GifByteType* out, int count) {
    std::string_view& rest = static_cast<GifReader*>(gif->UserData)->rest_;
    const std::size_t taken = rest.copy(reinterpret_cast<char*>(out), count);
    rest.remove_prefix(taken);
    return static_cast<int>(taken);
  }

  std::size_t size_;
  std::string_view rest_;
  GifFileType* gif_ = nullptr;
  GraphicsControlBlock control_{.TransparentColor = NO_TRANSPARENT_COLOR};
};

}  // namespace

Pixels decode_gif(std::string_view bytes, Decode how_much) {
  return GifReader(bytes).read(how_much);
}

}  // namespace oarlock::io
