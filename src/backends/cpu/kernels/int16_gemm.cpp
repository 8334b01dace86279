// All tasks round B together. Each then rounds a band of its rows of A, which stays in the
// second-level cache while the panels of B pass it.
#include "backends/cpu/kernels/int16_gemm.h"

#include <algorithm>
#include <array>

#include "backends/cpu/kernels/gemm_tiles.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;

constexpr int64_t kWordBytes = sizeof(float);
// A multiple of every target's tile and vector.
constexpr int64_t kBandUnit = 48;
constexpr int64_t kBandElements = 192 * 1024;
// A larger B is rounded in sections, which bounds the scratch.
constexpr int64_t kSectionElements = 4 << 20;
// The width of the blocks that the epilogue gets.
constexpr int64_t kBlockColumns = 192;

// Lines that are dense are rounded a few at a time, which stay in the first-level cache.
constexpr int64_t kDenseLines = kWidestPanel;

// Rounding so many lines at a time takes a buffer for their floats, and then one for their words.
constexpr int64_t widened_floats(int64_t lines) {
  return (lines + kLineFloats) * (kInt16LineDepth + kLineFloats);
}
constexpr int64_t buffer_floats(int64_t lines) {
  return widened_floats(lines) + lines * kInt16RowWords;
}
constexpr int64_t kBufferFloats = buffer_floats(kInt16MostLines);

/// A piece of an operand in float32, with a unit stride.
MatrixView as_floats(Factor piece, int64_t rows, int64_t columns, float* buffer) {
  if (piece.is_narrow()) return widen_matrix(piece, rows, columns, buffer);
  const MatrixView view = piece.floats();
  if (view.column_stride == 1 || view.row_stride == 1) return view;
  copy_matrix(view, rows, columns, buffer, columns);
  return {buffer, columns, 1};
}

// Both functions round lines as they lie, and transpose the words if need be, which are half as
// many as the floats. Each row of `lines` is a line.
void lines_to_rows(const Int16Tiles& tiles, MatrixView lines, int64_t count, int64_t depth,
                   float* buffer, float* to) {
  if (lines.column_stride == 1) return tiles.round_to_rows(lines, count, depth, to);
  tiles.round_to_panels(lines.transposed(), count, depth, buffer);
  const int64_t words = tiles.line_words(depth);
  for_each_piece({0, count}, tiles.panel_width, [&](Range panel) {
    copy_matrix({buffer + panel.begin * words, 1, tiles.panel_width}, panel.size(), words,
                to + panel.begin * kInt16RowWords, kInt16RowWords);
  });
}

void lines_to_panels(const Int16Tiles& tiles, MatrixView lines, int64_t count, int64_t depth,
                     float* buffer, float* to) {
  if (lines.row_stride == 1) return tiles.round_to_panels(lines.transposed(), count, depth, to);
  tiles.round_to_rows(lines, count, depth, buffer);
  const int64_t words = tiles.line_words(depth);
  for_each_piece({0, count}, tiles.panel_width, [&](Range panel) {
    float* target = to + panel.begin * words;
    if (panel.size() < tiles.panel_width) std::fill_n(target, words * tiles.panel_width, 0.0F);
    copy_matrix({buffer + panel.begin * kInt16RowWords, 1, kInt16RowWords}, words, panel.size(),
                target, tiles.panel_width);
  });
}

int64_t band_rows_for(int64_t m, int64_t k) {
  const int64_t fitting = std::clamp<int64_t>(kBandElements / k / kBandUnit, 2, 4) * kBandUnit;
  return std::min(fitting, round_up(m, kBandUnit));
}

}  // namespace

bool Int16Gemm::pays(const Gemm& sizes, bool is_packed) {
  const Int16Tiles* tiles = int16_tiles();
  if (tiles == nullptr || sizes.m == 0 || sizes.n == 0 || sizes.k == 0) return false;
  // Costs are in float32 multiply-adds of a vector. These are what int16 spends beyond float32 on
  // a vector of an operand, and of the result.
  constexpr double kRounding = 12;
  constexpr double kScaling = 8;
  const auto m = static_cast<double>(sizes.m);
  const auto n = static_cast<double>(sizes.n);
  const auto k = static_cast<double>(sizes.k);
  const double padding = static_cast<double>(round_up(sizes.n, tiles->panel_width)) / n *
                         static_cast<double>(round_up(sizes.k, tiles->panel_width)) / k;
  const double rounding = kRounding / n + (is_packed ? 0 : kRounding / m);
  // A small gain is not worth the loss of precision.
  return tiles->cost * padding + rounding + kScaling / k < 0.9;
}

Int16Gemm::Int16Gemm(const Gemm& sizes, int threads, bool is_packed)
    : tiles_(int16_tiles()),
      sizes_(sizes),
      is_packed_(is_packed),
      slabs_(Blocks::even(sizes.k, kInt16LineDepth, kWidestPanel)),
      sections_(Blocks::even(
          sizes.n, is_packed ? sizes.n : std::max(kSectionElements / sizes.k, 4 * kInt16MostLines),
          kWidestPanel)),
      grid_(sizes.m, sections_[0].size(), sizes.k, threads),
      band_rows_(band_rows_for(sizes.m, sizes.k)) {}

int64_t Int16Gemm::panels_of(int64_t columns) const {
  return slabs_.count() * ceil_div(columns, kWidestPanel);
}

int64_t Int16Gemm::words_of(int64_t columns) const {
  const int64_t last = slabs_.count() - 1;
  return round_up(columns, kWidestPanel) *
         (last * tiles_->line_words(slabs_.size) + tiles_->line_words(slabs_[last].size()));
}

int64_t Int16Gemm::offset_of(Range columns, int64_t slab, int64_t column) const {
  return slab * round_up(columns.size(), kWidestPanel) * tiles_->line_words(slabs_.size) +
         (column - columns.begin) * tiles_->line_words(slabs_[slab].size());
}

int64_t Int16Gemm::task_floats() const {
  return kBufferFloats + slabs_.count() * band_rows_ * kInt16RowWords;
}

int64_t Int16Gemm::packed_bytes() const { return words_of(sizes_.n) * kWordBytes; }

int64_t Int16Gemm::scratch_bytes() const {
  return (grid_.tasks() * task_floats() + (is_packed_ ? 0 : words_of(sections_.size))) * kWordBytes;
}

void Int16Gemm::round_b(Factor b, Range columns, Range share, int64_t most_lines, float* buffer,
                        float* to) const {
  const int64_t panels = ceil_div(columns.size(), kWidestPanel);
  const int64_t step = (b.column_stride == 1 ? most_lines : kDenseLines) / kWidestPanel;
  for (int64_t unit = share.begin; unit < share.end;) {
    const int64_t slab = unit / panels;
    const int64_t taken = std::min({step, share.end - unit, panels - unit % panels});
    const int64_t first = columns.begin + unit % panels * kWidestPanel;
    const int64_t count = std::min(taken * kWidestPanel, columns.end - first);
    const Range depth = slabs_[slab];
    const MatrixView piece = as_floats(b.from(depth.begin, first), depth.size(), count, buffer);
    lines_to_panels(*tiles_, piece.transposed(), count, depth.size(),
                    buffer + widened_floats(most_lines), to + offset_of(columns, slab, first));
    unit += taken;
  }
}

void Int16Gemm::round_a(Factor a, Range rows, float* buffer, float* to) const {
  const int64_t step = a.column_stride == 1
                           ? kDenseLines
                           : Blocks::even(rows.size(), kInt16MostLines, kWidestPanel).size;
  for (int64_t slab = 0; slab < slabs_.count(); ++slab) {
    const Range depth = slabs_[slab];
    for_each_piece(rows, step, [&](Range lines) {
      const MatrixView piece =
          as_floats(a.from(lines.begin, depth.begin), lines.size(), depth.size(), buffer);
      lines_to_rows(*tiles_, piece, lines.size(), depth.size(), buffer + widened_floats(step),
                    to + (slab * band_rows_ + lines.begin - rows.begin) * kInt16RowWords);
    });
  }
}

void Int16Gemm::pack(const void* b, void* packed) const {
  alignas(kAlignment) std::array<float, buffer_floats(kDenseLines)> buffer;
  std::fill_n(static_cast<float*>(packed), words_of(sizes_.n), 0.0F);
  round_b(sizes_.b.at(b), {0, sizes_.n}, {0, panels_of(sizes_.n)}, kDenseLines, buffer.data(),
          static_cast<float*>(packed));
}

void Int16Gemm::multiply(const Gemm& product, Range rows, Range columns, const float* a, Rounded b,
                         FunctionRef<void(Range columns)> finished) const {
  const int64_t width = Blocks::even(columns.size(), kBlockColumns, 2 * kWidestPanel).size;
  for_each_piece(columns, width, [&](Range block) {
    for (int64_t slab = 0; slab < slabs_.count(); ++slab) {
      tiles_->multiply({.m = rows.size(),
                        .n = block.size(),
                        .pairs = tiles_->pairs(slabs_[slab].size()),
                        .rows = a + slab * band_rows_ * kInt16RowWords,
                        .panels = b.words + offset_of(b.columns, slab, block.begin),
                        .c = product.c + rows.begin * product.ldc + block.begin,
                        .ldc = product.ldc,
                        .accumulate = slab > 0,
                        .bias = product.bias != nullptr ? product.bias + block.begin : nullptr});
    }
    finished(block);
  });
}

void Int16Gemm::run(const void* a, const void* b, const float* bias, float* c, void* scratch,
                    GemmEpilogue epilogue) const {
  Gemm product = sizes_;
  product.c = c;
  product.bias = bias;
  const int tasks = grid_.tasks();
  const auto room_of = [&](int task) {
    return static_cast<float*>(scratch) + task * task_floats();
  };
  for_each_piece({0, sizes_.n}, sections_.size, [&](Range section) {
    const Rounded rounded{section, is_packed_ ? static_cast<const float*>(b) : room_of(tasks)};
    if (!is_packed_) {
      parallel_for(panels_of(section.size()), tasks, [&](Range share, int task) {
        round_b(sizes_.b.at(b), section, share, kInt16MostLines, room_of(task), room_of(tasks));
      });
    }
    parallel(tasks, [&](int task) {
      const Range share = grid_.rows(task);
      Range columns = shifted(grid_.columns(task), section.begin);
      columns.end = std::min(columns.end, section.end);
      if (share.size() == 0 || columns.size() <= 0) return;
      float* band = room_of(task) + kBufferFloats;
      const int64_t height = Blocks::even(share.size(), band_rows_, kTileRows).size;
      for_each_piece(share, height, [&](Range rows) {
        round_a(sizes_.a.at(a), rows, room_of(task), band);
        multiply(product, rows, columns, band, rounded, [&](Range block) {
          if (epilogue) epilogue(rows, block, task);
        });
      });
    });
  });
}

}  // namespace oarlock::cpu
