#include "backends/cpu/kernels/packed_gemm.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/kernels/gemm_tiles.h"
#include "backends/cpu/kernels/half.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;

constexpr int64_t kSlabDepth = 768;
// A narrow B is widened this many columns at a time, into a block that stays in the second-level
// cache. Its slabs are shallower for that.
constexpr int64_t kWidenedColumns = 128;
constexpr int64_t kNarrowSlabDepth = 384;
// Enough rows to repay widening B again.
constexpr int64_t kBlockRows = 64 * kTileRows;

void pack_narrow_panels(Factor b, int64_t depth, int64_t columns, std::uint16_t* to) {
  const int64_t width = panel_width();
  for (int64_t column = 0; column < columns; column += width) {
    const int64_t across = std::min(width, columns - column);
    for (int64_t row = 0; row < depth; ++row, to += width) {
      const auto* from = static_cast<const std::uint16_t*>(b.from(row, column).data);
      for (int64_t i = 0; i < across; ++i) to[i] = from[i * b.column_stride];
    }
  }
}

}  // namespace

PackedGemm::PackedGemm(const Gemm& sizes, int threads)
    : sizes_(sizes),
      slabs_(Blocks::even(sizes.k, sizes.b.is_narrow() ? kNarrowSlabDepth : kSlabDepth, 4)),
      grid_(sizes.m, sizes.n, sizes.k, threads) {
  if (sizes.a.is_narrow()) {
    a_floats_ = round_up(std::min(sizes.m, kBlockRows) * (slabs_.size + kLineFloats), kLineFloats);
  }
  if (sizes.b.is_narrow())
    b_floats_ = packed_floats(slabs_.size, std::min(sizes.n, kWidenedColumns));
}

int64_t PackedGemm::packed_bytes() const {
  return sizes_.b.bytes_of(packed_floats(sizes_.k, sizes_.n));
}

int64_t PackedGemm::offset_of(Range slab, int64_t column) const {
  return packed_floats(slab.begin, sizes_.n) + column * slab.size();
}

void PackedGemm::pack(const void* b, void* packed) const {
  std::memset(packed, 0, packed_bytes());
  for (int64_t index = 0; index < slabs_.count(); ++index) {
    const Range slab = slabs_[index];
    const Factor part = sizes_.b.at(b).from(slab.begin, 0);
    const int64_t offset = offset_of(slab, 0);
    if (part.is_narrow()) {
      pack_narrow_panels(part, slab.size(), sizes_.n, static_cast<std::uint16_t*>(packed) + offset);
    } else {
      pack_panels(part.floats(), slab.size(), sizes_.n, static_cast<float*>(packed) + offset);
    }
  }
}

int64_t PackedGemm::scratch_bytes() const {
  return grid_.tasks() * (a_floats_ + b_floats_) * int64_t{sizeof(float)};
}

void PackedGemm::run_block(const Gemm& product, Range rows, Range columns, float* scratch,
                           FunctionRef<void(Range rows, Range columns)> finished) const {
  float* widened_b = scratch + a_floats_;
  const int64_t step = product.b.is_narrow() ? kWidenedColumns : columns.size();
  for (int64_t index = 0; index < slabs_.count(); ++index) {
    const Range slab = slabs_[index];
    const Factor left = product.a.from(rows.begin, slab.begin);
    const MatrixView a =
        left.is_narrow() ? widen_matrix(left, rows.size(), slab.size(), scratch) : left.floats();
    for_each_piece(columns, step, [&](Range piece) {
      const Factor b = product.b.advanced(offset_of(slab, piece.begin));
      if (b.is_narrow()) {
        widen_runs(b.dtype, b.data, 0, widened_b, 0, 1, packed_floats(slab.size(), piece.size()));
      }
      const PackedProduct part{
          .m = rows.size(),
          .n = piece.size(),
          .k = slab.size(),
          .a = a.data,
          .lda = a.row_stride,
          .panels = b.is_narrow() ? widened_b : b.floats().data,
          .c = product.c + rows.begin * product.ldc + piece.begin,
          .ldc = product.ldc,
          .bias = product.bias != nullptr ? product.bias + piece.begin : nullptr,
          .continues = index > 0};
      multiply_packed(part, [&](Range down, Range across, int) {
        if (slab.end == product.k)
          finished(shifted(down, rows.begin), shifted(across, piece.begin));
      });
    });
  }
}

void PackedGemm::run(const void* a, const void* packed, const float* bias, float* c, void* scratch,
                     GemmEpilogue epilogue) const {
  Gemm product = sizes_;
  product.a.data = a;
  product.b.data = packed;
  product.c = c;
  product.bias = bias;
  parallel(grid_.tasks(), [&](int task) {
    const Range rows = grid_.rows(task);
    if (rows.size() == 0) return;
    float* own = static_cast<float*>(scratch) + task * (a_floats_ + b_floats_);
    for_each_piece(rows, Blocks::even(rows.size(), kBlockRows, kTileRows).size, [&](Range block) {
      run_block(product, block, grid_.columns(task), own, [&](Range down, Range across) {
        if (epilogue) epilogue(down, across, task);
      });
    });
  });
}

}  // namespace oarlock::cpu
